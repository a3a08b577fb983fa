"""GUI-Odyssey's action matching score."""

from collections.abc import Sequence
from statistics import fmean

from rapidfuzz.distance import Levenshtein

from vlsft.gui.actions import Target
from vlsft.gui.geometry import Point
from vlsft.gui.scoring.matching import Rules, in_any_box, share_distance
from vlsft.gui.scoring.verdict import Figures, Judged, Protocol, means_by

CLICK_DISTANCE = 0.14
TEXT_SIMILARITY = 0.5


def _hits(point: Point, true_point: Point, target: Target) -> bool:
    return in_any_box(point, target) or share_distance(point, true_point, target.screen) <= CLICK_DISTANCE


def _same_text(text: str, truth: str) -> bool:
    # Its scorer splits "TYPE: text" at every colon, and compares only the second piece.
    text, truth = (typed.partition(":")[0].strip() for typed in (text, truth))
    return text in truth or truth in text or Levenshtein.normalized_similarity(text, truth) >= TEXT_SIMILARITY


def _figures(steps: Sequence[Judged]) -> Figures:
    categories = means_by((step.groups.get("category"), step.verdict.correct) for step in steps)
    return {"mean_of_categories": fmean(categories.values())}


GUI_ODYSSEY = Protocol(
    "gui_odyssey",
    f"The point is within {CLICK_DISTANCE} in 0-1 units, or in the box; the direction is right; cut at the first "
    f"colon, one text holds the other, so an empty one passes, or their edit similarity is {TEXT_SIMILARITY} or more.",
    Rules(_hits, _same_text),
    _figures,
)
