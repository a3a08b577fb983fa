"""The comparisons that protocols are made of."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from vlsft.gui.actions import Action, Button, Direction, Kind, Target
from vlsft.gui.geometry import Box, Point, Size
from vlsft.gui.scoring.verdict import Cause, Verdict

ENTER = Action(Kind.SYSTEM_BUTTON, button=Button.ENTER)
WITH_TEXT = {Kind.TYPE, Kind.SELECT, Kind.OPEN_APP, Kind.ANSWER}


def type_name(action: Action) -> str:
    """Each system button is a type of its own, as in the datasets that have them."""
    return action.button or action.kind


def canonical(actions: Iterable[Action]) -> list[Action]:
    """One spelling for what dialects write in several ways: Enter, and text that is submitted."""
    merged: list[Action] = []
    for action in actions:
        if action.kind is Kind.KEY and [key.lower() for key in action.keys] in (["enter"], ["return"]):
            action = ENTER
        if action == ENTER and merged and merged[-1].kind is Kind.TYPE:
            merged[-1] = replace(merged[-1], text=f"{merged[-1].text or ''}\n")
        else:
            merged.append(action)
    return merged


def as_gesture_of(action: Action, truth: Action) -> Action:
    """On a touch screen a drag and a swipe are one gesture, and most dialects have one word for both."""
    if action.point and action.end:
        if action.kind is Kind.DRAG and truth.kind is Kind.SCROLL and truth.amount is None:
            return replace(action, kind=Kind.SCROLL, direction=Direction.of_swipe(action.point, action.end))
        if action.kind is Kind.SCROLL and truth.kind is Kind.DRAG:
            return replace(action, kind=Kind.DRAG, direction=None)
    return action


def aims(action: Action) -> list[Point | None]:
    """The points that must hit something. Where a scroll starts does not count."""
    return [None, None] if action.kind is Kind.SCROLL else [action.point, action.end]


def in_shares(point: Point, screen: Size) -> Point:
    return Point(point.x / screen.width, point.y / screen.height)


def share_distance(one: Point, other: Point, screen: Size) -> float:
    """In 0-1 units on each axis, so a tolerance is an ellipse in pixels."""
    return math.dist(in_shares(one, screen), in_shares(other, screen))


def smallest_box(boxes: Iterable[Box], point: Point) -> Box | None:
    return min((box for box in boxes if box.holds(point)), key=lambda box: box.area, default=None)


def in_any_box(point: Point, target: Target) -> bool:
    return any(box.holds(point) for box in target.boxes)


def same_direction(action: Action, truth: Action, screen: Size) -> bool:
    return action.direction == truth.direction


@dataclass(frozen=True, slots=True)
class Rules:
    """A step is right if its actions, paired in order, agree in type, point, text and direction."""

    hits: Callable[[Point, Point, Target], bool]
    same_text: Callable[[str, str], bool]
    same_way: Callable[[Action, Action, Size], bool] = same_direction

    def __call__(self, actions: Sequence[Action], target: Target) -> Verdict:
        actions, truths = canonical(actions), canonical(target.actions)
        paired = [as_gesture_of(action, truth) for action, truth in zip(actions, truths, strict=False)]
        grounded = self.grounded(paired, truths, target)
        if len(actions) != len(truths) or list(map(type_name, paired)) != list(map(type_name, truths)):
            return Verdict(Cause.WRONG_TYPE, False, grounded)
        if grounded is False:
            return Verdict(Cause.MISSED_TARGET, True, grounded)
        for action, truth in zip(paired, truths, strict=True):
            if truth.kind in WITH_TEXT and not self.same_text(action.text or "", truth.text or ""):
                return Verdict(Cause.WRONG_TEXT, True, grounded)
            if [key.lower() for key in action.keys] != [key.lower() for key in truth.keys]:
                return Verdict(Cause.WRONG_TEXT, True, grounded)
            if truth.kind is Kind.SCROLL and not self.same_way(action, truth, target.screen):
                return Verdict(Cause.WRONG_DIRECTION, True, grounded)
        return Verdict(Cause.CORRECT, True, grounded)

    def grounded(self, actions: Sequence[Action], truths: Sequence[Action], target: Target) -> bool | None:
        landed = [
            point is not None and self.hits(point, true_point, target)
            for place, truth in enumerate(truths)
            for point, true_point in zip(
                aims(actions[place]) if place < len(actions) else [None, None], aims(truth), strict=True
            )
            if true_point is not None
        ]
        return all(landed) if landed else None
