"""How values are spelled in logging.jsonl: ms-swift v3's rounding and times, in strict JSON."""

import json
import math
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

Line = dict[str, Any]

LOG_NAME = "logging.jsonl"
POSITION = "global_step/max_steps"
MEMORY = "memory(GiB)"
SPEED = "train_speed(iter/s)"
TOKEN_RATE = "tokens_per_second_per_gpu"

_STEP_DIGITS = 15
_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_TIME_PART = re.compile(r"(\d{1,9})([dhms])")


def format_time(seconds: float) -> str:
    """`4h 18m 12s`: seconds truncated, no padding, leading zero units left out."""
    left = max(int(seconds), 0)
    parts: list[str] = []
    for unit, size in _UNIT_SECONDS.items():
        count, left = divmod(left, size)
        if count or parts or unit == "s":
            parts.append(f"{count}{unit}")
    return " ".join(parts)


def parse_time(text: object) -> int | None:
    parts = _TIME_PART.findall(text) if isinstance(text, str) else []
    return sum(int(count) * _UNIT_SECONDS[unit] for count, unit in parts) if parts else None


def number(value: object) -> float | None:
    """A finite number, in quotes or not, or None for anything else."""
    if isinstance(value, str):
        with suppress(ValueError):
            value = float(value)
    return value if isinstance(value, (int, float)) and abs(value) <= sys.float_info.max else None


def strict(values: Mapping[str, Any]) -> Line:
    """JSON has no NaN or infinity, and a 0 in their place would read as a perfect loss."""
    return {key: number(value) if isinstance(value, float) else value for key, value in values.items()}


def rounded(values: Mapping[str, Any]) -> Line:
    return {key: round(value, 8) if isinstance(value, float) else value for key, value in strict(values).items()}


def ratio(amount: float, whole: float) -> float:
    return amount / whole if whole else math.nan


def line_of(entry: Mapping[str, Any], max_steps: int, elapsed: float | None, remaining: float | None) -> Line:
    """The file's line for an entry of log_history."""
    line = rounded(entry)
    step = line.pop("step")
    line[POSITION] = f"{step}/{max_steps}"
    line["percentage"] = f"{step / max(max_steps, 1) * 100:.2f}%"
    line["elapsed_time"] = None if elapsed is None else format_time(elapsed)
    line["remaining_time"] = None if remaining is None else format_time(remaining)
    return line


def encode(line: Mapping[str, Any]) -> bytes:
    return (json.dumps(line, ensure_ascii=False, allow_nan=False) + "\n").encode(errors="replace")


def step_of(line: Mapping[str, Any]) -> int:
    """The step of a line or a history entry. ValueError where it has none."""
    step = str(line.get(POSITION) or line.get("step")).partition("/")[0].removesuffix(".0")
    if not step.isdecimal() or len(step) > _STEP_DIGITS:
        raise ValueError(f'it has no step: expected "{POSITION}" or "step"')
    return int(step)


def planned_steps(line: Mapping[str, Any]) -> int | None:
    planned = str(line.get(POSITION)).partition("/")[2]
    return int(planned) if planned.isdecimal() and len(planned) <= _STEP_DIGITS else None


def is_summary(line: Mapping[str, Any]) -> bool:
    return "model_parameter_info" in line or "log_history" in line
