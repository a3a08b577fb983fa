"""What a verb and its arguments mean. Every dialect reduces its text to calls, and shares this vocabulary."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from vlsft.gui.actions import Action, Button, Direction, Kind
from vlsft.gui.arguments import (
    START_NAMES,
    TEXT_NAMES,
    Arguments,
    Call,
    ParseError,
    ReadPoint,
    as_number,
    excerpt,
    is_number,
    plain,
)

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

_WHEEL = ("amount", "pixels", "clicks", "page")

POINTING = frozenset(
    {Kind.CLICK, Kind.DOUBLE_CLICK, Kind.TRIPLE_CLICK, Kind.RIGHT_CLICK, Kind.MIDDLE_CLICK, Kind.LONG_PRESS, Kind.MOVE}
)
_NEEDS = dict.fromkeys(POINTING, "point") | dict.fromkeys((Kind.TYPE, Kind.SELECT, Kind.OPEN_APP, Kind.ANSWER), "text")
_NEEDS |= {Kind.DRAG: "end", Kind.SCROLL: "direction", Kind.KEY: "keys", Kind.SYSTEM_BUTTON: "button"}


def is_verb(name: str) -> bool:
    return plain(name) in _KINDS or plain(name) in _BUTTON_VERBS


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
    if verb is None and {"x", *START_NAMES} & {plain(str(key)) for key in value}:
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
    verb = plain(call.verb)
    if verb in _BUTTON_VERBS:
        yield Action(Kind.SYSTEM_BUTTON, button=_BUTTON_VERBS[verb])
        return
    if verb not in _KINDS:
        raise ParseError(f"{excerpt(call.verb)} is not a known action")
    kind, given = _KINDS[verb], Arguments(call, read)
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
            yield Action(kind, button=_BUTTONS.get(given.word("button", *TEXT_NAMES) or ""))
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


def _mouse_kind(given: Arguments) -> Kind:
    button, clicks = given.first("button"), given.first("clicks")
    if button in ("right", "middle"):
        return Kind(f"{button}_click")
    return Kind.DOUBLE_CLICK if clicks == 2 else Kind.TRIPLE_CLICK if clicks == 3 else Kind.CLICK


def _ending(verb: str, given: Arguments) -> Action:
    if verb not in ("terminate", "status"):
        return Action(Kind.FINISHED, text=given.text())
    status = given.word("status", "goalstatus") or "success"
    if status not in _SUCCEEDED | _FAILED:
        raise ParseError(f"the status {excerpt(status)} is neither success nor failure")
    return Action(Kind.IMPOSSIBLE if status in _FAILED else Kind.FINISHED, text=given.text())


def _scroll(verb: str, given: Arguments) -> Action:
    """The word of a swipe is the finger's direction, and the word of a scroll is the content's."""
    finger, word = given.first("finger"), given.word("finger", "direction")
    wheel = given.first(*_WHEEL)
    if verb != "swipe" and wheel is None and len(given.positional) in (1, 3) and is_number(given.positional[0]):
        wheel = given.positional.pop(0)
    turned = None if wheel is None else as_number(wheel)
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
