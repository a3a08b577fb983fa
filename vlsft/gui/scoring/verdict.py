"""What a protocol says of one reply, and what a protocol is."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from statistics import fmean
from typing import NamedTuple

from vlsft.gui.actions import Action, Target


class Cause(StrEnum):
    """Why a step is wrong, if it is."""

    CORRECT = "correct"
    MISSING = "missing"
    UNPARSABLE = "unparsable"
    CUT_OFF = "cut_off"
    WRONG_TYPE = "wrong_type"
    MISSED_TARGET = "missed_target"
    WRONG_TEXT = "wrong_text"
    WRONG_DIRECTION = "wrong_direction"


@dataclass(frozen=True, slots=True)
class Verdict:
    cause: Cause
    type_right: bool
    grounded: bool | None = None  # None where the true action aims at no point
    scores: Mapping[str, float] = field(default_factory=dict)  # a protocol's graded measures, from 0 to 1

    @property
    def correct(self) -> bool:
        return self.cause is Cause.CORRECT


class Judged(NamedTuple):
    episode: Hashable
    groups: Mapping[str, str]
    verdict: Verdict


Figures = dict[str, float | dict[str, float]]


@dataclass(frozen=True, slots=True)
class Protocol:
    name: str
    rule: str
    judge: Callable[[Sequence[Action], Target], Verdict]  # a reply that could not be read has no actions
    figures: Callable[[Sequence[Judged]], Figures] = lambda steps: {}  # those that its papers print
    needs_box: bool = False  # it has no rule for a target without one


def means_by(pairs: Iterable[tuple[Hashable, float]]) -> dict[Hashable, float]:
    values = defaultdict(list)
    for key, value in pairs:
        values[key].append(value)
    return {key: fmean(group) for key, group in values.items()}
