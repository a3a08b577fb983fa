"""ms-swift's grounding column, which fills `<ref-object>` and `<bbox>` in the text."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from vlsft.data.chat.cells import as_list, as_object, as_text
from vlsft.data.sample import Screenshot
from vlsft.gui.frames import Scale, scale_of
from vlsft.gui.geometry import Point, Size, clamp

_TAG = re.compile("<ref-object>|<bbox>")


class Mark(NamedTuple):
    """A point, or the two corners of a box, in source pixels."""

    points: tuple[Point, ...]
    screen: Size


def numbers_of(value: Any, what: str) -> list[float]:
    try:
        numbers = [float(number) for number in as_list(value, what)]
    except (TypeError, ValueError, OverflowError):
        numbers = [math.nan]
    if not all(map(math.isfinite, numbers)):
        raise ValueError(f"{what} must be a list of numbers, and is {value!r:.60}")
    return numbers


class Objects:
    def __init__(
        self, value: Any, screenshots: list[Screenshot], scale_for: Callable[[Size], Scale], bbox_format: str
    ) -> None:
        self._scale_for, self._plain = scale_for, bbox_format == "new"
        objects = as_object(value, "`objects`")
        self._refs = [as_text(ref, "`objects.ref`") for ref in as_list(objects.get("ref"), "`objects.ref`")]
        boxes = as_list(objects.get("bbox"), "`objects.bbox`")
        kind = objects.get("bbox_type") or "real"
        if kind not in ("real", "norm1"):
            raise ValueError(f"`objects.bbox_type` is {kind!r:.20}, and must be real or norm1")
        image_ids = [*numbers_of(objects.get("image_id"), "`objects.image_id`"), *[0] * len(boxes)]
        self.marks = []
        for box, image_id in zip(boxes, image_ids, strict=False):
            if image_id not in range(len(screenshots)):
                raise ValueError(f"a box of `objects` is on image {image_id:g}, and the row has {len(screenshots)}")
            screen = screenshots[int(image_id)].size
            self.marks.append(_mark(box, scale_of("norm1" if kind == "norm1" else "pixels", screen)))
        self._refs_used = self._marks_used = 0

    def fill(self, text: str) -> str:
        """Call it on the row's texts in reading order."""
        return _TAG.sub(lambda tag: self._next_box() if tag[0] == "<bbox>" else self._next_ref(), text)

    def _next_ref(self) -> str:
        self._refs_used += 1
        if self._refs_used > len(self._refs):
            return ""
        ref = self._refs[self._refs_used - 1]
        return ref if self._plain else f"<|object_ref_start|>{ref}<|object_ref_end|>"

    def _next_box(self) -> str:
        self._marks_used += 1
        if self._marks_used > len(self.marks):
            return ""
        points, screen = self.marks[self._marks_used - 1]
        pairs = [self._scale_for(screen).write(point) for point in points]
        if self._plain:
            return str([number for pair in pairs for number in pair])
        return f"<|box_start|>{','.join(f'({x},{y})' for x, y in pairs)}<|box_end|>"

    def check_filled(self) -> None:
        if self._marks_used != len(self.marks):
            raise ValueError(f"it has {self._marks_used} <bbox> placeholder(s) but {len(self.marks)} in `objects.bbox`")
        if self._refs_used > len(self._refs):
            raise ValueError(
                f"it has {self._refs_used} <ref-object> placeholder(s) but {len(self._refs)} in `objects.ref`"
            )


def _mark(box: Any, scale: Scale) -> Mark:
    numbers = numbers_of(box, "a box of `objects`")
    if len(numbers) not in (2, 4):
        raise ValueError(f"a box of `objects` has {len(numbers)} numbers, and must have 2 or 4")
    points = [scale.read(x, y) for x, y in zip(sorted(numbers[::2]), sorted(numbers[1::2]), strict=True)]
    clamped = tuple(clamp(point, scale.source) for point in points)
    if list(clamped) != points and (clamped[0].x == clamped[-1].x or clamped[0].y == clamped[-1].y):
        raise ValueError(f"{box} in `objects` is off the {scale.source} screen")
    return Mark(clamped, scale.source)
