"""A call as a dialect read it, and its arguments as numbers, points and text."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from vlsft.gui.geometry import Box, Point

MAX_NUMBER = 1e9

START_NAMES = (
    *("startcoordinate", "coordinate", "coordinates", "point", "point2d", "position", "startbox", "startpoint"),
    *("fromcoord", "start", "bbox2d", "bbox", "box"),
)
_END = ("coordinate2", "endcoordinate", "endbox", "endpoint", "tocoord", "end")
TEXT_NAMES = ("text", "content", "message", "value", "appname", "answer")
_SECONDS = ("amount", "time", "seconds", "duration")
_MARKUP = re.compile(r"<\|?/?[a-z_]+\|?>|[\s,()\[\]]+")


ReadPoint = Callable[[float, float], Point]


class ParseError(ValueError):
    """A text that holds no well-formed action. The message gives the cause."""


@dataclass(frozen=True, slots=True)
class Call:
    verb: str
    named: Mapping[str, Any] = field(default_factory=dict)
    positional: Sequence[Any] = ()


def plain(name: str) -> str:
    return name.rpartition(".")[2].lower().replace("_", "").replace(" ", "").replace("-", "")


def excerpt(value: object) -> str:
    """A value for a message, of bounded length."""
    return repr(value[:40]) if isinstance(value, str) else f"a {type(value).__name__}"


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def as_number(value: Any) -> float:
    try:
        if (is_number(value) or isinstance(value, str)) and abs(number := float(value)) <= MAX_NUMBER:
            return number
    except (ValueError, OverflowError):
        pass
    raise ParseError(f"{excerpt(value)} is not a finite number of a sensible size")


def _numbers(value: Any, depth: int = 0) -> list[float]:
    """Of `[1, 2]`, `[[1, 2]]`, `{"x": 1, "y": 2}` or a string such as `<point>1 2</point>`."""
    if isinstance(value, dict):
        value = [value.get("x"), value.get("y")]
    if isinstance(value, list | tuple) and depth < 4:
        return [number for item in value for number in _numbers(item, depth + 1)]
    if isinstance(value, str):
        return [as_number(word) for word in _MARKUP.split(value) if word]
    return [as_number(value)]


def _text(value: Any) -> str:
    if is_number(value):
        return str(value)
    if not isinstance(value, str):
        raise ParseError(f"expected text, not {excerpt(value)}")
    try:
        return value.encode("utf-16", "surrogatepass").decode("utf-16")  # joins the halves that escapes spell
    except UnicodeDecodeError:
        raise ParseError("the text holds half of a character") from None


class Arguments:
    """A call's arguments, found by any of their names or else by position. Taking one by position uses it up."""

    def __init__(self, call: Call, read: ReadPoint) -> None:
        self.named = {plain(str(name)): value for name, value in call.named.items() if value is not None}
        self.positional = list(call.positional)
        self.takes_boxes = not call.verb.startswith("pyautogui.")  # there, further numbers are counts and times
        self.read = read

    def first(self, *names: str) -> Any:
        return next((self.named[name] for name in names if name in self.named), None)

    def text(self, names: Sequence[str] = TEXT_NAMES) -> str | None:
        value = self.first(*names)
        if value is None:
            place = next((at for at, item in enumerate(self.positional) if isinstance(item, str)), None)
            value = None if place is None else self.positional.pop(place)
        return None if value is None else _text(value)

    def word(self, *names: str) -> str | None:
        text = self.text(names)
        return None if text is None else plain(text)

    def seconds(self, otherwise: list[Any]) -> float | None:
        value = self.first(*_SECONDS)
        return next((abs(as_number(item)) for item in ([value] if value is not None else otherwise)), None)

    def keys(self) -> tuple[str, ...]:
        value = self.first("keys", "key", *TEXT_NAMES)
        if value is None:
            value = self.positional[0] if len(self.positional) == 1 else self.positional
        if isinstance(value, str):
            value = re.split(r"(?<=\w)\s*\+\s*(?=\S)|(?<=\S) +(?=\S)", value) if value else []
        return tuple(_text(key) for key in (value if isinstance(value, list) else [value]))

    def point(self) -> Point | None:
        numbers = self._start()
        if numbers is None:
            numbers = self._by_position()
            numbers = numbers if len(numbers) == 4 and self.takes_boxes else numbers[:2]
        return self._place(numbers)

    def stroke(self) -> tuple[Point | None, Point | None]:
        start, end = self._start(), self.first(*_END)
        if start is None and end is None:
            numbers = self._by_position()
            return self._place(numbers[:2]), self._place(numbers[2:4] if len(numbers) > 3 and self.takes_boxes else [])
        if end is None and "startcoordinate" in self.named:
            end = self.first("coordinate")
        return self._place(start or []), self._place([] if end is None else _numbers(end))

    def _start(self) -> list[float] | None:
        value = self.first(*START_NAMES)
        if value is None and ("x" in self.named or "y" in self.named):
            value = self.named
        return None if value is None else _numbers(value)

    def _by_position(self) -> list[float]:
        return _numbers([item for item in self.positional if not isinstance(item, str)])

    def _place(self, numbers: list[float]) -> Point | None:
        if len(numbers) not in (0, 2, 4):
            raise ParseError(f"a point has 2 numbers and a box has 4, not {len(numbers)}")
        if not numbers:
            return None
        return self.read(*(Box(*numbers).centre if len(numbers) == 4 else numbers))
