"""A torch.profiler trace of a window of steps."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from torch.profiler import profile, record_function

from vlsft.console import say


class Trace:
    def __init__(self, window: tuple[int, int] | None, last_step: int, path: Path):
        self._steps = range(window[0], min(window[1], last_step) + 1) if window else range(0)
        self._path = path
        self._profile: profile | None = None

    def __enter__(self) -> "Trace":
        return self

    def __exit__(self, *_: object) -> None:
        if self._profile:
            self._profile.stop()
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._profile.export_chrome_trace(str(self._path))
            self._profile = None
            say(f"Wrote the trace {self._path}")

    @contextmanager
    def around(self, step: int) -> Iterator[None]:
        if step in self._steps and not self._profile:
            self._profile = profile()
            self._profile.start()
        with record_function(f"step {step}"):
            yield
        if self._profile and step == self._steps[-1]:
            self.__exit__()
