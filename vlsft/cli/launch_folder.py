"""The private folder through which a launcher, its torchrun and its ranks tell each other how things went."""

import fcntl
import json
import math
import os
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from enum import IntEnum
from pathlib import Path

FOLDER_VARIABLE = "VLSFT_LAUNCH"
POLL_S = 0.1


def soon(happened: Callable[[], object], seconds: float) -> bool:
    """Wait until it has happened, and say whether that was in time."""
    deadline = time.monotonic() + seconds
    while not happened():
        if time.monotonic() >= deadline:
            return False
        time.sleep(POLL_S)
    return True


class Ending(IntEnum):
    """One failure brings on others, as collectives break. The lowest of these is the likeliest first cause."""

    ERROR = 0
    DEATH = 1
    CRASH = 2
    PEER = 3
    RETURNED = 4


@dataclass(frozen=True)
class Outcome:
    ending: Ending
    status: int
    message: str = ""
    time: float = field(default_factory=time.time)

    def to_json(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def from_json(cls, content: bytes) -> "Outcome":
        return cls(**json.loads(content))


@dataclass(frozen=True)
class LaunchFolder:
    path: Path

    @classmethod
    @contextmanager
    def create(cls) -> Iterator["LaunchFolder"]:
        """The launcher holds a lock while it lives. The kernel frees it however the launcher ends."""
        with tempfile.TemporaryDirectory(prefix="vlsft-", ignore_cleanup_errors=True) as name:
            folder = cls(Path(name))
            with (folder.path / "alive").open("w") as lock:
                fcntl.lockf(lock, fcntl.LOCK_EX)
                yield folder

    @classmethod
    def attach(cls) -> "LaunchFolder":
        """For torchrun and the ranks. From here on, this process and its group end when the launcher does."""
        folder = cls(Path(os.environ[FOLDER_VARIABLE]))
        threading.Thread(target=folder._end_with_launcher, daemon=True).start()
        return folder

    def _end_with_launcher(self) -> None:
        with suppress(FileNotFoundError), (self.path / "alive").open() as lock:
            fcntl.lockf(lock, fcntl.LOCK_SH)
        shutil.rmtree(self.path, ignore_errors=True)
        leads_its_group = os.getpgrp() == os.getpid()
        (os.killpg if leads_its_group else os.kill)(os.getpid(), signal.SIGKILL)

    def put(self, name: str, content: bytes) -> None:
        partial = self.path / f"{name}.{threading.get_native_id()}.partial"
        partial.write_bytes(content)
        partial.rename(self.path / name)

    def wait_for(self, name: str) -> bytes:
        soon((self.path / name).exists, math.inf)
        return (self.path / name).read_bytes()

    def report(self, who: str, outcome: Outcome) -> None:
        self.put(f"{who}.outcome", outcome.to_json())

    def outcomes(self) -> dict[str, Outcome]:
        return {path.stem: Outcome.from_json(path.read_bytes()) for path in self.path.glob("*.outcome")}

    def first_cause(self) -> Outcome | None:
        failures = [outcome for outcome in self.outcomes().values() if outcome.ending != Ending.RETURNED]
        return min(failures, key=lambda outcome: (outcome.ending, outcome.time), default=None)
