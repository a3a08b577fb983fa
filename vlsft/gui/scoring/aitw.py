"""Android in the Wild's action matching."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from vlsft.gui.actions import Action, Direction, Kind, Target
from vlsft.gui.geometry import Box, Point, Size
from vlsft.gui.scoring.matching import Rules, in_shares, share_distance
from vlsft.gui.scoring.verdict import Figures, Judged, Protocol, Verdict, means_by

TAP_DISTANCE = 0.14
SWIPE_DISTANCE = 0.04
BOX_GROWTH = 1.4


def _enlarged(box: Box, screen: Size) -> Box:
    """A box at the top or left edge shifts inward and keeps its size."""
    width, height = box.right - box.left, box.bottom - box.top
    left, top = max(0, box.left - BOX_GROWTH * width / 2), max(0, box.top - BOX_GROWTH * height / 2)
    width, height = min(screen.width, width * (1 + BOX_GROWTH)), min(screen.height, height * (1 + BOX_GROWTH))
    return Box(left, top, left + width, top + height)


def _hits(point: Point, true_point: Point, target: Target) -> bool:
    boxes = (_enlarged(box, target.screen) for box in (*target.elements, *target.boxes))
    near = share_distance(point, true_point, target.screen) <= TAP_DISTANCE
    return near or any(box.holds(point) and box.holds(true_point) for box in boxes)


def _is_vertical(swipe: Action, screen: Size) -> bool:
    direction = swipe.direction
    if swipe.point and swipe.end:
        direction = Direction.of_swipe(in_shares(swipe.point, screen), in_shares(swipe.end, screen))
    return direction in (Direction.UP, Direction.DOWN)


def _as_recorded(action: Action, screen: Size) -> Action:
    """The dataset has one action for touch and lift, and tells a tap from a swipe by its length."""
    if action.point and action.end and share_distance(action.point, action.end, screen) <= SWIPE_DISTANCE:
        return Action(Kind.CLICK, action.point)
    return action


_RULES = Rules(
    _hits,
    same_text=lambda text, truth: True,
    same_way=lambda action, truth, screen: _is_vertical(action, screen) == _is_vertical(truth, screen),
)


def _judge(actions: Sequence[Action], target: Target) -> Verdict:
    truths = tuple(_as_recorded(action, target.screen) for action in target.actions)
    return _RULES([_as_recorded(action, target.screen) for action in actions], replace(target, actions=truths))


def _figures(steps: Sequence[Judged]) -> Figures:
    subsets = means_by((step.groups.get("subset"), step.verdict.correct) for step in steps)
    return {"mean_of_subsets": fmean(subsets.values())}


AITW = Protocol(
    "aitw",
    f"Taps are at most {TAP_DISTANCE} apart in 0-1 units, or in one box enlarged to {1 + BOX_GROWTH:g} times; "
    "swipes share their axis, so up equals down; typed text is not compared.",
    _judge,
    _figures,
)
