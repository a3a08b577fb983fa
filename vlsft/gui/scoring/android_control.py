"""The AndroidControl paper's step accuracy, as UGround rebuilt it."""

import operator

from vlsft.gui.actions import Target
from vlsft.gui.geometry import Point
from vlsft.gui.scoring.matching import Rules, share_distance, smallest_box
from vlsft.gui.scoring.verdict import Protocol

# OS-Atlas's rule, for the exports that dropped the accessibility tree.
DISTANCE_WITHOUT_BOX = 0.14


def _hits(point: Point, true_point: Point, target: Target) -> bool:
    box = smallest_box((*target.boxes, *target.elements), true_point)
    return box.holds(point) if box else share_distance(point, true_point, target.screen) <= DISTANCE_WITHOUT_BOX


ANDROID_CONTROL = Protocol(
    "android_control",
    "The point is in the smallest node that holds the true point, or within "
    f"{DISTANCE_WITHOUT_BOX} in 0-1 units where the data has none; text and direction are exact.",
    Rules(_hits, operator.eq),
)
