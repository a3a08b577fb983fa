"""A whole log as columns of numbers, with each step once."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vlsft.errors import UserError
from vlsft.runlog.lines import LOG_NAME, MEMORY, SPEED, TOKEN_RATE, Line, number, planned_steps
from vlsft.runlog.sources import STATE_NAME, Entries, require_log

Column = NDArray[np.float64]

_RESERVED, _SECONDS_PER_STEP = "memory/device_reserved (GiB)", "train_speed(s/it)"
_KEYS = ("loss", "token_acc", "grad_norm", "learning_rate", TOKEN_RATE, "mfu", MEMORY, SPEED)
_OTHER_SPELLINGS = (_RESERVED, _SECONDS_PER_STEP)
_CHUNK_LINES = 10_000
_RECENT_LINES = 64


@dataclass
class Run:
    path: Path
    columns: dict[str, Column] = field(default_factory=dict)  # "step" and the step lines' numbers; NaN where absent
    evaluations: list[tuple[int, Line]] = field(default_factory=list)
    marked: list[tuple[int, Line]] = field(default_factory=list)  # lines of spikes and skipped updates
    recent_lines: deque[Line] = field(default_factory=lambda: deque(maxlen=_RECENT_LINES))
    totals: Line | None = None  # the train line
    ending: Line | None = None  # the summary record, where it is the last line
    is_trainer_state: bool = False
    steps: int = 0
    max_steps: int | None = None

    def known(self, key: str) -> tuple[Column, Column]:
        """The steps at which the key has a finite value, and those values."""
        finite = np.isfinite(self.columns[key])
        return self.columns["step"][finite], self.columns[key][finite]

    def evaluated(self, key: str) -> list[tuple[int, float]]:
        return [(step, value) for step, line in self.evaluations if (value := number(line.get(key))) is not None]

    def forget_from(self, step: int) -> None:
        """ms-swift appends after a resume, so the step goes back, and the later lines replace the earlier."""
        for lines in (self.evaluations, self.marked):
            while lines and lines[-1][0] >= step:
                lines.pop()
        self.recent_lines.clear()


def read_run(path: Path) -> Run:
    entries = Entries(require_log(path))
    run = Run(entries.path)
    keys = _KEYS + _OTHER_SPELLINGS
    chunks: list[Column] = []
    rows: list[tuple[object, ...]] = []
    last_logged = -1
    for step, line in entries:
        if step is None:
            run.ending = line
            continue
        run.ending, run.steps = None, step
        if "loss" in line:
            if step <= last_logged:
                run.forget_from(step)
            last_logged, run.totals = step, None
            rows.append((step, *map(line.get, keys)))
            if "spike" in line or "skipped_samples" in line:
                run.marked.append((step, line))
            if len(rows) == _CHUNK_LINES:
                chunks.append(_numbers(rows, keys, run.path))
                rows = []
        elif "train_runtime" in line:
            run.totals = line
        else:
            run.evaluations.append((step, line))
        run.recent_lines.append(line)
    run.columns = _columns(np.concatenate([*chunks, _numbers(rows, keys, run.path)]), keys)
    run.max_steps = planned_steps(run.recent_lines[-1]) if run.recent_lines else None
    if state := entries.trainer_state:
        run.is_trainer_state, run.max_steps = True, int(number(state.get("max_steps")) or 0) or None
    run.steps = max(run.steps, int(number((state or run.ending or {}).get("global_step")) or 0))
    return run


def _numbers(rows: list[tuple[object, ...]], keys: tuple[str, ...], path: Path) -> Column:
    try:
        return np.array(rows, dtype=np.float64).reshape(len(rows), len(keys) + 1)
    except (TypeError, ValueError, OverflowError):
        step, key, value = next(
            (step, key, value)
            for step, *values in rows
            for key, value in zip(keys, values, strict=True)
            if value is not None and not isinstance(value, float) and number(value) is None
        )
        raise UserError(f'{path}, step {step}: "{key}" is {value!r:.40}, not a number.') from None


def _columns(table: Column, keys: tuple[str, ...]) -> dict[str, Column]:
    steps = table[:, 0]
    lowest_later_step = np.minimum.accumulate(np.append(steps, np.inf)[::-1])[::-1][1:]
    columns = dict(zip(("step", *keys), table[steps < lowest_later_step].T, strict=True))
    columns[MEMORY] = np.fmax(columns[MEMORY], columns.pop(_RESERVED))
    seconds = columns.pop(_SECONDS_PER_STEP)
    columns[SPEED] = np.fmax(columns[SPEED], 1 / np.where(seconds > 0, seconds, np.nan))
    return columns


def run_names(runs: Sequence[Run]) -> list[str]:
    """The shortest endings of the paths that tell the runs apart."""
    paths = [run.path.absolute() for run in runs]
    parts = [(path.parent if path.name in (LOG_NAME, STATE_NAME) else path).parts for path in paths]
    for length in range(1, max(map(len, parts))):
        if len(set(names := [str(Path(*each[-length:])) for each in parts])) == len(runs):
            return names
    return [str(run.path) for run in runs]
