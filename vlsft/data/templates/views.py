"""Cutting a whole-page screenshot down to what a browser would show."""

import math
import random
from dataclasses import replace

from vlsft.data.sample import Screenshot
from vlsft.data.templates.screen import is_proper, overlap
from vlsft.gui.actions import Target
from vlsft.gui.geometry import Box, Point, Size


def crop_to_view(screenshot: Screenshot, target: Target, view: Size, seed: str) -> tuple[Screenshot, Target]:
    """The view holds the target, at a place that depends on `seed` alone, so that it gives nothing away."""
    page = screenshot.size
    size = Size(min(view.width, page.width), min(view.height, page.height))
    if size == page:
        return screenshot, target
    points = [point for action in target.actions for point in (action.point, action.end) if point]
    left = top = 0
    if points:
        box = next((box for box in target.boxes if box.holds(points[0])), Box(*points[0], *points[0]))
        chance = random.Random(seed)
        left = _start([point.x for point in points], (box.left, box.right), size.width, page.width, chance)
        top = _start([point.y for point in points], (box.top, box.bottom), size.height, page.height, chance)
    crop = (left, top, left + size.width, top + size.height)
    return replace(screenshot, size=size, crop=crop), _seen(target, Point(left, top), size)


def _start(points: list[float], box: tuple[float, float], view: int, page: int, chance: random.Random) -> int:
    for shown in ([*points, *box], points):
        first, last = max(0, math.ceil(max(shown)) - view), min(page - view, math.floor(min(shown)))
        if first <= last:
            return first + int(chance.random() * (last - first + 1))  # unlike randint, the same in every Python
    raise ValueError("the step's points are too far apart for one view")


def _seen(target: Target, corner: Point, size: Size) -> Target:
    def moved(x: float, y: float) -> Point:
        return Point(x - corner.x, y - corner.y)

    def visible(boxes: tuple[Box, ...]) -> tuple[Box, ...]:
        return tuple(filter(is_proper, (overlap(Box(*moved(*box[:2]), *moved(*box[2:])), size) for box in boxes)))

    actions = tuple(
        replace(action, point=action.point and moved(*action.point), end=action.end and moved(*action.end))
        for action in target.actions
    )
    return replace(
        target,
        actions=actions,
        screen=size,
        boxes=visible(target.boxes),
        elements=visible(target.elements),
        alternatives=tuple(_seen(other, corner, size) for other in target.alternatives),
    )
