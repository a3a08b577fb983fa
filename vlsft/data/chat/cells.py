"""The columns of a chat row, under their standard names."""

import ast
import json
from collections.abc import Mapping
from typing import Any

from vlsft.gui.geometry import Size

Row = dict[str, Any]

# Where a row has several spellings of one column, the earliest here is read.
_SPELLINGS = {
    "messages": ("messages", "conversations", "conversation"),
    "system": ("system", "system_prompt"),
    "images": ("images", "image"),
    "query": ("query", "prompt", "instruction", "question", "problem", "input"),
    "response": (
        *("response", "answer", "output", "targets", "target", "answer_key", "answers"),
        *("solution", "completion", "text", "content"),
    ),
    "episode": ("episode", "episode_id", "trajectory_id", "traj_id"),
    "step": ("step", "step_id", "step_index", "step_idx"),
}
_MAX_LITERAL_CHARACTERS = 2**20


def rename_columns(row: Row, columns: Mapping[str, str]) -> Row:
    """Apply --columns. A renamed column replaces one that already had its new name."""
    names = {theirs.lower(): ours for theirs, ours in columns.items()}
    kept = {key: value for key, value in row.items() if key.lower() not in names}
    return kept | {names[key.lower()]: value for key, value in row.items() if key.lower() in names}


def standard_columns(row: Row) -> Row:
    """Names match in any case, and null or NaN is the same as absent."""
    row = {key.strip().lower(): value for key, value in row.items() if value is not None and value == value}
    if "query" not in row and isinstance(row.get("instruction"), str) and row.get("input"):
        row["query"] = f"{row['instruction']}\n{row['input']}" if row["instruction"] else row["input"]
    for name, spellings in _SPELLINGS.items():
        for spelling in spellings:
            if spelling in row:
                row[name] = row[spelling]
                break
    return row


def is_chat(row: Row, need_answers: bool) -> bool:
    """A step with an `instruction`, an `action` and its typed `text` is no question and answer."""
    # An empty column is still a column, and its rows then get a cause each.
    has_response = not {key.strip().lower() for key in row}.isdisjoint(_SPELLINGS["response"])
    row = standard_columns(row)
    is_step = row.keys() & {"action", "action_type", "bbox"} and row.keys() & {"text", "target", "content"}
    return "messages" in row or ("query" in row and (has_response or not need_answers) and not is_step)


def unpack(value: Any, what: str) -> Any:
    """A list or object that a CSV cell or a string column holds as JSON, or as Python wrote it."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError) as error:
        cause = f"{what} is a string that holds no valid JSON: {error}"
    if len(value) > _MAX_LITERAL_CHARACTERS:
        raise ValueError(cause)
    try:
        return ast.literal_eval(value.strip())
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise ValueError(cause) from None


def as_list(value: Any, what: str) -> list[Any]:
    value = [] if value is None or value == "" else unpack(value, what)
    if not isinstance(value, list | tuple):
        raise ValueError(f"{what} must be a list, and is {value!r:.60}")
    return list(value)


def as_object(value: Any, what: str) -> Row:
    if not isinstance(value := unpack(value, what), dict):
        raise ValueError(f"{what} must be an object, and is {value!r:.60}")
    return value


def as_text(value: Any, what: str) -> str:
    if isinstance(value, int | float) and not isinstance(value, bool) and value == value:
        return str(value)
    if not isinstance(value, str):
        raise ValueError(f"{what} must be text, and is {'null' if value is None else repr(value):.60}")
    return value


def as_key(value: Any) -> str:
    """An id as text, or "". Tables turn whole numbers into floats."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip().encode(errors="backslashreplace").decode() if isinstance(value, str | int | float) else ""


def stated_size(row: Row) -> Size | None:
    try:
        size = Size(int(row["width"]), int(row["height"]))
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return size if min(size) > 0 else None


def image_values(row: Row) -> list[Any]:
    images = row.get("images")
    if isinstance(images, str) and images.lstrip().startswith("[") and images.rstrip().endswith("]"):
        images = unpack(images, "`images`")
    return [image for image in (images if isinstance(images, list) else [images]) if image not in (None, "")]


def unused_columns(row: Row) -> Row:
    """Those that do not become a part of the row's messages or images."""
    read = {"history", "tools", "objects", *_SPELLINGS["messages"], *_SPELLINGS["system"], *_SPELLINGS["images"]}
    if "messages" not in standard_columns(row):
        present = {key.strip().lower() for key, value in row.items() if value is not None}
        for name in ("query", "response"):
            read.update([spelling for spelling in _SPELLINGS[name] if spelling in present][:1])
    return {key: value for key, value in row.items() if key.strip().lower() not in read}
