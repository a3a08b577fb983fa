"""The model's own chat template, rendered around marks so that a message's text never passes through it.

All conversations with the same roles and kinds of parts share one rendering: their layout.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import NamedTuple, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from vlsft.data.sample import Message, Screenshot
from vlsft.encoding.files import read_json, read_text
from vlsft.encoding.spec import ModelSpec
from vlsft.encoding.vocabulary import Vocabulary
from vlsft.errors import UserError

_MARK = re.compile("\ue000(\\d+)\ue001")
_CACHED_LAYOUTS = 1024

Turn = tuple[str, tuple[bool, ...], bool]  # role, whether each part is text, labelled


class Token(NamedTuple):
    id: int
    labelled: bool


class Run(NamedTuple):
    """The text between two structure tokens, which is tokenized as a whole."""

    pieces: tuple[str | int, ...]  # the template's own text, and indexes into the conversation's texts
    head: str | None  # the text before the labels start; None where there are none


class Image:
    """The place of the next screenshot."""


Layout = tuple[Token | Run | Image, ...]


@dataclass(frozen=True, slots=True)
class Conversation:
    layout: Layout
    texts: list[str]
    screenshots: list[Screenshot]

    def text_of(self, run: Run) -> str:
        return "".join([piece if isinstance(piece, str) else self.texts[piece] for piece in run.pieces])


class ChatTemplate:
    def __init__(self, spec: ModelSpec, vocabulary: Vocabulary):
        self._spec = spec
        self._vocabulary = vocabulary
        self._layout = lru_cache(_CACHED_LAYOUTS)(self._lay_out)
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        try:
            self._template = environment.from_string(_source(spec), {"raise_exception": _refuse})
            self._learn_answer_form()
        except (TemplateError, TypeError, ValueError) as error:
            raise UserError(f"the chat template in {spec.folder} cannot be trained with: {error}") from None

    def arrange(self, messages: Sequence[Message], *, for_generation: bool = False) -> Conversation:
        """Raises ValueError, with the cause, for messages that the template has no place for."""
        turns: list[Turn] = []
        texts: list[str] = []
        screenshots: list[Screenshot] = []
        for message in messages:
            parts = message.parts or ("",)
            for part in parts:
                if isinstance(part, str):
                    texts.append(part)
                else:
                    screenshots.append(part)
            labelled = message.labelled and not for_generation
            turns.append((message.role, tuple([isinstance(part, str) for part in parts]), labelled))
        return Conversation(self._layout(tuple(turns), for_generation), texts, screenshots)

    def _render(self, turns: Sequence[Turn], for_generation: bool = False, text: str = "\ue000{}\ue001") -> str:
        numbers = count()
        messages = [
            {
                "role": role,
                "content": [
                    {"type": "text", "text": text.format(next(numbers))} if is_text else {"type": "image"}
                    for is_text in kinds
                ],
            }
            for role, kinds, _ in turns
        ]
        return self._template.render(messages=messages, add_generation_prompt=for_generation)

    def _learn_answer_form(self) -> None:
        """Find how an answer opens and ends, and that the template is one that can be rendered around marks."""
        question: list[Turn] = [("user", (False, True), False)]
        answered: list[Turn] = [*question, ("assistant", (True,), False)]
        prompt, whole = self._render(question, for_generation=True), self._render(answered)
        lead, found, tail = whole.removeprefix(prompt).partition("\ue0001\ue001")
        if not whole.startswith(prompt) or not found or lead.strip():
            raise ValueError("an answer in it does not follow its generation prompt, as in Thinking models")
        awkward = " <think>\n{}\n</think>\n"
        longer = [("system", (True,), False), *answered, *answered]
        if _MARK.sub(lambda mark: awkward.format(mark[1]), self._render(longer)) != self._render(longer, text=awkward):
            raise ValueError("it rewrites the text of messages")
        end = next(iter(self._vocabulary.split_markup(tail)), None)
        if not isinstance(end, int):
            raise ValueError("it does not close an answer with a special token")
        self.answer_lead = lead  # white space between the generation prompt and an answer, which the model writes
        self.end_of_turn = end
        self._layout(tuple(answered), False)

    def _lay_out(self, turns: tuple[Turn, ...], for_generation: bool) -> Layout:
        if any(role == "assistant" and labelled and not all(kinds) for role, kinds, labelled in turns):
            raise ValueError("an answer holds an image, which a model cannot learn to write")
        text_labels = [labelled for _, kinds, labelled in turns for is_text in kinds if is_text]
        image_labels = [labelled for _, kinds, labelled in turns for is_text in kinds if not is_text]
        try:
            rendered = self._render(turns, for_generation)
        except TemplateError as error:
            raise ValueError(f"the model's chat template refuses these messages: {error}") from None
        pieces = self._vocabulary.split_markup(rendered)
        if [int(number) for number in _MARK.findall(rendered)] != list(range(len(text_labels))):
            raise ValueError("the model's chat template leaves out a message, such as a system message after the first")
        if pieces.count(self._spec.image_token_id) != len(image_labels):
            raise ValueError("the model's chat template has no place for one of the images")

        # Where prompts are trained on too (--loss_scale all), so is the template's own text between messages.
        between = any(labelled and role != "assistant" for role, _, labelled in turns)
        images = iter(image_labels)
        layout: list[Token | Run | Image] = []
        labelled = between
        for piece in pieces:
            if piece == self._spec.image_token_id:
                labelled = next(images)
                layout.append(Image())
            elif isinstance(piece, int):
                layout.append(Token(piece, labelled))
                if piece == self.end_of_turn:
                    labelled = between
            else:
                cut = _MARK.split(piece)
                if len(cut) > 1:
                    labelled = text_labels[int(cut[1])]
                head = "" if between else cut[0].removesuffix(self.answer_lead)
                parts = tuple(int(part) if index % 2 else part for index, part in enumerate(cut))
                layout.append(Run(parts, head if labelled else None))
        return tuple(layout)


def _source(spec: ModelSpec) -> str:
    """The template that transformers' processor would take."""
    source = spec.processor_config.get("chat_template")
    source = source or read_json(spec.folder / "chat_template.json").get("chat_template")
    if source:
        return source
    if not (spec.folder / "chat_template.jinja").exists():
        raise UserError(f"{spec.folder} has no chat_template.jinja or chat_template.json: copy it from the base model")
    return read_text(spec.folder / "chat_template.jinja")


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
