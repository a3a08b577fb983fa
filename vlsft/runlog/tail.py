"""The rows of `vlsft logs tail`."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from vlsft.console import say
from vlsft.runlog.follow import Follower
from vlsft.runlog.lines import Line, number
from vlsft.runlog.liveness import is_resuming, writer_died
from vlsft.runlog.sources import Entries, find_log, read_trainer_state, require_log
from vlsft.runlog.table import HEADER, StepTable

POLL_S = 0.2


class _View:
    """The table, and whether the last line given to it ended the run."""

    def __init__(self, max_steps: int | None = None) -> None:
        self.table = StepTable(max_steps)
        self.step = 0
        self.ended = False

    def last_rows(self, entries: Iterable[tuple[int | None, Line]], count: int | None) -> Iterator[str]:
        shown: deque[tuple[int | None, Line]] = deque()
        for entry in entries:
            shown.append(entry)
            if count is not None and len(shown) > count:
                step, line = shown.popleft()
                self._advance(step)
                self.table.observe(line)
        yield from self.rows(shown)

    def rows(self, entries: Iterable[tuple[int | None, Line]]) -> Iterator[str]:
        for step, line in entries:
            if step is not None and "loss" in line and 0 < step <= self.step:
                yield f"Resumed: the log goes back to step {step}."
            self._advance(step)
            yield self.table.row(line)

    def _advance(self, step: int | None) -> None:
        self.ended = step is None
        self.step = self.step if step is None else step


def tail(path: Path, count: int | None) -> Iterator[str]:
    entries = Entries(require_log(path))
    view = _View(int(number((entries.trainer_state or {}).get("max_steps")) or 0))
    yield from [HEADER, *view.last_rows(entries, count)]


def follow(path: Path, count: int | None, wait: Callable[[], None] = lambda: time.sleep(POLL_S)) -> Iterator[str]:
    """Rows until the log ends in a summary record. One further up is an earlier attempt's."""
    if (log := find_log(path)) is None:
        say(f"Waiting for a log at {path}")
        count = None
    while log is None:
        wait()
        log = find_log(path)
    if log.stat().st_size and read_trainer_state(log):
        yield from tail(log, count)
        return
    follower, view, said_dead = Follower(log), _View(), False
    yield HEADER
    yield from view.last_rows(follower.new_lines(), count)
    if view.ended and is_resuming(log):
        say("The run is starting again.")
    while not view.ended or is_resuming(log) or follower.rewritten():
        wait()
        if follower.rewritten():
            view = _View()
            yield from view.last_rows(follower.rewind(), 0)
            yield f"Resumed after step {view.step}."
        yield from view.rows(follower.new_lines())
        dead = writer_died(log.parent)
        if dead and not said_dead and not view.ended:
            say("The run's process is gone. Waiting for a resume; Ctrl-C leaves.")
        said_dead = dead
