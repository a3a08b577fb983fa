"""Whether the process that writes a log is dead. The kernel drops its lock however it ends."""

import fcntl
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

MARKER_NAME = ".logging.writer"


@contextmanager
def marked_alive(folder: Path) -> Iterator[None]:
    marker = folder / MARKER_NAME
    with ExitStack() as stack:
        # Some cluster file systems have no locks. The marker then names no host, and readers go by time alone.
        with suppress(OSError):
            file = stack.enter_context(marker.open("wb", buffering=0))
            stack.callback(marker.unlink, missing_ok=True)
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            file.write(socket.gethostname().encode())
        yield


def writer_died(folder: Path) -> bool:
    """True only where it is certain: another host's lock may not be visible here."""
    try:
        with (folder / MARKER_NAME).open("rb") as file:
            if file.read() != socket.gethostname().encode():
                return False
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return True
    except OSError:
        return False
