"""Following a log as it grows, through a late start, half-written lines and resumes."""

import os
from array import array
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from vlsft.runlog.lines import Line
from vlsft.runlog.sources import parse_line


class Follower:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._hashes = array("q")  # of each line read, to find where a rewritten file departs from them
        self._offset = 0
        self._last = b""

    def rewritten(self) -> bool:
        """Whether the last line read has gone, as when a resume cuts the file back. It may have grown since."""
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            return os.pread(file.fileno(), len(self._last), self._offset - len(self._last)) != self._last
        return False

    def rewind(self) -> Iterator[tuple[int | None, Line]]:
        """Give again the lines that still stand, and go on from after them."""
        seen, self._hashes, self._offset, self._last = self._hashes, array("q"), 0, b""
        for known, raw in zip(seen, self._whole_lines(), strict=False):
            if hash(raw) != known:
                break
            yield from self._take(raw)

    def new_lines(self) -> Iterator[tuple[int | None, Line]]:
        for raw in self._whole_lines():
            yield from self._take(raw)

    def _whole_lines(self) -> Iterator[bytes]:
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._offset)
            for raw in file:
                if raw.endswith(b"\n") or _parsed(raw):
                    yield raw

    def _take(self, raw: bytes) -> list[tuple[int | None, Line]]:
        self._hashes.append(hash(raw))
        self._offset += len(raw)
        self._last = raw
        return _parsed(raw)


def _parsed(raw: bytes) -> list[tuple[int | None, Line]]:
    try:
        return [parse_line(raw)]
    except ValueError:
        return []
