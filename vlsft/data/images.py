"""From what a record says about an image to a checked screenshot."""

import base64
import binascii
import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from vlsft.data.image_store import ImageStore, MissingImage, is_url
from vlsft.data.pictures import open_screenshot, probe
from vlsft.data.sample import Screenshot
from vlsft.gui.geometry import Size

__all__ = ["ImageFinder", "open_screenshot", "probe"]

_VOTERS = 32
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
# A data URI, or the first bytes of PNG, JPEG, WebP, GIF, BMP and TIFF in base64.
_BASE64 = re.compile(r"data:[^,]{0,100};base64,|(?=(?:iVBORw0K|/9j/|UklGR|R0lGOD|Qk|SUkq|TU0A)[\w+/=\s-]{40}[^.]*$)")


class _Rule(NamedTuple):
    """A written path loses `prefix` and is looked up under `base`."""

    prefix: str
    base: str

    def apply(self, written: str) -> str | None:
        return os.path.join(self.base, written[len(self.prefix) :]) if written.startswith(self.prefix) else None

    def __str__(self) -> str:
        return (
            f"paths have {self.prefix} replaced by {self.base}" if self.prefix else f"paths are relative to {self.base}"
        )


class ImageFinder:
    """Finds the images of one data file.

    The first paths choose one rule for the whole file. A search for each path would silently take another
    folder's `0.png` where the right one is missing.
    """

    def __init__(
        self,
        file: str | Path,
        image_root: str | Path | None = None,
        *,
        required: bool = True,
        store: ImageStore | None = None,
        threads: int | None = None,
    ) -> None:
        self.file = Path(file)
        self.required = required
        self._root = os.path.abspath(os.path.expanduser(image_root)) if image_root else None
        self._store = store or ImageStore()
        self._threads = threads or min(16, os.cpu_count() or 1)
        self._rules: dict[bool, _Rule] = {}  # by whether the written path is absolute
        self._searched: set[tuple[str, ...]] = set()
        self._bases: dict[tuple[str, ...], list[_Rule]] = {}

    @property
    def rules(self) -> list[str]:
        """What was chosen, in words."""
        return [str(rule) for rule in self._rules.values() if rule.base]

    def find(self, value: Any, *, folders: Sequence[str] = (), size: Size | None = None) -> Screenshot:
        """Raises ValueError with the cause.

        `folders` are where the dataset's layout keeps its images. `size` stands in for an absent one, unless images
        are required.
        """
        source = _source_of(value)
        if isinstance(source, bytes):
            return self._store.spool(source)
        if size and not self.required and is_url(source):
            return Screenshot(source, size)
        try:
            return self._store.get(self._locate(source, folders))
        except MissingImage:
            if self.required or size is None:
                raise
            return Screenshot(source, size)

    def watch(self, path: str | Path) -> bool:
        """Whether this is a file. Ask before reading a file or folder beside the data, so that the cache follows it."""
        return self._store.watch(os.fspath(path))

    def prefetch(self, values: Iterable[Any], folders: Sequence[str] = ()) -> None:
        """Check many files at once, since most of the time on a cold or remote disk is waiting."""
        sources = []
        for value in values:
            with contextlib.suppress(ValueError):
                if isinstance(source := _source_of(value), str) and (self.required or not is_url(source)):
                    sources.append(source)
        for absolute in {False, True} - self._rules.keys():
            paths = [source for source in sources if not is_url(source) and _is_absolute(source) == absolute]
            self._choose(list(dict.fromkeys(paths))[:_VOTERS], folders)
        unknown = []
        for source in dict.fromkeys(sources):
            with contextlib.suppress(MissingImage):
                if not self._store.knows(path := self._locate(source, folders)):
                    unknown.append(path)
        if len(unknown) > self._threads:
            with ThreadPoolExecutor(self._threads) as pool:
                list(pool.map(self._check, [unknown[start :: self._threads] for start in range(self._threads)]))

    def _check(self, paths: list[str]) -> None:
        for path in paths:
            with contextlib.suppress(ValueError):  # `find` reports it, with its record
                self._store.get(path)

    def _locate(self, written: str, folders: Sequence[str]) -> str:
        if is_url(written):
            return written
        absolute = _is_absolute(written)
        if absolute and not self._root:
            self._rules.setdefault(absolute, _Rule("", ""))
        if absolute not in self._rules:
            self._choose([written], folders)
        if (rule := self._rules.get(absolute)) is None:
            where = f"{self._root}, " if self._root else ""
            raise MissingImage(
                f"image {written[:300]} is missing: it is not under {where}the data file's folder, its parents or "
                "the working folder (--image_root names the folder of the images)"
            )
        if (path := rule.apply(written)) is None and not absolute:
            raise MissingImage(f"image {written[:300]} is missing: in this file, {rule}")
        return path or written

    def _choose(self, paths: list[str], folders: Sequence[str]) -> None:
        """The nearest rule that finds half of `paths`, or else the one that finds the most."""
        paths = [path for path in paths if (path, *folders) not in self._searched]
        self._searched.update((path, *folders) for path in paths)
        best, tried = 0, set[_Rule]()
        for rule in (rule for path in paths for rule in self._candidates(path, folders) if rule not in tried):
            tried.add(rule)
            if (found := sum(self.watch(path) for path in map(rule.apply, paths) if path)) > best:
                best, self._rules[_is_absolute(paths[0])] = found, rule
            if 2 * best >= len(paths):
                return

    def _candidates(self, written: str, folders: Sequence[str]) -> Iterator[_Rule]:
        absolute = _is_absolute(written)
        if self._root:
            cuts = [match.end() for match in re.finditer("/+", written[:1000])]
            for cut in cuts if absolute else [0, *cuts]:
                yield from (_Rule(written[:cut], base) for base in _under(self._root, folders))
        if absolute:
            yield _Rule("", "")
            return
        if (key := tuple(folders)) not in self._bases:
            places = (*Path(os.path.abspath(self.file)).parents, Path.cwd())
            bases = dict.fromkeys(base for place in places for base in _under(str(place), folders))
            # A folder that is absent is watched once, and not for each path.
            self._bases[key] = [_Rule("", base) for base in bases if os.path.isdir(base) or self.watch(base)]
        yield from self._bases[key]


def _under(base: str, folders: Sequence[str]) -> list[str]:
    return [base, *(os.path.normpath(os.path.join(base, folder)) for folder in folders)]


def _is_absolute(written: str) -> bool:
    return _ABSOLUTE.match(written) is not None


def _source_of(value: Any) -> str | bytes:
    """The picture's bytes, its URL, or its path with forward slashes."""
    if isinstance(value, dict):
        value = value.get("bytes") or value.get("path") or value.get("url") or value.get("src")
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not isinstance(value, str) or not (value := value.strip()):
        raise ValueError(f"an image must be a path, a URL, base64 or bytes, and this is {value!r:.60}")
    if encoded := _BASE64.match(value):
        try:
            return base64.b64decode(value[encoded.end() :] + "==", altchars=b"-_")
        except (binascii.Error, ValueError) as error:
            raise ValueError(f"the embedded image is broken base64 ({error})") from None
    if is_url(value):
        return value
    if value.startswith("file://"):
        value = unquote(value.removeprefix("file://"))
    return os.path.expanduser(value.replace("\\", "/"))
