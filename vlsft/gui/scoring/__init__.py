"""Whether a reply does what the dataset recorded, under a named protocol."""

from collections.abc import Sequence
from dataclasses import replace

from vlsft.gui.actions import Action, Target
from vlsft.gui.frames import Scale
from vlsft.gui.geometry import Point
from vlsft.gui.scoring.agentnetbench import AGENTNETBENCH
from vlsft.gui.scoring.aitw import AITW
from vlsft.gui.scoring.android_control import ANDROID_CONTROL
from vlsft.gui.scoring.gui_odyssey import GUI_ODYSSEY
from vlsft.gui.scoring.mind2web import MIND2WEB
from vlsft.gui.scoring.screenspot import SCREENSPOT
from vlsft.gui.scoring.strict import STRICT
from vlsft.gui.scoring.verdict import Protocol, Verdict

PROTOCOLS = {
    protocol.name: protocol
    for protocol in (STRICT, SCREENSPOT, AITW, ANDROID_CONTROL, GUI_ODYSSEY, MIND2WEB, AGENTNETBENCH)
}


def judge(protocol: Protocol, actions: Sequence[Action], target: Target) -> Verdict:
    """The best verdict over the answers that the dataset accepts; of equals, the recorded answer's."""
    verdicts = [protocol.judge(actions, answer) for answer in (target, *target.alternatives)]
    return max(verdicts, key=lambda verdict: (verdict.correct, sum(verdict.scores.values()), verdict.type_right))


def undo_rounding(actions: Sequence[Action], target: Target, scale: Scale) -> tuple[Action, ...]:
    """Read the very numbers that the true point is written as, as the true point.

    Rounding can carry a tap on a box's edge out of the box, and a reply that equals its label is right.
    """
    exact = {scale.write(point): point for truth in target.actions for point in (truth.point, truth.end) if point}

    def restored(point: Point | None) -> Point | None:
        return point and exact.get(scale.write(point), point)

    return tuple(replace(action, point=restored(action.point), end=restored(action.end)) for action in actions)
