"""What all dialects do alike: limits, thoughts, lone points, and the guide for the system prompt."""

import re
from abc import ABC, abstractmethod
from typing import ClassVar

from vlsft.gui.actions import Action, Button, Direction, Kind, Reply
from vlsft.gui.arguments import Call, ParseError
from vlsft.gui.calls import POINTING, actions_of, missing_part
from vlsft.gui.frames import Scale, scale_of
from vlsft.gui.geometry import Point, Size
from vlsft.gui.points import lone_point

MAX_REPLY_LENGTH = 200_000

_END_TOKENS = ("<|endoftext|>", "<|im_end|>", "<end_of_utterance>")
_THINK_BLOCK = re.compile(r"<(\w{0,20}think(?:ing)?)>(.*?)</\1>", re.DOTALL)
_THOUGHT_LABEL = re.compile(r"\A(?:#+ *)?(?:thoughts?|explain) *:", re.IGNORECASE)

# The guide shows what the writer gives for these, with letters in place of the numbers.
_LETTERS = {"9001": "x", "9002": "y", "9003": "x2", "9004": "y2"}
_HERE, _THERE = Point(9001, 9002), Point(9003, 9004)
_EXAMPLES = (
    *(Action(kind, _HERE) for kind in Kind if kind in POINTING),
    Action(Kind.DRAG, _HERE, _THERE),
    Action(Kind.SCROLL, _HERE, _THERE, Direction.of_swipe(_HERE, _THERE)),
    Action(Kind.SCROLL, direction=Direction.UP),
    Action(Kind.SCROLL, _HERE, direction=Direction.UP, amount=3),
    Action(Kind.TYPE, text="text"),
    Action(Kind.SELECT, _HERE, text="option"),
    Action(Kind.KEY, keys=("ctrl", "c")),
    Action(Kind.OPEN_APP, text="name"),
    *(Action(Kind.SYSTEM_BUTTON, button=button) for button in Button),
    Action(Kind.WAIT),
    Action(Kind.ANSWER, text="text"),
    Action(Kind.FINISHED),
    Action(Kind.IMPOSSIBLE),
)


class Dialect(ABC):
    name: ClassVar[str]
    mark: ClassVar[re.Pattern[str]]  # found in texts of this dialect
    thought_form: ClassVar[str] = "Thought: {}\n"
    opening: ClassVar[str] = ""  # stands before the first action
    separator: ClassVar[str] = "\n"

    @abstractmethod
    def spell(self, action: Action, scale: Scale) -> str:
        """One action, without what surrounds it in a reply."""

    @abstractmethod
    def read(self, text: str) -> tuple[str, list[Call]]:
        """What stands before the actions, and the actions."""

    def write(self, reply: Reply, scale: Scale) -> str:
        """Raises ValueError, with the cause, for a reply that would not read back."""
        if not reply.actions:
            raise ValueError("the step has no action")
        for action in reply.actions:
            if cause := missing_part(action):
                raise ValueError(cause)
        body = self.opening + self.separator.join(self.spell(action, scale) for action in reply.actions)
        thought = (reply.thought or "").strip()
        if not thought:
            return body
        text = self.thought_form.format(thought) + body
        try:
            if self.parse(text, scale).thought == thought:
                return text
        except ParseError:
            self.parse(body, scale)  # raises if the actions are the cause
        raise ValueError(f"the thought holds markup of {self.name}, so the reply would be misread")

    def parse(self, text: str, scale: Scale) -> Reply:
        """Points come back in source pixels. Raises only ParseError."""
        if len(text) > MAX_REPLY_LENGTH:
            raise ParseError(f"the reply is longer than {MAX_REPLY_LENGTH:,} characters")
        text = text.strip()
        for token in _END_TOKENS:
            text = text.removesuffix(token).rstrip()
        if not text:
            raise ParseError("the reply is empty")
        thought = ""
        if block := _THINK_BLOCK.match(text):
            thought, text = block[2], text[block.end() :].lstrip()
        try:
            before, calls = self.read(text)
        except ParseError:
            numbers = lone_point(text)
            if numbers is None:
                raise
            before, calls = "", [Call("click", {"point": numbers})]
        thought = _THOUGHT_LABEL.sub("", (thought or before).strip()).strip()
        return Reply(actions_of(calls, scale.read), thought or None)

    def guide(self, scale: Scale) -> str:
        """Explains the form to a model. It states no screen size, so that all samples share it."""
        large = scale_of("pixels", Size(10_000, 10_000))
        forms = "\n".join(self.spell(action, large).replace("\n", "; ") for action in _EXAMPLES)
        forms = re.sub("|".join(_LETTERS), lambda number: _LETTERS[number[0]], forms)
        opening = f' after "{self.opening.strip()}"' if self.opening else ""
        return (
            f"Write the next action{opening} in one of these forms:\n{forms}\n"
            f"A swipe names the way the finger moves, and a scroll the side that comes into view. {frame_guide(scale)}"
        )


def frame_guide(scale: Scale) -> str:
    if scale.decimals:
        unit = "from 0 to 1"
    elif scale.extent == (1000, 1000):
        unit = "from 0 to 1000"
    else:
        unit = "in pixels"
    return f"Coordinates run {unit}, x to the right and y down from the top left corner of the screenshot."


def needs_direction_word(action: Action, scale: Scale) -> bool:
    """Whether a scroll's points, once rounded, fail to give its direction."""
    if action.point is None or action.end is None:
        return True
    start, end = (scale.read(*scale.write(point)) for point in (action.point, action.end))
    return start == end or Direction.of_swipe(start, end) is not action.direction


def wheel_turn(action: Action) -> tuple[str, float] | None:
    """A scroll by the wheel as pyautogui counts it: positive shows what lies above, or to the right."""
    if action.kind is not Kind.SCROLL or action.end is not None or not action.amount:
        return None
    verb = "scroll" if action.direction in (Direction.UP, Direction.DOWN) else "hscroll"
    return verb, action.amount if action.direction in (Direction.DOWN, Direction.LEFT) else -action.amount
