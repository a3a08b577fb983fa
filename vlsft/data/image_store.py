"""Checked pictures: each file is read once, and embedded or downloaded ones become files in the cache."""

import io
import time
from pathlib import Path

from vlsft.data.cache import SETTLE_S, cache_folder, digest, recall, remember, stamp_of, write_whole
from vlsft.data.pictures import MAX_PICTURE_BYTES, BadPicture, UnreadableImage, inspect, probe
from vlsft.data.sample import Screenshot
from vlsft.errors import UserError
from vlsft.gui.geometry import Size

DOWNLOAD_TIMEOUT_S = 30

_Check = tuple[str, Size, str]  # stamp, size, fingerprint


class MissingImage(ValueError):
    pass


class ImageStore:
    """With a `key`, checks are kept between runs, and each holds for as long as its file's stamp.

    `size_only` is for commands that need no pixels. Its checks miss damage, so they are kept apart.
    """

    def __init__(self, key: str | None = None, size_only: bool = False) -> None:
        self._key, self._size_only = key, size_only
        self._kind = "image_sizes" if size_only else "images"
        self._earlier = (key and recall(self._kind, key, dict[str, _Check])) or {}
        self._checks: dict[str, _Check] = {}
        self._seen: dict[str, Screenshot | ValueError] = {}
        self._stamps: dict[str, str] = {}
        self._spooled: list[str] = []
        self._volatile = False

    def knows(self, source: str) -> bool:
        return source in self._seen or source in self._earlier

    def watch(self, path: str) -> bool:
        """Whether this is a file."""
        if path not in self._stamps:
            self._stamps[path] = stamp_of(path)
        return self._stamps[path].startswith("file")

    def save(self) -> dict[str, str] | None:
        """Returns the stamp of every file that was looked at, or None if the same files may give another result."""
        if self._key and self._checks != self._earlier:
            remember(self._kind, self._key, self._checks)
        if self._spooled:
            time.sleep(SETTLE_S)
        return None if self._volatile else self._stamps | {path: stamp_of(path) for path in self._spooled}

    def get(self, source: str) -> Screenshot:
        """The picture at a path or URL. Raises ValueError with the cause."""
        if source not in self._seen:
            try:
                self._seen[source] = self._download(source) if is_url(source) else self._check(source)
            except ValueError as error:
                self._volatile |= isinstance(error, UnreadableImage)
                self._seen[source] = type(error)(str(error))  # without the traceback, which holds the file's bytes
        found = self._seen[source]
        if isinstance(found, ValueError):
            raise type(found)(str(found))
        return found

    def _check(self, path: str) -> Screenshot:
        if not self.watch(path):
            raise MissingImage(f"image {path[:300]} is missing")
        stamp, check = self._stamps[path], self._earlier.get(path)
        if check is None or check[0] != stamp:
            screenshot = probe(path, self._size_only)
            check = (stamp, screenshot.size, screenshot.fingerprint)
        self._checks[path] = check
        return Screenshot(path, check[1], check[2])

    def spool(self, content: bytes, name: str = "the embedded image") -> Screenshot:
        path = spool_folder() / (content_name := digest(content))[:2] / content_name
        if isinstance(known := self._seen.get(str(path)), Screenshot):
            return known
        try:
            screenshot = Screenshot(str(path), *inspect(io.BytesIO(content)))
            if not path.is_file() or path.read_bytes() != content:
                write_whole(path, content)
        except BadPicture as cause:
            raise ValueError(f"{name} {cause}") from None
        except OSError as error:
            raise UserError(
                f"Embedded images are unpacked into {cache_folder()}, which cannot be written: {error.strerror}. "
                "Set VLSFT_CACHE to a folder with room."
            ) from None
        self._seen[screenshot.path] = screenshot
        self._spooled.append(screenshot.path)
        return screenshot

    def _download(self, url: str) -> Screenshot:
        import requests

        self._volatile = True
        content = bytearray()
        try:
            with requests.get(url, timeout=DOWNLOAD_TIMEOUT_S, stream=True) as response:
                response.raise_for_status()
                for chunk in response.iter_content(2**20):
                    content += chunk
                    if len(content) > MAX_PICTURE_BYTES:
                        break
        except requests.RequestException as error:
            raise ValueError(f"image {url} cannot be downloaded: {error}") from None
        return self.spool(bytes(content), f"image {url}")


def spool_folder() -> Path:
    return cache_folder() / "pictures"


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://"))
