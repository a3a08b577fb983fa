"""The default protocol: a step counts only if it would have had the recorded effect."""

import math
import unicodedata

from vlsft.gui.actions import Target
from vlsft.gui.geometry import Point
from vlsft.gui.scoring.matching import Rules, smallest_box
from vlsft.gui.scoring.verdict import Protocol

# 53 px on 1080x2400, a little under half of Android's smallest touch target.
SHARE_OF_DIAGONAL = 0.02


def tolerance(target: Target) -> float:
    """In pixels, for a true point that no box holds."""
    return SHARE_OF_DIAGONAL * math.hypot(*target.screen)


def hits(point: Point, true_point: Point, target: Target) -> bool:
    box = smallest_box(target.boxes, true_point)
    return box.holds(point) if box else math.dist(point, true_point) <= tolerance(target)


def _typed(text: str) -> tuple[list[str], bool]:
    """The words, and whether a final newline submits them."""
    return unicodedata.normalize("NFC", text).casefold().split(), text.endswith("\n")


STRICT = Protocol(
    "strict",
    "The right type; the point in the smallest target box that holds the true point, or within "
    f"{SHARE_OF_DIAGONAL:.0%} of the screen's diagonal where there is none; the right direction; "
    "the same text, apart from case and spacing.",
    Rules(hits, lambda text, truth: _typed(text) == _typed(truth)),
)
