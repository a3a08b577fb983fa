"""Text and numbers, however JSON, CSV, Parquet or TFRecord spell them. Each raises ValueError with the cause."""

import json
import math
import re
import reprlib
from typing import Any

_SEPARATORS = re.compile(r"\s*[,;x]\s*|\s+")
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 60
brief = _SHORT.repr


def single(value: Any) -> Any:
    """TFRecord holds every value in a list."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def text(value: Any) -> str | None:
    value = single(value)
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, float):  # a table with gaps turns whole numbers into floats, and gaps into NaN
        return None if math.isnan(value) else str(int(value) if value.is_integer() else value)
    if isinstance(value, list | dict):
        raise ValueError(f"{brief(value)} is not text")
    return str(value)


def structure(value: Any) -> Any:
    """A list or an object, which may be JSON inside a string."""
    if not isinstance(value, str | bytes):
        return value
    try:
        return json.loads(value) if value.strip() else None
    except (ValueError, RecursionError):
        raise ValueError(f"{brief(value)} is not JSON") from None


def items(value: Any) -> list[Any]:
    value = structure(value)
    return value if isinstance(value, list) else [] if value is None else [value]


def number(value: Any) -> float | None:
    value = single(value)
    return None if value is None or value == "" else numbers([value], 1)[0]


def numbers(value: Any, count: int) -> list[float]:
    """From `[1, 2]`, `["1", "2"]`, `"(1, 2)"` or `"1x2"`."""
    parts = _SEPARATORS.split(value.strip("[]() \t\r\n")) if isinstance(value, str) else value
    try:
        if isinstance(parts, list | tuple) and len(parts) == count:
            found = [float(single(part)) for part in parts]
            if math.isfinite(sum(found)):
                return found
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{brief(value)} is not {'a number' if count == 1 else f'{count} numbers'}")


def is_absent(value: Any) -> bool:
    if isinstance(value, list):
        return all(part is None or part == "" for part in value)
    return value is None or value in ("", "[]") or value != value


def is_true(value: Any) -> bool:
    """A table spells false in several ways."""
    if isinstance(value := single(value), str | bytes | float):
        return (text(value) or "").strip().lower() not in ("", "false", "no", "0", "0.0")
    return bool(value)
