"""How a point is written as numbers, and read back."""

from dataclasses import dataclass
from typing import Literal

from vlsft.gui.geometry import Point, Size
from vlsft.gui.resize import ResizeRule

Frame = Literal["pixels", "norm1000", "norm1", "resized"]
# The flag value `model` stands for the model's own frame: `resized` for Qwen2.5-VL, else `norm1000`.
FLAG_VALUES: dict[Frame, str] = {"pixels": "pixels", "norm1000": "norm1000", "norm1": "norm1", "resized": "model"}

NORM1_DECIMALS = 4


@dataclass(frozen=True, slots=True)
class Scale:
    """One frame on one screenshot: `source` pixels are written as numbers from 0 to `extent`."""

    source: Size
    extent: Size
    decimals: int = 0

    def write(self, point: Point) -> tuple[float, float]:
        """The numbers to put in text: ints, unless the frame has decimals."""
        digits = self.decimals or None
        return (
            round(point.x / self.source.width * self.extent.width, digits),
            round(point.y / self.source.height * self.extent.height, digits),
        )

    def read(self, x: float, y: float) -> Point:
        return Point(x * self.source.width / self.extent.width, y * self.source.height / self.extent.height)


def scale_of(frame: Frame, source: Size, resize: ResizeRule | None = None) -> Scale:
    match frame:
        case "pixels":
            return Scale(source, source)
        case "norm1000":
            return Scale(source, Size(1000, 1000))
        case "norm1":
            return Scale(source, Size(1, 1), NORM1_DECIMALS)
        case "resized":
            if resize is None:
                raise ValueError("the model's own frame depends on its resize rule, so it needs --model")
            return Scale(source, resize(source))
