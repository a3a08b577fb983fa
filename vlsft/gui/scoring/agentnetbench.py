"""AgentNetBench's graded score, as of OpenCUA commit 1d70f20."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from rapidfuzz.distance import Levenshtein

from vlsft.gui.actions import Action, Kind, Target
from vlsft.gui.scoring.matching import ENTER, WITH_TEXT, canonical, in_any_box, share_distance, type_name
from vlsft.gui.scoring.verdict import Cause, Figures, Judged, Protocol, Verdict, means_by

FULL_SCORE_DISTANCE = 0.01 * math.sqrt(2)
DECAY = 120
FULL_SCORE_SIMILARITY = 0.8


def _calls(actions: Sequence[Action]) -> Iterator[Action]:
    """The benchmark scores pyautogui calls, where a drag or a scroll at a point is two."""
    for action in canonical(actions):
        if action.kind in (Kind.DRAG, Kind.SCROLL):
            if action.point:
                yield Action(Kind.MOVE, action.point)
            yield Action(action.kind, action.end if action.kind is Kind.DRAG else None)
        elif action == ENTER:
            yield Action(Kind.KEY, keys=("enter",))
        else:
            yield replace(action, point=None) if action.kind in WITH_TEXT else action


def _score(call: Action | None, truth: Action, target: Target) -> float:
    if call is None or type_name(call) != type_name(truth):
        return 0.0
    if truth.point:
        if call.point is None:
            return 0.0
        if in_any_box(call.point, target):
            return 1.0
        return math.exp(-DECAY * max(0.0, share_distance(call.point, truth.point, target.screen) - FULL_SCORE_DISTANCE))
    if truth.kind in WITH_TEXT:
        texts = ((action.text or "").lower().strip() for action in (call, truth))
        return min(1.0, Levenshtein.normalized_similarity(*texts) / FULL_SCORE_SIMILARITY)
    return float({key.lower() for key in call.keys} == {key.lower() for key in truth.keys})


def _judge(actions: Sequence[Action], target: Target) -> Verdict:
    calls, truths = list(_calls(actions)), list(_calls(target.actions))
    types, true_types = list(map(type_name, calls)), list(map(type_name, truths))
    if not calls or types[0] not in true_types:
        calls = []
    scores = [_score(calls[at] if at < len(calls) else None, truth, target) for at, truth in enumerate(truths)]
    total = fmean(means_by(zip(true_types, scores, strict=True)).values())
    landed = [score == 1 for score, truth in zip(scores, truths, strict=True) if truth.point]
    type_right = types[: len(true_types)] == true_types
    if total == 1:
        cause = Cause.CORRECT
    elif not type_right:
        cause = Cause.WRONG_TYPE
    else:
        cause = Cause.WRONG_TEXT if all(landed) else Cause.MISSED_TARGET
    return Verdict(cause, type_right, all(landed) if landed else None, {"score": total})


def _figures(steps: Sequence[Judged]) -> Figures:
    return {"mean_score": fmean(step.verdict.scores["score"] for step in steps)}


AGENTNETBENCH = Protocol(
    "agentnetbench",
    f"A step scores from 0 to 1, and counts as correct at 1: a point in a box or within {FULL_SCORE_DISTANCE:.4f} in "
    f"0-1 units, decaying beyond; text from an edit similarity of {FULL_SCORE_SIMILARITY}; any scroll passes.",
    _judge,
    _figures,
)
