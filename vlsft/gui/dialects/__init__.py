"""The forms in which a model writes actions. Parsing never evaluates the text."""

import functools
import re

from vlsft.gui.arguments import ParseError
from vlsft.gui.dialects.action_line import ExplainAction, UiTars
from vlsft.gui.dialects.base import Dialect
from vlsft.gui.dialects.json_objects import Json, QwenToolCall
from vlsft.gui.dialects.os_atlas import OsAtlas
from vlsft.gui.dialects.pyautogui import PyAutoGui
from vlsft.gui.frames import Scale
from vlsft.gui.geometry import Size

__all__ = ["DIALECTS", "Dialect", "ParseError", "detect_dialect", "why_unreadable"]

DIALECTS: dict[str, Dialect] = {
    dialect.name: dialect for dialect in (QwenToolCall(), UiTars(), PyAutoGui(), OsAtlas(), Json(), ExplainAction())
}

# Several parsers take the same text, so those with the more telling marks are asked first.
_BY_MARK = ("qwen_tool_call", "pyautogui", "explain_action", "ui_tars", "os_atlas", "json")
_ANY_SCALE = Scale(Size(1, 1), Size(1, 1))
# Stricter than the marks, which may also match prose.
_MEANT_AS_ACTION = {
    "qwen_tool_call": re.compile(r'"name": ?"(?:mobile|computer)_use"'),
    "pyautogui": re.compile(r"\bpyautogui\.\w++\("),
    "ui_tars": re.compile(r"(?:\A|\bAction:)\s*+\w++\("),
    "os_atlas": re.compile(r"(?:\A|\bactions:)\s*+[A-Z_]{3,}+ <point>|\bactions:\n[A-Z_]{3,}+\b"),
    "json": re.compile(r"""["']action(?:_type)?["']\s*+:"""),
}


@functools.lru_cache(maxsize=64)  # an answer is asked about several times
def detect_dialect(text: str) -> Dialect | None:
    """The dialect that `text` is written in, if it parses in one. A lone point counts as `json`."""
    for name in _BY_MARK:
        dialect = DIALECTS[name]
        if dialect.mark.search(text):
            try:
                dialect.parse(text, _ANY_SCALE)
            except ParseError:
                continue
            return dialect
    return None


def why_unreadable(text: str) -> str | None:
    """The cause, for a text that has the form of an action and parses in no dialect."""
    name = next((name for name, form in _MEANT_AS_ACTION.items() if form.search(text)), None)
    if name and detect_dialect(text) is None:
        try:
            DIALECTS[name].parse(text, _ANY_SCALE)
        except ParseError as error:
            return str(error)
    return None
