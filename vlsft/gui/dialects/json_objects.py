"""Dialects that write an action as a JSON object: bare, or as one of Qwen's tool calls."""

import json
import re
from collections.abc import Iterator
from typing import Any

from vlsft.gui.actions import Action, Button, Direction, Kind
from vlsft.gui.actions_json import tidy, to_json
from vlsft.gui.arguments import Call, ParseError
from vlsft.gui.calls import call_of_object
from vlsft.gui.dialects.base import Dialect, frame_guide, needs_direction_word, wheel_turn
from vlsft.gui.dialects.syntax import read_literal
from vlsft.gui.frames import Scale
from vlsft.gui.geometry import Point

_OBJECT = r"""(?:\[\s{0,40})?\{\s{0,40}["']"""
_BARE = re.compile(_OBJECT)
_WRAPPED = re.compile(rf"(?:<tool_call>|<answer>|<action>|```(?:json)?)\s*+(?={_OBJECT})")
_NEXT = re.compile(r"\s*+(?:(?:</tool_call>\s*+)?<tool_call>\s*+|(?=\{))")
_DECODER = json.JSONDecoder(strict=False)  # models put raw newlines in strings


class _JsonObjects(Dialect):
    def read(self, text: str) -> tuple[str, list[Call]]:
        wrapped = None if _BARE.match(text) else _WRAPPED.search(text)
        first = wrapped or _BARE.search(text)
        if not first:
            raise ParseError("the reply holds no JSON action")
        calls, at = [], first.end() if wrapped else first.start()
        while True:
            value, at = _decode(text, at)
            calls += [call_of_object(item) for item in (value if isinstance(value, list) else [value])]
            more = _NEXT.match(text, at)
            if not more:
                return text[: first.start()], calls
            at = more.end()


def _decode(text: str, start: int) -> tuple[Any, int]:
    opening = _BARE.match(text, start)
    if opening and opening[0].endswith("'"):
        return read_literal(text, start)
    try:
        return _DECODER.raw_decode(text, start)
    except RecursionError:
        raise ParseError("the JSON is nested too deeply") from None
    except ValueError as error:
        raise ParseError(f"the JSON is broken: {error}") from None


class Json(_JsonObjects):
    name = "json"
    mark = re.compile("")
    thought_form = "<think>{}</think>\n"

    def spell(self, action: Action, scale: Scale) -> str:
        names = {"point": "coordinate", "end": "coordinate2"}
        fields = {names.get(name, name): value for name, value in to_json(action, scale.write).items()}
        return json.dumps(fields, ensure_ascii=False)


_MOBILE_VERBS = {
    Kind.CLICK: "click",
    Kind.LONG_PRESS: "long_press",
    Kind.SCROLL: "swipe",
    Kind.TYPE: "type",
    Kind.OPEN_APP: "open",
    Kind.SYSTEM_BUTTON: "system_button",
    Kind.WAIT: "wait",
    Kind.ANSWER: "answer",
    Kind.FINISHED: "terminate",
    Kind.IMPOSSIBLE: "terminate",
}
_BUTTONS = {Button.BACK: "Back", Button.HOME: "Home", Button.ENTER: "Enter", Button.RECENT: "Menu"}
_STATUS = {Kind.FINISHED: "success", Kind.IMPOSSIBLE: "failure"}
# Where a swipe that was recorded as a word alone starts, as shares of the screen. It ends opposite.
_SWIPE_STARTS = {
    Direction.UP: (0.5, 0.75),
    Direction.DOWN: (0.5, 0.25),
    Direction.LEFT: (0.75, 0.5),
    Direction.RIGHT: (0.25, 0.5),
}


def _tool(name: str, description: str, actions: str, **parameters: str) -> str:
    properties = {"action": {"enum": actions.split()}} | {key: {"type": kind} for key, kind in parameters.items()}
    schema = {"type": "object", "properties": properties, "required": ["action"]}
    function = {"name": name, "description": description, "parameters": schema}
    return json.dumps({"type": "function", "function": function})


_MOBILE_USE = _tool(
    "mobile_use",
    "Taps and typing, on any device. A swipe moves the finger from coordinate to coordinate2. "
    "A button is Back, Home, Enter or Menu. A status is success or failure.",
    " ".join(dict.fromkeys(_MOBILE_VERBS.values())),
    coordinate="array",
    coordinate2="array",
    text="string",
    time="number",
    button="string",
    status="string",
)
_COMPUTER_USE = _tool(
    "computer_use",
    "What only a mouse or keyboard does. A drag starts at the pointer. Negative pixels scroll down or left.",
    "double_click triple_click right_click middle_click mouse_move left_click_drag scroll hscroll key select",
    coordinate="array",
    pixels="number",
    keys="array",
    text="string",
)


class QwenToolCall(_JsonObjects):
    """`mobile_use` wherever it has the verb, else `computer_use`: the two tools that Qwen's models know."""

    name = "qwen_tool_call"
    mark = re.compile(r'<tool_call>\s*+\{\s*+"|"name": ?"(?:mobile|computer)_use"')

    def spell(self, action: Action, scale: Scale) -> str:
        calls = (
            {"name": tool, "arguments": {name: value for name, value in arguments.items() if value is not None}}
            for tool, arguments in _tool_calls(action, scale)
        )
        return "\n".join(f"<tool_call>\n{json.dumps(call, ensure_ascii=False)}\n</tool_call>" for call in calls)

    def guide(self, scale: Scale) -> str:
        return (
            f"You act through these functions:\n<tools>\n{_MOBILE_USE}\n{_COMPUTER_USE}\n</tools>\n"
            'Write each call as:\n<tool_call>\n{"name": <function>, "arguments": <object>}\n</tool_call>\n'
            + frame_guide(scale)
        )


def _tool_calls(action: Action, scale: Scale) -> Iterator[tuple[str, dict[str, Any]]]:
    point, end = (at and scale.write(at) for at in (action.point, action.end))
    amount = None if action.amount is None else tidy(action.amount)
    if turn := wheel_turn(action):
        yield "computer_use", {"action": turn[0], "coordinate": point, "pixels": tidy(turn[1])}
    elif action.direction and not (point or end):
        across, down = _SWIPE_STARTS[action.direction]
        width, height = scale.source
        start, stop = Point(across * width, down * height), Point((1 - across) * width, (1 - down) * height)
        yield from _tool_calls(Action(action.kind, start, stop, action.direction, amount=action.amount), scale)
    elif action.direction:
        word = action.direction if needs_direction_word(action, scale) else None
        stroke = {"coordinate": point, "coordinate2": end, "direction": word, "amount": amount}
        yield "mobile_use", {"action": "swipe", **stroke}
    elif action.kind is Kind.DRAG:
        if point:
            yield "computer_use", {"action": "mouse_move", "coordinate": point}
        yield "computer_use", {"action": "left_click_drag", "coordinate": end}
    else:
        verb = _MOBILE_VERBS.get(action.kind) or ("mouse_move" if action.kind is Kind.MOVE else action.kind)
        arguments = {
            "action": verb,
            "coordinate": point,
            "status": _STATUS.get(action.kind),
            "text": action.text,
            "keys": action.keys or None,
            "button": action.button and _BUTTONS[action.button],
            "time": amount,
        }
        yield "mobile_use" if action.kind in _MOBILE_VERBS else "computer_use", arguments
