"""Dialects that put a call after `Action:`."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from vlsft.gui.actions import Action, Kind
from vlsft.gui.actions_json import tidy
from vlsft.gui.arguments import Call
from vlsft.gui.dialects.base import Dialect, needs_direction_word
from vlsft.gui.dialects.syntax import read_calls, write_call
from vlsft.gui.frames import Scale
from vlsft.gui.geometry import Point

_OWN_LINE = re.compile(r"(?:\A|(?<=[\n\t])) {0,8}Action:", re.IGNORECASE)
_OPENS_WITH_CALL = re.compile(r"\w++\(")


class _ActionLine(Dialect):
    opening = "Action: "
    verbs: ClassVar[Mapping[Kind, str]]  # where they differ from the kind's name
    text_name: ClassVar[str]

    def read(self, text: str) -> tuple[str, list[Call]]:
        labels = list(_OWN_LINE.finditer(text))
        if labels:
            before, code = text[: labels[-1].start()], text[labels[-1].end() :]
        elif "Action:" in text and not _OPENS_WITH_CALL.match(text):
            before, _, code = text.partition("Action:")
        else:
            before, code = "", text
        return before, read_calls(code)[0]

    def spell(self, action: Action, scale: Scale) -> str:
        def box(point: Point | None) -> str | None:
            return point and "<|box_start|>({},{})<|box_end|>".format(*scale.write(point))

        verb = self.verbs.get(action.kind, action.kind.value)
        named: dict[str, Any] = {"start_box": box(action.point), "end_box": box(action.end)}
        if action.button:
            verb = f"press_{action.button}"
        if action.direction:
            verb = verb if action.end else "scroll"
            if needs_direction_word(action, scale):
                named["direction"] = (action.direction if verb == "swipe" else action.direction.opposite).value
        if all(re.fullmatch(r"[^\s+]+", key) for key in action.keys):
            named["key"] = " ".join(action.keys) or None
        else:
            named["keys"] = list(action.keys)
        named["app_name" if action.kind is Kind.OPEN_APP else self.text_name] = action.text
        if action.amount is not None:
            named["amount" if action.kind is Kind.SCROLL else "time"] = tidy(action.amount)
        return write_call(verb, **named)


class UiTars(_ActionLine):
    name = "ui_tars"
    mark = re.compile(r"Action: *+\s?\w|\A\s*+\w++\(")
    separator = "\n\n"
    text_name = "content"
    verbs: ClassVar = {
        Kind.DOUBLE_CLICK: "left_double",
        Kind.TRIPLE_CLICK: "left_triple",
        Kind.RIGHT_CLICK: "right_single",
        Kind.MIDDLE_CLICK: "middle_single",
        Kind.MOVE: "hover",
        Kind.KEY: "hotkey",
        Kind.IMPOSSIBLE: "call_user",
    }


class ExplainAction(_ActionLine):
    name = "explain_action"
    mark = re.compile(r"(?i)\A\s*+(?:explain ?:|(?:Action: *+)?(?:tap\(|swipe\(|complete\b|impossible\b))|\tAction:")
    thought_form = "Explain: {}\t"
    text_name = "text"
    verbs: ClassVar = {Kind.SCROLL: "swipe", Kind.KEY: "hotkey", Kind.FINISHED: "complete"}

    def spell(self, action: Action, scale: Scale) -> str:
        call = super().spell(action, scale)
        return call.removesuffix("()") if action.kind in (Kind.FINISHED, Kind.IMPOSSIBLE) else call
