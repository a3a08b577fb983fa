"""What a verb and its arguments mean. Every dialect reduces its text to calls, and shares this vocabulary."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from vlsft.gui.actions import Action, Button, Direction, Kind
from vlsft.gui.geometry import Box, Point

MAX_NUMBER = 1e9

ReadPoint = Callable[[float, float], Point]


class ParseError(ValueError):
    """A text that holds no well-formed action. The message gives the cause."""


@dataclass(frozen=True, slots=True)
class Call:
    verb: str
    named: Mapping[str, Any] = field(default_factory=dict)
    positional: Sequence[Any] = ()


# Verbs and argument names are looked up in lower case, without module, spaces or underscores.
_VERBS = {
    Kind.CLICK: "click tap leftclick leftsingle touch",
    Kind.DOUBLE_CLICK: "doubleclick leftdouble doubletap",
    Kind.TRIPLE_CLICK: "tripleclick lefttriple",
    Kind.RIGHT_CLICK: "rightclick rightsingle",
    Kind.MIDDLE_CLICK: "middleclick middlesingle",
    Kind.LONG_PRESS: "longpress longclick",
    Kind.MOVE: "move moveto mousemove movemouse hover",
    Kind.DRAG: "drag dragto leftclickdrag",
    Kind.SCROLL: "scroll vscroll hscroll swipe",
    Kind.TYPE: "type write typewrite input inputtext",
    Kind.SELECT: "select selectoption",
    Kind.KEY: "key hotkey press keypress presskey",
    Kind.OPEN_APP: "open openapp launch launchapp",
    Kind.SYSTEM_BUTTON: "systembutton",
    Kind.WAIT: "wait sleep",
    Kind.ANSWER: "answer",
    Kind.FINISHED: "finished finish complete done terminate status taskcomplete",
    Kind.IMPOSSIBLE: "impossible calluser fail incomplete taskimpossible",
}
_KINDS = {verb: kind for kind, verbs in _VERBS.items() for verb in verbs.split()}
_BUTTONS = {button.value: button for button in Button} | {"menu": Button.RECENT, "appselect": Button.RECENT}
_BUTTON_VERBS = {
    prefix + name: button for name, button in _BUTTONS.items() for prefix in ("", "press", "navigate", "go", "keyboard")
}
_SUCCEEDED = {"success", "successful", "complete", "completed", "done", "finish", "finished"}
_FAILED = {"failure", "fail", "failed", "impossible", "infeasible"}

_START = (
    *("startcoordinate", "coordinate", "coordinates", "point", "point2d", "position", "startbox", "startpoint"),
    *("fromcoord", "start", "bbox2d", "bbox", "box"),
)
_END = ("coordinate2", "endcoordinate", "endbox", "endpoint", "tocoord", "end")
_TEXT = ("text", "content", "message", "value", "appname", "answer")
_SECONDS = ("amount", "time", "seconds", "duration")
_WHEEL = ("amount", "pixels", "clicks", "page")

POINTING = frozenset(
    {Kind.CLICK, Kind.DOUBLE_CLICK, Kind.TRIPLE_CLICK, Kind.RIGHT_CLICK, Kind.MIDDLE_CLICK, Kind.LONG_PRESS, Kind.MOVE}
)
_NEEDS = dict.fromkeys(POINTING, "point") | dict.fromkeys((Kind.TYPE, Kind.SELECT, Kind.OPEN_APP, Kind.ANSWER), "text")
_NEEDS |= {Kind.DRAG: "end", Kind.SCROLL: "direction", Kind.KEY: "keys", Kind.SYSTEM_BUTTON: "button"}

_MARKUP = re.compile(r"<\|?/?[a-z_]+\|?>|[\s,()\[\]]+")


def _plain(name: str) -> str:
    return name.rpartition(".")[2].lower().replace("_", "").replace(" ", "").replace("-", "")


def is_verb(name: str) -> bool:
    return _plain(name) in _KINDS or _plain(name) in _BUTTON_VERBS


def excerpt(value: object) -> str:
    """A value for a message, of bounded length."""
    return repr(value[:40]) if isinstance(value, str) else f"a {type(value).__name__}"


def missing_part(action: Action) -> str | None:
    """Why the action cannot be carried out, if it lacks what its kind needs."""
    needed = _NEEDS.get(action.kind)
    if needed and getattr(action, needed) in (None, ()):
        return f"{action.kind} has no {needed}"
    return None


def call_of_object(value: Any) -> Call:
    """A JSON action: its arguments, bare or inside a tool call. Where there is only a point, it is a click."""
    if isinstance(value, dict) and isinstance(value.get("arguments"), dict):
        value = {"action": value.get("name")} | value["arguments"]
    if not isinstance(value, dict):
        raise ParseError(f"an action is a JSON object, not {excerpt(value)}")
    verb = value.get("action_type", value.get("action"))
    if verb is None:  # these two keys may as well describe the element
        verb = next(
            (word for word in map(value.get, ("type", "name")) if isinstance(word, str) and is_verb(word)), None
        )
    if verb is None and {"x", *_START} & {_plain(str(key)) for key in value}:
        verb = "click"
    if not isinstance(verb, str):
        raise ParseError('the object names no "action"')
    return Call(verb, value)


def actions_of(calls: Iterable[Call], read: ReadPoint) -> tuple[Action, ...]:
    actions: list[Action] = []
    for call in calls:
        for action in _meaning(call, read):
            # A move and then a drag, click or turn of the wheel "here" are one action at that point.
            here = action.kind in POINTING or action.kind is Kind.DRAG or (action.kind is Kind.SCROLL and action.amount)
            if here and action.point is None and actions and actions[-1].kind is Kind.MOVE:
                action = replace(action, point=actions.pop().point)
            if cause := missing_part(action):
                raise ParseError(cause)
            actions.append(action)
    if not actions:
        raise ParseError("the reply holds no action")
    return tuple(actions)


def _meaning(call: Call, read: ReadPoint) -> Iterator[Action]:
    if call.verb in ("pyautogui.move", "pyautogui.drag"):
        raise ParseError("a move by an offset has no point on the screen")
    verb = _plain(call.verb)
    if verb in _BUTTON_VERBS:
        yield Action(Kind.SYSTEM_BUTTON, button=_BUTTON_VERBS[verb])
        return
    if verb not in _KINDS:
        raise ParseError(f"{excerpt(call.verb)} is not a known action")
    kind, given = _KINDS[verb], _Arguments(call, read)
    match kind:
        case Kind.DRAG:
            start, end = given.stroke()
            yield Action(kind, start, end) if end else Action(kind, end=start)
        case Kind.SCROLL:
            yield _scroll(verb, given)
        case Kind.TYPE | Kind.SELECT:
            point, text = given.point(), given.text()
            # UI-TARS opens a menu with a `select` that names no option.
            yield Action(Kind.CLICK if kind is Kind.SELECT and text is None else kind, point, text=text)
        case Kind.KEY:
            keys = given.keys()
            # pyautogui presses a list one key after another.
            yield from (Action(kind, keys=chord) for chord in (zip(keys) if verb == "press" and keys else [keys]))
        case Kind.OPEN_APP | Kind.ANSWER | Kind.IMPOSSIBLE:
            yield Action(kind, text=given.text())
        case Kind.SYSTEM_BUTTON:
            yield Action(kind, button=_BUTTONS.get(given.word("button", *_TEXT) or ""))
        case Kind.WAIT:
            yield Action(kind, amount=given.seconds(given.positional[:1]))
        case Kind.FINISHED:
            yield _ending(verb, given)
        case Kind.LONG_PRESS:
            yield Action(kind, given.point(), amount=given.seconds([]))
        case _:
            if len(given.positional) == 1 and isinstance(given.positional[0], str):  # click('(1,2)')
                given.named.setdefault("point", given.positional[0])
            yield Action(_mouse_kind(given) if kind is Kind.CLICK else kind, given.point())


def _mouse_kind(given: "_Arguments") -> Kind:
    button, clicks = given.first("button"), given.first("clicks")
    if button in ("right", "middle"):
        return Kind(f"{button}_click")
    return Kind.DOUBLE_CLICK if clicks == 2 else Kind.TRIPLE_CLICK if clicks == 3 else Kind.CLICK


def _ending(verb: str, given: "_Arguments") -> Action:
    if verb not in ("terminate", "status"):
        return Action(Kind.FINISHED, text=given.text())
    status = given.word("status", "goalstatus") or "success"
    if status not in _SUCCEEDED | _FAILED:
        raise ParseError(f"the status {excerpt(status)} is neither success nor failure")
    return Action(Kind.IMPOSSIBLE if status in _FAILED else Kind.FINISHED, text=given.text())


def _scroll(verb: str, given: "_Arguments") -> Action:
    """The word of a swipe is the finger's direction, and the word of a scroll is the content's."""
    finger, word = given.first("finger"), given.word("finger", "direction")
    wheel = given.first(*_WHEEL)
    if verb != "swipe" and wheel is None and len(given.positional) in (1, 3) and _is_number(given.positional[0]):
        wheel = given.positional.pop(0)
    turned = None if wheel is None else _number(wheel)
    start, end = given.stroke()
    direction = None
    if word is not None:
        if word not in list(Direction):
            raise ParseError(f"{excerpt(word)} is not a direction")
        direction = Direction(word) if finger or verb == "swipe" else Direction(word).opposite
    elif start and end and start != end:
        direction = Direction.of_swipe(start, end)
    elif turned and verb == "hscroll":
        direction = Direction.LEFT if turned > 0 else Direction.RIGHT
    elif turned:
        direction = Direction.DOWN if turned > 0 else Direction.UP
    amount = None if turned is None or given.first("page") is not None else abs(turned)
    return Action(Kind.SCROLL, start, end, direction, amount=amount)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _number(value: Any) -> float:
    try:
        if (_is_number(value) or isinstance(value, str)) and abs(number := float(value)) <= MAX_NUMBER:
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
        return [_number(word) for word in _MARKUP.split(value) if word]
    return [_number(value)]


def _text(value: Any) -> str:
    if _is_number(value):
        return str(value)
    if not isinstance(value, str):
        raise ParseError(f"expected text, not {excerpt(value)}")
    try:
        return value.encode("utf-16", "surrogatepass").decode("utf-16")  # joins the halves that escapes spell
    except UnicodeDecodeError:
        raise ParseError("the text holds half of a character") from None


class _Arguments:
    """A call's arguments, found by any of their names or else by position. Taking one by position uses it up."""

    def __init__(self, call: Call, read: ReadPoint) -> None:
        self.named = {_plain(str(name)): value for name, value in call.named.items() if value is not None}
        self.positional = list(call.positional)
        self.takes_boxes = not call.verb.startswith("pyautogui.")  # there, further numbers are counts and times
        self.read = read

    def first(self, *names: str) -> Any:
        return next((self.named[name] for name in names if name in self.named), None)

    def text(self, names: Sequence[str] = _TEXT) -> str | None:
        value = self.first(*names)
        if value is None:
            place = next((at for at, item in enumerate(self.positional) if isinstance(item, str)), None)
            value = None if place is None else self.positional.pop(place)
        return None if value is None else _text(value)

    def word(self, *names: str) -> str | None:
        text = self.text(names)
        return None if text is None else _plain(text)

    def seconds(self, otherwise: list[Any]) -> float | None:
        value = self.first(*_SECONDS)
        return next((abs(_number(item)) for item in ([value] if value is not None else otherwise)), None)

    def keys(self) -> tuple[str, ...]:
        value = self.first("keys", "key", *_TEXT)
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
        value = self.first(*_START)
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
