"""From a dataset's numbers to points and boxes in pixels of the screenshot."""

import contextlib
from dataclasses import dataclass
from typing import Any

from vlsft.data.templates import values
from vlsft.data.templates.schema import Boxes, DataFrame
from vlsft.gui.frames import Scale, scale_of
from vlsft.gui.geometry import Box, Point, Size, clamp

SWIPE_OVERSHOOT = 0.02  # of the screen: a finger may leave it just past the edge
MAX_ASPECT_CHANGE = 0.05
_NAMED_BOXES = (
    (("left", "top", "right", "bottom"), "xyxy"),
    (("x1", "y1", "x2", "y2"), "xyxy"),
    (("x", "y", "width", "height"), "xywh"),
    (("x", "y", "w", "h"), "xywh"),
)


def size_of(value: Any) -> Size | None:
    if values.is_absent(value):
        return None
    if isinstance(value, dict):
        value = [value.get("width", value.get("w")), value.get("height", value.get("h"))]
    size = Size(*map(round, values.numbers(value, 2)))
    if min(size) <= 0:
        raise ValueError(f"{size} is not the size of a screen")
    return size


def corners(value: Any, form: str) -> list[Box]:
    """One box or several, nested or in one flat list, still in the dataset's frame."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        value = values.structure(value)
    if values.is_absent(value):
        return []
    if isinstance(value, dict):
        for names, named_form in _NAMED_BOXES:
            if all(name in value for name in names):
                return corners([value[name] for name in names], named_form)
    elif isinstance(value, list):
        first = value[0]
        if len(value) == 2 and all(isinstance(corner, list) and len(corner) == 2 for corner in value):
            value = [*first, *value[1]]
        elif isinstance(first, list | dict) or (isinstance(first, str) and first.count(",") > 1):
            return [box for item in value for box in corners(item, form)]
        elif len(value) > 4 and len(value) % 4 == 0:
            return [box for at in range(0, len(value), 4) for box in corners(value[at : at + 4], form)]
    x, y, across, down = values.numbers(value, 4)
    if form[0] == "y":
        x, y, across, down = y, x, down, across
    return [Box(x, y, x + across, y + down) if "w" in form else Box(x, y, across, down)]


def is_proper(box: Box) -> bool:
    return box.left < box.right and box.top < box.bottom


def look_like_shares(*numbers: float) -> bool:
    """Whether numbers are plainly 0-1 shares, which as pixels would all land in the top left corner."""
    return max(numbers) <= 1.05 and any(number % 1 for number in numbers)


def overlap(box: Box, size: Size) -> Box:
    return Box(max(box.left, 0), max(box.top, 0), min(box.right, size.width), min(box.bottom, size.height))


@dataclass(frozen=True, slots=True)
class Screen:
    size: Size
    frame: DataFrame
    stated: Size | None = None  # the size that the dataset's pixels refer to, if the image was scaled since
    bounded: bool = True  # not if `size` is only assumed

    def scale(self, frame: DataFrame | None = None) -> Scale:
        frame = frame or self.frame
        if frame != "pixels" or self.stated in (None, self.size):
            return scale_of(frame, self.size)
        assert self.stated
        change = self.stated.width * self.size.height / (self.stated.height * self.size.width)
        if abs(change - 1) > MAX_ASPECT_CHANGE:
            raise ValueError(f"the screen is said to be {self.stated}, and its image has another shape, {self.size}")
        return Scale(self.size, self.stated)

    def point(self, value: Any, axes: str, *, overshoot: float = 0) -> Point | None:
        if isinstance(value, str) and value.lstrip().startswith("{"):
            value = values.structure(value)
        if isinstance(value, dict):
            value, axes = [value.get("x"), value.get("y")], "xy"
        if values.is_absent(value):
            return None
        x, y = values.numbers(value, 2)[:: 1 if axes == "xy" else -1]
        return self.checked(self.scale().read(x, y), overshoot)

    def checked(self, point: Point, overshoot: float = 0) -> Point:
        scale, (width, height) = self.scale(), self.size
        x, y = point.x / width * scale.extent.width, point.y / height * scale.extent.height
        if self.frame != "norm1" and look_like_shares(x, y):
            raise ValueError(f"the point ({x:g}, {y:g}) looks like shares of the screen, and the frame is {self.frame}")
        if not self.bounded and min(point) >= 0:
            return point
        inside = clamp(point, self.size)
        if abs(inside.x - point.x) > overshoot * width or abs(inside.y - point.y) > overshoot * height:
            raise ValueError(f"the point ({x:g}, {y:g}) is off the screen, which is {scale.extent} in {self.frame}")
        return inside

    def _placed(self, boxes: list[Box], frame: DataFrame | None) -> list[Box]:
        read = self.scale(frame).read
        placed = (Box(*read(box.left, box.top), *read(box.right, box.bottom)) for box in boxes)
        return [box for box in (overlap(box, self.size) if self.bounded else box for box in placed) if is_proper(box)]

    def targets(self, value: Any, spec: Boxes) -> tuple[Box, ...]:
        """Boxes that are labels, so a wrong one is an error. Those that overhang the screen are clamped."""
        boxes, frame = [box for box in corners(value, spec.form) if any(box)], spec.frame or self.frame
        for box in boxes:
            if box.right < box.left or box.bottom < box.top:
                raise ValueError(
                    f"{values.brief(value)} is not a box in the form {spec.form}: it ends before it starts"
                )
            if frame != "norm1" and look_like_shares(*box):
                raise ValueError(f"{values.brief(value)} looks like shares of the screen, and the frame is {frame}")
        if boxes and not (placed := self._placed(boxes, frame)):
            raise ValueError(
                f"the box {values.brief(value)} ({frame}) is empty or off the screen, which is {self.size}"
            )
        return tuple(placed) if boxes else ()

    def widgets(self, value: Any, spec: Boxes, point: Point) -> tuple[Box, ...]:
        """Boxes that annotate the whole screen, where a broken one is of no concern."""
        if not spec.at_point:
            return tuple(self._placed(corners(value, spec.form), spec.frame))
        scale = self.scale(spec.frame)
        x, y = written = Scale(scale.extent, scale.source).read(*point)
        if spec.form == "xyxy":
            # A screen has hundreds of widgets, so those that are plain numbers are sifted before they are checked.
            with contextlib.suppress(TypeError, LookupError):
                value = [box for box in value if box[0] <= x <= box[2] and box[1] <= y <= box[3]]
        holding = self._placed([box for box in corners(value, spec.form) if box.holds(written)], spec.frame)
        smallest = min(holding, key=lambda box: box.area, default=None)
        too_large = smallest and spec.max_share < 1 and smallest.area >= spec.max_share * self.size.area
        return (smallest,) if smallest and not too_large else ()
