"""One action space for phone, desktop and web."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from vlsft.gui.geometry import Box, Point, Size


class Kind(StrEnum):
    CLICK = "click"
    DOUBLE_CLICK = "double_click"
    TRIPLE_CLICK = "triple_click"
    RIGHT_CLICK = "right_click"
    MIDDLE_CLICK = "middle_click"
    LONG_PRESS = "long_press"
    MOVE = "move"
    DRAG = "drag"
    SCROLL = "scroll"
    TYPE = "type"
    SELECT = "select"
    KEY = "key"
    OPEN_APP = "open_app"
    SYSTEM_BUTTON = "system_button"
    WAIT = "wait"
    ANSWER = "answer"
    FINISHED = "finished"
    IMPOSSIBLE = "impossible"


class Direction(StrEnum):
    """The way the finger travels: UP brings what lies below into view."""

    UP = "up"
    DOWN = "down"
    LEFT = "left"
    RIGHT = "right"

    @property
    def opposite(self) -> "Direction":
        """Turns a finger direction into a content direction, and back."""
        return Direction({"up": "down", "down": "up", "left": "right", "right": "left"}[self])

    @staticmethod
    def of_swipe(start: Point, end: Point) -> "Direction":
        across, down = end.x - start.x, end.y - start.y
        if abs(across) > abs(down):
            return Direction.RIGHT if across > 0 else Direction.LEFT
        return Direction.DOWN if down > 0 else Direction.UP


class Button(StrEnum):
    BACK = "back"
    HOME = "home"
    ENTER = "enter"
    RECENT = "recent"


@dataclass(frozen=True, slots=True)
class Action:
    kind: Kind
    point: Point | None = None
    end: Point | None = None  # of a drag, or of a scroll recorded as a swipe
    direction: Direction | None = None  # every scroll has one
    text: str | None = None  # typed text, chosen option, app name or answer
    keys: tuple[str, ...] = ()  # several make a hotkey
    button: Button | None = None
    amount: float | None = None  # seconds of a wait or long press, or wheel clicks (never negative)


@dataclass(frozen=True, slots=True)
class Reply:
    """What a model says at one step."""

    actions: tuple[Action, ...]
    thought: str | None = None


@dataclass(frozen=True, slots=True)
class Target:
    """What a reply is scored against."""

    actions: tuple[Action, ...]
    screen: Size
    boxes: tuple[Box, ...] = ()  # the target widget, or the dataset's candidates for it
    elements: tuple[Box, ...] = ()  # other annotated boxes, which some published protocols use
    alternatives: tuple["Target", ...] = ()  # other answers that the dataset accepts
    groups: Mapping[str, str] = field(default_factory=dict)  # such as {"platform": "web", "ui_type": "icon"}
    protocol: str | None = None  # the dataset's own scoring protocol
