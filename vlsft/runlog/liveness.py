"""Whether the process that writes a log is dead. The kernel drops its lock however it ends."""

import fcntl
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

MARKER_NAME = ".logging.writer"
LONGEST_LOAD_S = 3600  # after this, a job that was killed on another host is no longer waited for


@contextmanager
def marked_alive(folder: Path) -> Iterator[None]:
    """May be nested. The outermost one holds the mark."""
    marker = folder / MARKER_NAME
    with ExitStack() as stack:
        # Some cluster file systems have no locks. The marker then names no host, and readers go by time alone.
        with suppress(OSError):
            file = stack.enter_context(marker.open("ab", buffering=0))
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                host = socket.gethostname()
            except BlockingIOError:
                raise
            except OSError:
                host = ""
            stack.callback(marker.unlink, missing_ok=True)
            file.truncate(0)
            file.write(host.encode())
        yield


def is_resuming(log: Path) -> bool:
    """Whether a process took the folder after the log's last line, as a requeued job that is still loading has."""
    try:
        taken = log.with_name(MARKER_NAME).stat().st_mtime
        return log.stat().st_mtime < taken > time.time() - LONGEST_LOAD_S and not writer_died(log.parent)
    except OSError:
        return False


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
