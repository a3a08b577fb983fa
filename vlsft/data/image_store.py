"""Checked pictures: each file is read once, and embedded or downloaded ones become files in the cache."""

import contextlib
import http.client
import io
import os
import stat
import time
import urllib.request
from typing import Any

from vlsft import __version__
from vlsft.data.cache import cache_folder, digest, recall, remember, write_whole
from vlsft.data.pictures import MAX_PICTURE_BYTES, BadPicture, inspect, probe
from vlsft.data.sample import Screenshot
from vlsft.errors import UserError
from vlsft.gui.geometry import Size

DOWNLOAD_TIMEOUT_S = 30
# File clocks tick coarsely, so a file this fresh could change again and keep its times.
SETTLE_NS = 2 * 10**9


class MissingImage(ValueError):
    pass


def stamp_of(path: str) -> str | None:
    """Differs after any write to the file, even one that restores its modification time. None if it is no file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    if time.time_ns() - status.st_ctime_ns < SETTLE_NS:
        return f"fresh {os.urandom(8).hex()}"
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


class ImageStore:
    """With a `key`, checks are kept between runs, and each holds for as long as its file's stamp."""

    def __init__(self, key: str | None = None) -> None:
        self._key = key and f"{__version__} {key}"
        self._earlier: dict[str, list[Any]] = (recall("images", self._key) or {}) if self._key else {}
        self._checks: dict[str, list[Any]] = {}
        self._seen: dict[str, Screenshot | ValueError] = {}

    def knows(self, source: str) -> bool:
        return source in self._seen or source in self._earlier

    def save(self) -> None:
        if self._key and self._checks != self._earlier:
            remember("images", self._key, self._checks)

    def get(self, source: str) -> Screenshot:
        """The picture at a path or URL. Raises ValueError with the cause."""
        if source not in self._seen:
            try:
                self._seen[source] = self._download(source) if is_url(source) else self._check(source)
            except ValueError as error:
                self._seen[source] = type(error)(str(error))  # without the traceback, which holds the file's bytes
        found = self._seen[source]
        if isinstance(found, ValueError):
            raise type(found)(str(found))
        return found

    def _check(self, path: str) -> Screenshot:
        if (stamp := stamp_of(path)) is None:
            raise MissingImage(f"image {path} is missing")
        check = self._earlier.get(path)
        if check is None or check[0] != stamp:
            screenshot = probe(path)
            check = [stamp, *screenshot.size, screenshot.fingerprint]
        self._checks[path] = check
        return Screenshot(path, Size(check[1], check[2]), check[3])

    def spool(self, content: bytes, name: str = "the embedded image") -> Screenshot:
        path = cache_folder() / "pictures" / (content_name := digest(content))[:2] / content_name
        if str(path) in self._seen:
            return self.get(str(path))
        try:
            screenshot = Screenshot(str(path), *inspect(io.BytesIO(content)))
        except BadPicture as cause:
            raise ValueError(f"{name} {cause}") from None
        with contextlib.suppress(OSError):
            if path.read_bytes() == content:
                return self._seen.setdefault(str(path), screenshot)
        try:
            write_whole(path, content)
        except OSError as error:
            raise UserError(
                f"Embedded images are unpacked into {cache_folder()}, which cannot be written: {error.strerror}. "
                "Set VLSFT_CACHE to a folder with room."
            ) from None
        return self._seen.setdefault(str(path), screenshot)

    def _download(self, url: str) -> Screenshot:
        try:
            with urllib.request.urlopen(url, timeout=DOWNLOAD_TIMEOUT_S) as response:
                content = response.read(MAX_PICTURE_BYTES + 1)
        except (OSError, http.client.HTTPException) as error:
            raise ValueError(f"image {url} cannot be downloaded: {error}") from None
        return self.spool(content, f"image {url}")


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://"))
