"""Prompt templates, and the one way from a screenshot, a goal and a history to chat messages."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from vlsft.data.episode import Episode, Step
from vlsft.data.sample import Message, Problem, Sample, Screenshot
from vlsft.data.yaml_files import Section, find_file, mistake, read_documents, suggest
from vlsft.errors import UserError
from vlsft.gui.actions import Action, Reply
from vlsft.gui.dialects import DIALECTS
from vlsft.gui.frames import Scale, scale_of
from vlsft.gui.geometry import Size
from vlsft.gui.resize import ResizeRule

if TYPE_CHECKING:
    from vlsft.data.convention import Convention

DEFAULT_DIALECT = "qwen_tool_call"
# Other braces are text, since vendors' prompts are full of JSON.
_PLACEHOLDER = re.compile(r"\{(\{[A-Za-z_]+\}|[A-Za-z_]+)\}")
_Parts = tuple[str | Screenshot, ...]


def _holding(*names: str, once: str | None = None) -> AfterValidator:
    def check(text: str) -> str:
        found = [name for name in _PLACEHOLDER.findall(text) if name[0] != "{"]
        for name in found:
            if name not in names:
                raise ValueError(
                    f"{{{name}}} is no placeholder here (double its braces for text); {suggest(name, names)}"
                )
        if once and found.count(once) != 1:
            raise ValueError(f"it must hold {{{once}}} exactly once")
        return text

    return AfterValidator(check)


_ABOUT_THE_FRAME = ("guide", "width", "height")
_Turn = Annotated[str, _holding("screenshot", "goal", "instruction", "history", *_ABOUT_THE_FRAME, once="screenshot")]


def _count_or_all(given: object) -> object:
    if given != "all" and not str(given).isdecimal():
        raise ValueError("it must be a count or `all`")
    return given


class History(Section):
    actions: Annotated[int | Literal["all"], BeforeValidator(_count_or_all)] = 10
    screenshots: Annotated[int, Field(ge=0)] = 0  # so many of the last steps are whole turns, with their screenshots
    heading: str = ""
    line: Annotated[str, _holding("number", "action", once="action")] = "Step {number}: {action}\n"
    empty: str = ""


class Prompt(Section):
    description: str = ""
    system: Annotated[str, _holding(*_ABOUT_THE_FRAME)] = "{guide}"
    user: _Turn
    opening: _Turn | None = None  # replaces `user` where there is no history
    later: _Turn = "{screenshot}"  # the user's turns after the first, with `history.screenshots`
    history: History = History()
    thoughts: bool = False

    @model_validator(mode="after")
    def _shows_the_task(self) -> Self:
        for key, text in (("user", self.user), ("opening", self.opening)):
            if text and not {"goal", "instruction"} & set(_PLACEHOLDER.findall(text)):
                raise mistake(key, "it must hold {goal} or {instruction}, or the model is not told its task")
        return self

    @functools.cached_property
    def needs_instruction(self) -> bool:
        return any("instruction" in _PLACEHOLDER.findall(text or "") for text in (self.user, self.opening, self.later))

    def shows(self, step: "Earlier | Action | str") -> bool:
        """Whether the model would read this step, were it the last one taken."""
        if self.history.screenshots and isinstance(step, Earlier) and step.screenshot:
            return True
        return bool(self.history.actions) and "history" in _PLACEHOLDER.findall(self.user)


class Earlier(NamedTuple):
    """A step already taken. Without a screenshot, its points are on a screen of the current one's size."""

    actions: tuple[Action, ...]
    screenshot: Screenshot | None = None
    instruction: str | None = None


class _Written(NamedTuple):
    text: str
    screenshot: Screenshot | None = None
    instruction: str | None = None


def load_prompt(name_or_path: str | Path) -> Prompt:
    path = find_file(name_or_path, "prompts", "shipped prompt")
    prompt, *others = read_documents(path, Prompt)
    if others:
        raise UserError(f"{path} holds several YAML documents, and a prompt is one.")
    # Not a check of the class, since a checkpoint's copy spells out the default count too.
    if "actions" in prompt.history.model_fields_set and prompt.history.actions and "{history}" not in prompt.user:
        raise UserError(f"{path}: history.actions is {prompt.history.actions}, and `user` has no {{history}}.")
    return prompt


def render_request(
    screenshot: Screenshot,
    goal: str,
    history: Sequence[Earlier | Action | str],
    convention: "Convention",
    resize: ResizeRule | None,
    instruction: str | None = None,
) -> tuple[Message, ...]:
    """The messages that training would put before the answer. A string in `history` is used as it is.

    Raises ValueError for a screenshot that the model cannot take, an action that the dialect cannot write, and an
    instruction or history that the prompt has no place for.
    """
    if instruction and not convention.prompt.needs_instruction:
        raise ValueError(
            "the prompt has no {instruction}, so the model would not read the instruction. "
            "Give it as the goal, or pass a prompt that has one, such as --prompt instruction"
        )
    if history and not convention.prompt.shows(history[-1]):
        raise ValueError(
            "the prompt lists no earlier actions, so the model would not read the history. "
            "Leave it out, or pass a prompt that has {history}, such as --prompt default"
        )
    writer = _Writer(convention, resize)
    written = []
    for step in history:
        if isinstance(step, str):
            written.append(_Written(step))
            continue
        earlier = Earlier((step,)) if isinstance(step, Action) else step
        text = writer.answer(Reply(earlier.actions), (earlier.screenshot or screenshot).size)
        written.append(_Written(text, earlier.screenshot, earlier.instruction))
    return writer.request(screenshot, goal, instruction, written)


