"""The forms in which a model writes actions. Parsing never evaluates the text."""

from vlsft.gui.calls import ParseError
from vlsft.gui.dialects.action_line import ExplainAction, UiTars
from vlsft.gui.dialects.base import Dialect
from vlsft.gui.dialects.json_objects import Json, QwenToolCall
from vlsft.gui.dialects.os_atlas import OsAtlas
from vlsft.gui.dialects.pyautogui import PyAutoGui
from vlsft.gui.frames import Scale
from vlsft.gui.geometry import Size

__all__ = ["DIALECTS", "Dialect", "ParseError", "detect_dialect"]

DIALECTS: dict[str, Dialect] = {
    dialect.name: dialect for dialect in (QwenToolCall(), UiTars(), PyAutoGui(), OsAtlas(), Json(), ExplainAction())
}

# Several parsers take the same text, so those with the more telling marks are asked first.
_BY_MARK = ("qwen_tool_call", "pyautogui", "explain_action", "ui_tars", "os_atlas", "json")
_ANY_SCALE = Scale(Size(1, 1), Size(1, 1))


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
