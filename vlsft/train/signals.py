"""Signals that ask a run to save and stop at its next step boundary."""

import signal
import threading
from types import FrameType
from typing import Any, Self

STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)


class StopRequests:
    """While it is open, a stop signal only sets `reason`. A second Ctrl-C does not wait.

    Other signals may repeat harmlessly: Slurm signals every process of a job, and the launcher passes its own on.
    """

    def __init__(self) -> None:
        self.reason: str | None = None
        """The name of the first signal, such as `SIGTERM`."""
        self._interrupted = False
        self._previous: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # Python lets no other thread handle signals.
            self._previous = {number: signal.signal(number, self._note) for number in STOP_SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _note(self, number: int, _frame: FrameType | None) -> None:
        if number == signal.SIGINT:
            if self._interrupted:
                raise KeyboardInterrupt
            self._interrupted = True
        self.reason = self.reason or signal.Signals(number).name


def exit_status(reason: str) -> int:
    """What a shell reports for a process that the named signal ended."""
    return 128 + signal.Signals[reason]
