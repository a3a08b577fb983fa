"""The size at which a model sees a screenshot."""

import math
from dataclasses import dataclass
from typing import Protocol

from vlsft.gui.geometry import Size

MAX_ASPECT_RATIO = 200


class ResizeRule(Protocol):
    def __call__(self, source: Size) -> Size:
        """Raises ValueError, with the cause, for a size that the model cannot take."""


@dataclass(frozen=True, slots=True)
class AreaLimits:
    """Qwen's rule: sides are multiples of `factor`, and the area is within the limits."""

    factor: int
    min_pixels: int
    max_pixels: int

    def __call__(self, source: Size) -> Size:
        if max(source) > MAX_ASPECT_RATIO * min(source):
            raise ValueError(f"it is {source}, and one side may be at most {MAX_ASPECT_RATIO} times the other")
        factor = self.factor
        rounded = Size(*(round(side / factor) * factor for side in source))
        # The order of operations is the processor's: common screens sit on a floating-point edge.
        if rounded.area > self.max_pixels:
            shrink = math.sqrt(source.area / self.max_pixels)
            return Size(*(max(factor, math.floor(side / shrink / factor) * factor) for side in source))
        if rounded.area < self.min_pixels:
            grow = math.sqrt(self.min_pixels / source.area)
            return Size(*(math.ceil(side * grow / factor) * factor for side in source))
        return rounded
