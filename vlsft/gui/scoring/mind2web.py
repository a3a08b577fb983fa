"""Multimodal-Mind2Web, as UGround scores it."""

import string
from collections.abc import Sequence
from statistics import fmean

from vlsft.gui.actions import Action, Kind, Target
from vlsft.gui.scoring.matching import in_any_box
from vlsft.gui.scoring.verdict import Cause, Figures, Judged, Protocol, Verdict, means_by


def _operation(actions: Sequence[Action]) -> Action:
    """Dialects whose `type` takes no point click the field first."""
    return next((action for action in actions if action.kind in (Kind.TYPE, Kind.SELECT)), actions[0])


def _words(operation: Action) -> set[str]:
    words = f"{operation.kind} {operation.text or ''}".lower().split()
    return {word for word in words if word not in string.punctuation}


def _judge(actions: Sequence[Action], target: Target) -> Verdict:
    if not actions:
        return Verdict(Cause.WRONG_TYPE, False, False, {"operation_f1": 0.0})
    operation, truth = _operation(actions), _operation(target.actions)
    words, true_words = _words(operation), _words(truth)
    point = operation.point or actions[0].point
    landed = point is not None and in_any_box(point, target)
    if words == true_words:
        cause = Cause.CORRECT if landed else Cause.MISSED_TARGET
    else:
        cause = Cause.WRONG_TEXT if operation.kind is truth.kind else Cause.WRONG_TYPE
    f1 = 2 * len(words & true_words) / (len(words) + len(true_words))
    return Verdict(cause, operation.kind is truth.kind, landed, {"operation_f1": f1})


def _figures(steps: Sequence[Judged]) -> Figures:
    measures = {
        "element_accuracy": [float(bool(step.verdict.grounded)) for step in steps],
        "operation_f1": [step.verdict.scores["operation_f1"] for step in steps],
        "step_success": [float(step.verdict.correct) for step in steps],
    }
    figures: Figures = {}
    for name, values in measures.items():
        figures[name] = fmean(values)
        figures[f"macro_{name}"] = fmean(means_by(zip((step.episode for step in steps), values, strict=True)).values())
    return figures


MIND2WEB = Protocol(
    "mind2web",
    "The point lies in a positive box, and operation and value have the same set of lower-cased words.",
    _judge,
    _figures,
    needs_box=True,
)
