"""The cache folder. Nothing in it is needed: an entry that is missing or damaged is made again."""

import contextlib
import hashlib
import os
import uuid
from pathlib import Path
from typing import Any

import orjson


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


def _entry(kind: str, key: str) -> Path:
    return cache_folder() / kind / digest(os.fsencode(key))


def recall(kind: str, key: str) -> Any:
    """What `remember` stored, or None."""
    try:
        checksum, _, content = _entry(kind, key).read_bytes().partition(b"\n")
    except OSError:
        return None
    return orjson.loads(content) if checksum == digest(content).encode() else None


def remember(kind: str, key: str, value: Any) -> None:
    # A read-only or full cache, or a file name that JSON cannot hold, only costs time at the next start.
    with contextlib.suppress(OSError, orjson.JSONEncodeError):
        content = orjson.dumps(value)
        write_whole(_entry(kind, key), digest(content).encode() + b"\n" + content)
