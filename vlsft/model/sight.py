"""From a pack's pictures to their features, each picture meeting the tower once."""

from collections.abc import Container, Iterator, Sequence

import torch
from torch import Tensor

from vlsft.batching.pack import Pack
from vlsft.encoding.row import Picture
from vlsft.model.attention import Kernel
from vlsft.model.families.base import Family
from vlsft.model.work import trains

# Where calls need not match across ranks, a CPU takes pictures one at a time, so that their activations stay in
# its cache, and a picture's features do not depend on its neighbours to the last bit.
PATCHES_A_CALL = {"cpu": 0, "cuda": 2**16}


class FeatureCache:
    """A frozen tower's output for pictures that will come again, in host memory.

    It lives for one run, whose tower never changes, and a picture names its content and its size. Nothing is evicted:
    an epoch visits pictures in a random order, so no picture is likelier than another to come back soon.
    """

    def __init__(self, budget_bytes: int = 0, recurring: Container[object] = ()):
        self.features: dict[Picture, Tensor] = {}
        self._free_bytes = budget_bytes
        self._recurring = recurring

    def offer(self, picture: Picture, features: Tensor) -> None:
        if picture.screenshot in self._recurring and features.nbytes <= self._free_bytes:
            self._free_bytes -= features.nbytes
            copy = torch.empty(features.shape, dtype=features.dtype, pin_memory=features.is_cuda)
            self.features[picture] = copy.copy_(features, non_blocking=True)


class Sight:
    def __init__(self, family: Family, kernel: Kernel):
        self.family = family
        self.kernel = kernel
        self.cache = FeatureCache()
        self.seen: list[Picture] = []  # by the tower itself, in the last pass
        self.trains = trains(*map(family.model.get_submodule, (family.tower, *family.aligner)))
        self.in_step = self.trains  # ZeRO needs exactly one call a pack on every rank; also set for sharded weights

    def read_pixels(self, picture: Picture) -> Tensor | None:
        if picture in self.cache.features:
            return None
        pixels = self.family.read_pixels(picture)
        return pixels.pin_memory() if self.family.model.device.type == "cuda" else pixels

    def __call__(self, pack: Pack, device: torch.device, others_see: bool, recomputed: bool) -> Tensor | None:
        """[N, levels, width] for the pack's pictures in order."""
        self.seen = [picture for picture in pack.pictures if picture not in self.cache.features]
        if self.in_step and others_see:
            pixels = [pack.pixels[picture] for picture in pack.pictures] or [self.family.blank_pixels()]
            return self._see(pixels, device, recomputed and self.trains)
        fresh: dict[Picture, Tensor] = {}
        for pictures in self._calls(PATCHES_A_CALL[device.type]):
            features = self._see([pack.pixels[picture] for picture in pictures], device, False)
            fresh.update(zip(pictures, features.split([picture.tokens for picture in pictures]), strict=True))
        for picture, features in fresh.items():
            self.cache.offer(picture, features)
        found = [
            fresh[p] if p in fresh else self.cache.features[p].to(device, non_blocking=True) for p in pack.pictures
        ]
        return torch.cat(found) if found else None

    def _see(self, pixels: Sequence[Tensor], device: torch.device, recomputed: bool) -> Tensor:
        return self.family.see([image.to(device, non_blocking=True) for image in pixels], self.kernel, recomputed)

    def _calls(self, most_patches: int) -> Iterator[list[Picture]]:
        call: list[Picture] = []
        patches = 0
        for picture in self.seen:
            own = self.family.tower_work(picture).patches
            if call and patches + own > most_patches:
                yield call
                call, patches = [], 0
            call.append(picture)
            patches += own
        if call:
            yield call
