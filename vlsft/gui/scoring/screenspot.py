"""ScreenSpot, v2 and Pro."""

from collections.abc import Sequence
from statistics import fmean

from vlsft.gui.actions import Action, Target
from vlsft.gui.scoring.matching import in_any_box
from vlsft.gui.scoring.verdict import Cause, Figures, Judged, Protocol, Verdict, means_by


def _judge(actions: Sequence[Action], target: Target) -> Verdict:
    point = next((action.point for action in actions if action.point), None)
    if point is None:
        return Verdict(Cause.WRONG_TYPE, False, False)
    landed = in_any_box(point, target)
    return Verdict(Cause.CORRECT if landed else Cause.MISSED_TARGET, True, landed)


def _cell(step: Judged) -> str:
    return " / ".join(step.groups[name] for name in ("platform", "ui_type") if name in step.groups) or "all"


def _figures(steps: Sequence[Judged]) -> Figures:
    cells = means_by((_cell(step), step.verdict.correct) for step in steps)
    return {
        "pooled": fmean(step.verdict.correct for step in steps),
        "mean_of_cells": fmean(cells.values()),
        "cells": {str(cell): cells[cell] for cell in sorted(cells, key=str)},
    }


SCREENSPOT = Protocol(
    "screenspot", "The reply's first point lies in the box, whatever its verb.", _judge, _figures, needs_box=True
)
