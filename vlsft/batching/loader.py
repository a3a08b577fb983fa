"""Decoding screenshots ahead of the pass that needs them, in threads: Pillow releases the interpreter's lock."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Generic, TypeVar

from vlsft.batching.pack import Pack
from vlsft.encoding.row import Picture
from vlsft.errors import RunError

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")

PACKS_AHEAD = 3  # with --max_pack_tokens, this bounds the pixels that are held


class Loader(Generic[T]):
    """Yields each `(pack, note)` of `packs` with the pack's pixels filled in."""

    def __init__(
        self, packs: Iterable[tuple[Pack, T]], read_pixels: Callable[[Picture], "Tensor | None"], threads: int
    ):
        self.waited_s = 0.0
        self._packs = iter(packs)
        self._read_pixels = read_pixels
        self._planner = ThreadPoolExecutor(1, "vlsft-plan")
        self._decoders = ThreadPoolExecutor(threads, "vlsft-decode")
        self._ahead = deque(self._planner.submit(self._start_next) for _ in range(PACKS_AHEAD))

    def __enter__(self) -> "Loader[T]":
        return self

    def __exit__(self, *_: object) -> None:
        self._planner.shutdown(cancel_futures=True)
        self._decoders.shutdown(cancel_futures=True)

    def __iter__(self) -> Iterator[tuple[Pack, T]]:
        return self

    def __next__(self) -> tuple[Pack, T]:
        started = time.perf_counter()
        self._ahead.append(self._planner.submit(self._start_next))
        item = self._ahead.popleft().result()
        if item is None:
            raise StopIteration
        pack, note, decoded = item
        for picture, future in zip(pack.pictures, decoded, strict=True):
            try:
                pixels = future.result()
            except (MemoryError, OSError, RuntimeError, ValueError) as error:
                cause = str(error) or type(error).__name__
                raise RunError(f"cannot prepare the image {picture.screenshot.path}: {cause}") from error
            if pixels is not None:
                pack.pixels[picture] = pixels
        self.waited_s += time.perf_counter() - started
        return pack, note

    def _start_next(self) -> tuple[Pack, T, list["Future[Tensor | None]"]] | None:
        for pack, note in self._packs:
            return pack, note, [self._decoders.submit(self._read_pixels, picture) for picture in pack.pictures]
        return None