def render_episode(episode: Episode, convention: "Convention", resize: ResizeRule | None) -> Iterator[Sample | Problem]:
    """One sample for each labelled step. `Sample.dataset` is left for the caller."""
    writer = _Writer(convention, resize)
    written: list[_Written] = []
    for step in episode.steps:
        try:
            if step.target.actions:
                text = writer.answer(Reply(step.target.actions), step.screenshot.size)
        except ValueError as error:
            if step.labelled:
                yield _problem(step, error)
            continue
        if step.labelled:
            try:
                yield Sample(
                    step.id, "", episode.id, step.origin, writer.chat(episode, step, text, written), step.target
                )
            except ValueError as error:
                yield _problem(step, error)
        if step.target.actions and episode.goal is not None:
            written.append(_Written(text, step.screenshot, step.instruction))


def _problem(step: Step, error: ValueError) -> Problem:
    return Problem(step.origin.file, step.origin.record, f"step {step.id}: {error}")


class _Writer:
    def __init__(self, convention: "Convention", resize: ResizeRule | None) -> None:
        self._prompt, self._system = convention.prompt, convention.system
        self._dialect = convention.dialect or DEFAULT_DIALECT
        self._frame, self._resize = convention.frame or "pixels", resize
        self._scales: dict[Size, Scale] = {}

    def answer(self, reply: Reply, size: Size) -> str:
        return DIALECTS[self._dialect].write(reply, self._scale(size))

    def chat(self, episode: Episode, step: Step, answer: str, history: Sequence[_Written]) -> tuple[Message, ...]:
        if step.usable_frames and self._frame not in step.usable_frames:
            raise ValueError(
                f"image {step.screenshot.path} is missing and the dataset does not give its size, so only replies in "
                f"{' or '.join(step.usable_frames)} can be scored (--image_root names the folder of the images)"
            )
        if self._prompt.needs_instruction and step.instruction is None and len(episode.steps) > 1:
            raise ValueError("the prompt has {instruction}, and this step has no instruction of its own")
        if self._prompt.thoughts and step.thought:
            answer = self.answer(Reply(step.target.actions, step.thought), step.screenshot.size)
        if step.history is not None and not self._prompt.history.screenshots:
            history = [_Written(text) for text in step.history]
        goal = step.goal or episode.goal or step.instruction or ""
        request = self.request(step.screenshot, goal, step.instruction, history)
        return (*request, Message("assistant", (answer,), labelled=True))

    def request(
        self, screenshot: Screenshot, goal: str, instruction: str | None, history: Sequence[_Written]
    ) -> tuple[Message, ...]:
        prompt, scale = self._prompt, self._scale(screenshot.size)
        listed = len(history)
        while listed > max(0, len(history) - prompt.history.screenshots) and history[listed - 1].screenshot:
            listed -= 1
        lines = self._lines(history, listed)
        system = _system_message(prompt.system, self._system, self._dialect, scale)
        messages = [system] if system else []
        text = prompt.user if history or prompt.opening is None else prompt.opening
        for turn in (*history[listed:], _Written("", screenshot, instruction)):
            shown = turn.screenshot or screenshot
            values = {"goal": goal, "instruction": turn.instruction or goal, "history": lines}
            values |= _about(self._dialect, self._scale(shown.size))
            messages.append(Message("user", _fill(text, {"screenshot": shown, **values})))
            if turn.text:
                messages.append(Message("assistant", (turn.text,)))
            text = prompt.later
        return tuple(messages)

    def _lines(self, history: Sequence[_Written], listed: int) -> str:
        form = self._prompt.history
        first = 0 if form.actions == "all" else max(0, len(history) - form.actions)
        lines = [_line(form.line, at + 1, history[at].text) for at in range(first, listed)]
        return "".join([form.heading, *lines]) if lines else form.empty

    def _scale(self, size: Size) -> Scale:
        if size not in self._scales:
            self._scales[size] = scale_of(self._frame, size, self._resize)
        return self._scales[size]


@functools.lru_cache(maxsize=1024)
def _about(dialect: str, scale: Scale) -> dict[str, str]:
    guide = DIALECTS[dialect].guide(scale)
    return {"guide": guide, "width": str(scale.extent.width), "height": str(scale.extent.height)}


@functools.lru_cache(maxsize=1024)
def _system_message(text: str, replacement: str | None, dialect: str, scale: Scale) -> Message | None:
    """Cached so that all samples hold one copy. --system is a user's text, with no placeholders."""
    parts = _fill(text, _about(dialect, scale)) if replacement is None else (replacement,)
    return Message("system", parts) if any(parts) else None


@functools.lru_cache(maxsize=256)
def _line(text: str, number: int, action: str) -> str:
    return "".join(map(str, _fill(text, {"number": str(number), "action": action})))


@functools.lru_cache(maxsize=64)
def _pieces(text: str) -> list[str]:
    """Text and placeholder names, in turn."""
    return _PLACEHOLDER.split(text)


def _fill(text: str, values: Mapping[str, str | Screenshot]) -> _Parts:
    """One pass over the template, so a value that spells a placeholder stays text."""
    parts: list[str | Screenshot] = []
    pending = ""
    for at, piece in enumerate(_pieces(text)):
        value = values.get(piece, piece) if at % 2 else piece
        if isinstance(value, str):
            pending += value
        else:
            parts += [pending, value]
            pending = ""
    return tuple(part for part in (*parts, pending) if part)
