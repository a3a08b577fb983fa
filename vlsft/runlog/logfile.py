"""logging.jsonl on disk: whole lines in, and cut back to a checkpoint on resume."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import orjson

from vlsft.errors import RunError
from vlsft.runlog.lines import Line, encode, is_summary, line_of, step_of

REPLACED_NAME = "logging.replaced.jsonl"


class LogFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._file = path.open("ab", buffering=0)
        except OSError as error:
            raise self._failure(error) from error

    def append(self, line: Line) -> None:
        self._write(encode(line))

    def rewind(self, history: Sequence[Line], max_steps: int, earlier_log: Path) -> None:
        """Leave one line for each entry of a checkpoint's history, and nothing after them.

        The file is cut in place, since a `tail -f` holds it open. Lines that it lacks come from `earlier_log`,
        the log beside the checkpoint, and failing that from the history itself.
        """
        try:
            with self.path.open("rb") as file:
                kept = _lines_of_history(file, history)
                self._set_aside(file)
            self._file.truncate(sum(map(len, kept)))
            earlier: list[bytes] = []
            if len(kept) < len(history) and earlier_log.is_file():
                with earlier_log.open("rb") as file:
                    earlier = _lines_of_history(file, history)
        except OSError as error:
            raise self._failure(error) from error
        rebuilt = (encode(line_of(entry, max_steps, None, None)) for entry in history[max(len(kept), len(earlier)) :])
        self._write(b"".join([*earlier[len(kept) :], *rebuilt]))

    def close(self) -> None:
        self._file.close()

    def _set_aside(self, rest: BinaryIO) -> None:
        # The steps after the checkpoint may be the only evidence of why the run died.
        lines = [raw for raw in rest if (line := _parse(raw)) and not is_summary(line)]
        if lines:
            with self.path.with_name(REPLACED_NAME).open("ab") as file:
                file.writelines(lines)

    def _write(self, data: bytes) -> None:
        size = self._file.seek(0, os.SEEK_END)
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            with suppress(OSError):
                self._file.truncate(size)
            raise self._failure(error) from error

    def _failure(self, error: OSError) -> RunError:
        return RunError(f"Cannot write {self.path}: {error.strerror}.")


def _parse(raw: bytes) -> Line | None:
    with suppress(ValueError):
        if raw.endswith(b"\n") and isinstance(line := orjson.loads(raw), dict):
            return line
    return None


def _lines_of_history(file: BinaryIO, history: Sequence[Line]) -> list[bytes]:
    """The file's first lines, for as long as they are the history's. The file is left just after them."""
    lines = []
    for entry in history:
        raw = file.readline()
        if not _records(_parse(raw), entry):
            file.seek(-len(raw), os.SEEK_CUR)
            break
        lines.append(raw)
    return lines


def _records(line: Line | None, entry: Line) -> bool:
    key, value = next(iter(entry.items()))
    try:
        return (
            line is not None
            and step_of(line) == entry["step"]
            and line[key] == (None if value is None else round(value, 8))
        )
    except (KeyError, ValueError):
        return False
