"""Lines of pyautogui, with the `mobile`, `browser` and `computer` calls of Aguvis and OpenCUA."""

import re
from typing import Any

from vlsft.gui.actions import Action, Kind
from vlsft.gui.actions_json import tidy
from vlsft.gui.arguments import Call, ParseError
from vlsft.gui.dialects.base import Dialect, needs_direction_word, wheel_turn
from vlsft.gui.dialects.syntax import read_calls, write_call
from vlsft.gui.frames import Scale
from vlsft.gui.geometry import Point

_CALL = r"""(?:(?:pyautogui|mobile|browser|computer|time)\.\w++\(|answer\(['"])"""
_FIRST_CALL = re.compile(
    rf"(?:^|(?<=Action:)|(?<=Code:)|(?<=<code>)|(?<=pyautogui;))[ \t]{{0,16}}(?={_CALL})", re.MULTILINE
)
_CODE_HEADING = re.compile(r"^#{0,3} ?Code:", re.MULTILINE)
_LEAD_IN = re.compile(r"(?:#* ?Code:|Action:|```\w*|<code>|import [\w, ]+;?)\s*")

_VERBS = {
    Kind.CLICK: "pyautogui.click",
    Kind.DOUBLE_CLICK: "pyautogui.doubleClick",
    Kind.TRIPLE_CLICK: "pyautogui.tripleClick",
    Kind.RIGHT_CLICK: "pyautogui.rightClick",
    Kind.MIDDLE_CLICK: "pyautogui.middleClick",
    Kind.MOVE: "pyautogui.moveTo",
}


class PyAutoGui(Dialect):
    name = "pyautogui"
    mark = _FIRST_CALL

    def read(self, text: str) -> tuple[str, list[Call]]:
        heading = _CODE_HEADING.search(text)
        first = _FIRST_CALL.search(text, heading.end() if heading else 0) or _FIRST_CALL.search(text)
        if not first:
            raise ParseError("the reply holds no pyautogui call")
        calls, rest = read_calls(text[first.end() :])
        if re.search(_CALL, rest):
            raise ParseError("other code stands between the calls")
        lines = text[: first.start()].rstrip().split("\n")
        while lines and _LEAD_IN.fullmatch(lines[-1]):
            lines.pop()
        return "\n".join(lines), calls

    def spell(self, action: Action, scale: Scale) -> str:
        def at(point: Point | None) -> dict[str, Any]:
            return dict(zip("xy", scale.write(point), strict=True)) if point else {}

        here = at(action.point)
        move = write_call("pyautogui.moveTo", **here) + "\n" if here else ""
        amount = None if action.amount is None else tidy(action.amount)
        if turn := wheel_turn(action):
            return move + write_call(f"pyautogui.{turn[0]}", tidy(turn[1]))
        match action.kind:
            case Kind.LONG_PRESS:
                return write_call("mobile.long_press", **here, seconds=amount)
            case Kind.DRAG:
                return move + write_call("pyautogui.dragTo", **at(action.end), button="left")
            case Kind.SCROLL:
                start, end = (point and list(scale.write(point)) for point in (action.point, action.end))
                word = str(action.direction) if needs_direction_word(action, scale) else None
                return write_call("mobile.swipe", from_coord=start, to_coord=end, direction=word, amount=amount)
            case Kind.TYPE:
                return write_call("browser.type" if here else "pyautogui.write", **here, message=action.text)
            case Kind.SELECT:
                return write_call("browser.select_option", **here, value=action.text)
            case Kind.KEY:
                verb = "pyautogui.press" if len(action.keys) == 1 else "pyautogui.hotkey"
                return write_call(verb, keys=list(action.keys))
            case Kind.OPEN_APP:
                return write_call("mobile.open_app", app_name=action.text)
            case Kind.SYSTEM_BUTTON:
                return write_call(f"mobile.{action.button}")
            case Kind.WAIT:
                return write_call("mobile.wait", seconds=amount)
            case Kind.ANSWER:
                return write_call("answer", action.text)
            case Kind.FINISHED | Kind.IMPOSSIBLE:
                status = "success" if action.kind is Kind.FINISHED else "failure"
                return write_call("computer.terminate", status=status, text=action.text)
        return write_call(_VERBS[action.kind], **here)
