"""Finding a run's log, and turning its bytes into lines: ours, ms-swift's v3 and v4, and transformers'."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import orjson

from vlsft.console import say
from vlsft.errors import UserError
from vlsft.runlog.lines import LOG_NAME, Line, is_summary, step_of

STATE_NAME = "trainer_state.json"
_HISTORY_START, _HISTORY_END = b', "log_history": [{', b'}], "memory": '
_READ_BUFFER = 1 << 20


def find_log(path: Path) -> Path | None:
    """A file stands for itself, a run or checkpoint folder for its log, an output folder for its newest run."""
    if not path.is_dir():
        return path if path.exists() else None
    for name in (LOG_NAME, STATE_NAME):
        if (path / name).is_file():
            return path / name
    for pattern in (r"v(\d+)-.*", r"checkpoint-(\d+)"):
        numbered = [(int(found[1]), child) for child in path.iterdir() if (found := re.fullmatch(pattern, child.name))]
        if numbered:
            return find_log(max(numbered)[1])
    return None


def require_log(path: Path) -> Path:
    if (log := find_log(path)) is None:
        raise UserError(f"{path} has no {LOG_NAME} or {STATE_NAME}." if path.is_dir() else f"{path} does not exist.")
    return log


def parse_json(raw: bytes) -> Line:
    """ValueError unless the bytes are one JSON object."""
    try:
        value = orjson.loads(raw)
    except orjson.JSONDecodeError:
        try:  # ms-swift and transformers write NaN and Infinity, which only Python's parser reads
            value = json.loads(raw.decode("utf-8-sig"))
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
    if not isinstance(value, dict):
        raise ValueError("it is not a JSON object")
    return value


def parse_line(raw: bytes) -> tuple[int | None, Line]:
    # A summary record repeats the whole log in log_history, so a long one is cut out unparsed.
    if len(raw) > _READ_BUFFER and 0 < (start := raw.find(_HISTORY_START)) < (end := raw.rfind(_HISTORY_END)):
        raw = raw[:start] + b', "log_history": [' + raw[end + 1 :]
    line = parse_json(raw)
    return None if is_summary(line) else step_of(line), line


def _holds_more(error: ValueError) -> bool:
    return isinstance(error, json.JSONDecodeError) and error.msg == "Extra data"


def read_trainer_state(path: Path) -> Line | None:
    """The file as a trainer_state.json, or None where it is a log of lines."""
    if path.suffix.lower() != ".json":
        return None
    try:
        state = parse_json(path.read_bytes())
    except ValueError as error:
        if _holds_more(error):
            return None
        raise UserError(f"{path} is not a {STATE_NAME}: {error}.") from None
    history = state.get("log_history")
    if not isinstance(history, list) or not all(isinstance(entry, dict) for entry in history):
        raise UserError(f'{path} is not a {STATE_NAME}: it has no "log_history" list of objects.')
    return state


class Entries:
    """A log's lines, each with its step, or None for a summary record. Damaged lines are passed over and named."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.trainer_state = read_trainer_state(path)

    def __iter__(self) -> Iterator[tuple[int | None, Line]]:
        if self.trainer_state is not None:
            for index, entry in enumerate(self.trainer_state["log_history"]):
                try:
                    yield step_of(entry), entry
                except ValueError as error:
                    raise UserError(f"{self.path}, log_history[{index}]: {error}.") from None
            return
        damaged, first_fault, good = 0, "", 0
        with self.path.open("rb", buffering=_READ_BUFFER) as file:
            for line_number, raw in enumerate(file, 1):
                try:
                    entry_at_step = parse_line(raw)
                except ValueError as error:
                    half_written = raw.startswith(b"{") and not raw.endswith(b"\n") and not _holds_more(error)
                    if raw.strip() and not half_written:
                        damaged += 1
                        first_fault = first_fault or f"line {line_number}: {getattr(error, 'msg', error)}"
                    continue
                good += 1
                yield entry_at_step
        if damaged > good:
            raise UserError(f"{self.path} is not a training log of one JSON object a line ({first_fault}).")
        if damaged:
            say(f"{self.path}: passed over {damaged} unreadable line(s). The first is {first_fault}.")


def read_run_options(log: Path) -> Line | None:
    """The args.json beside the log, if there is one."""
    path = log.with_name("args.json")
    try:
        return parse_json(path.read_bytes()) if path.is_file() else None
    except ValueError as error:
        raise UserError(f"{path} cannot be read: {error}.") from None
