"""Answers whose numbers may or may not be points. Rescaled or left alone, a wrong guess would spoil the label."""

import re
from collections import Counter
from collections.abc import Sequence

from vlsft.data.sample import Origin, Problem
from vlsft.gui.dialects import detect_dialect
from vlsft.gui.geometry import Size
from vlsft.gui.point_hints import possible_points

SMALL = 20  # whole numbers up to this are far more often counts and options than a tap in the very corner

_Pair = tuple[float, float]
_ONLY_NUMBERS = re.compile(r"\s*+(?:<answer>)?(?P<numbers>[-\d\s.,()\[\]]++)(?:</answer>)?\s*+")


def is_action(answer: str) -> bool:
    """Whether more than its numbers makes an answer one."""
    return not _ONLY_NUMBERS.fullmatch(answer) and detect_dialect(answer) is not None


def unplaced_points(answer: str, has_points: bool, screen: Size) -> list[_Pair]:
    """Pairs that would fit the screen in some frame, and are not rewritten. Beside an action, prose is only prose."""
    pairs = possible_points(answer, in_prose=not has_points)
    if pairs and not has_points and is_action(answer):
        pairs = possible_points(answer, in_prose=False)
    return [pair for pair in pairs if _fits(pair, screen) and not _is_small([pair])]


def _fits(pair: _Pair, screen: Size) -> bool:
    """A latitude has more decimals than a pixel."""
    if all(0 <= number <= 1 for number in pair):
        return True
    return all(0 <= at <= max(side, 1000) and round(at, 2) == at for at, side in zip(pair, screen, strict=True))


def _is_small(pairs: Sequence[_Pair]) -> bool:
    return all(number <= SMALL and number % 1 == 0 for pair in pairs for number in pair)


class BareNumbers:
    """`3, 4` may be a tap or the answer to a question. It is a tap where most answers are points of its form."""

    def __init__(self) -> None:
        self._forms: Counter[str] = Counter()
        self._doubtful: dict[Origin, tuple[str, str]] = {}

    def add(self, answer: str, points: Sequence[_Pair], origin: Origin) -> None:
        form = "other"
        if points and (lone := _ONLY_NUMBERS.fullmatch(answer)):
            form = "bracketed" if lone["numbers"].lstrip().startswith(("(", "[")) else "bare"
        elif points and not is_action(answer):
            form = "prose"
        small = form != "other" and _is_small(points)
        self._forms["other" if small else form] += 1
        if small or form == "bare":
            self._doubtful[origin] = (form, answer[-60:])

    def problems(self) -> list[Problem]:
        return [
            Problem(
                origin.file,
                origin.record,
                f"the numbers in its answer {answer!r} may or may not be a point: write a point as <point>x y</point>, "
                "and other numbers with a word between them",
            )
            for origin, (form, answer) in self._doubtful.items()
            if 2 * self._forms[form] <= self._forms.total()
        ]
