"""The cache folder. Nothing in it is needed: an entry that is missing or damaged is made again."""

import contextlib
import functools
import hashlib
import os
import stat
import time
import uuid
import zlib
from pathlib import Path
from typing import TypeVar

import msgspec
import PIL

T = TypeVar("T")

# File clocks tick coarsely, so a file changed this recently could change again and keep its times.
SETTLE_S = 0.03
_SETTLE_S_WITH_WHOLE_SECONDS = 2.0
MAX_BYTES_OF_A_KIND = 2 * 2**30  # each change of an option makes a new entry


def cache_folder() -> Path:
    if chosen := os.environ.get("VLSFT_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vlsft"


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def write_whole(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one, however many ranks write it at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def stamp_of(path: str) -> str:
    """Differs after any write to a file or folder, even one that restores its modification time."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return "absent"
    kind = "file" if stat.S_ISREG(status.st_mode) else "other"
    if time.time() - status.st_ctime < (SETTLE_S if status.st_ctime_ns % 10**9 else _SETTLE_S_WITH_WHOLE_SECONDS):
        return f"{kind} fresh {os.urandom(8).hex()}"
    return f"{kind} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


@functools.cache
def _code_digest() -> bytes:
    """Of everything that turns files into samples, so that an upgrade or an edit empties the cache."""
    package = Path(__file__).parents[1]
    sources = (("data", "*.py"), ("gui", "*.py"), ("data_templates", "*.yaml"))
    files = sorted(file for folder, pattern in sources for file in (package / folder).rglob(pattern))
    return digest(b"\0".join([PIL.__version__.encode(), *(file.read_bytes() for file in files)])).encode()


def _entry(kind: str, key: str) -> Path:
    return cache_folder() / kind / digest(key.encode(errors="surrogatepass"))


def _seal(content: bytes | memoryview) -> bytes:
    return _code_digest() + b"%08x" % zlib.crc32(content)


def recall(kind: str, key: str, shape: type[T]) -> T | None:
    """What `remember` stored, if it is whole and this same code wrote it."""
    try:
        entry = memoryview(_entry(kind, key).read_bytes())
    except OSError:
        return None
    content = entry[len(_seal(b"")) :]
    if entry[: len(_seal(b""))] != _seal(content):
        return None
    try:
        value = msgspec.msgpack.decode(content, type=shape)
    except msgspec.MsgspecError:
        return None
    with contextlib.suppress(OSError):
        os.utime(_entry(kind, key))
    return value


def remember(kind: str, key: str, value: object) -> None:
    # A read-only or full cache, or a value that MessagePack cannot hold, only costs time at the next start.
    with contextlib.suppress(OSError, UnicodeEncodeError, OverflowError):
        content = msgspec.msgpack.encode(value)
        write_whole(_entry(kind, key), _seal(content) + content)
        _evict(_entry(kind, key))


def _evict(kept: Path) -> None:
    """The entries that were used longest ago go first."""
    others = [(path.stat(), path) for path in kept.parent.glob("[!.]*") if path != kept]
    room = MAX_BYTES_OF_A_KIND - kept.stat().st_size
    for status, path in sorted(others, key=lambda other: -other[0].st_mtime_ns):
        if (room := room - status.st_size) < 0:
            path.unlink(missing_ok=True)
