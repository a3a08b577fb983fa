"""Whether missed taps are right taps in another frame."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import NamedTuple

from vlsft.gui.actions import Target
from vlsft.gui.frames import FLAG_VALUES, Frame, Scale, scale_of
from vlsft.gui.geometry import Point
from vlsft.gui.resize import ResizeRule
from vlsft.gui.scoring.strict import hits

MIN_RESCUED = 3
MAX_TAPS = 1000


class Tap(NamedTuple):
    point: Point
    true_point: Point
    target: Target
    scale: Scale  # that `point` was read with

    @property
    def numbers(self) -> tuple[float, float]:
        """As the reply wrote them."""
        source, extent = self.scale.source, self.scale.extent
        return self.point.x / source.width * extent.width, self.point.y / source.height * extent.height


@dataclass(frozen=True, slots=True)
class FrameFit:
    frame: str | None  # the value for --reply_coordinates, or None for a scale that no frame names
    swapped_axes: bool
    taps: int
    hits_as_read: int
    hits_if_fitted: int
    message: str


class _Reading(NamedTuple):
    frame: str | None
    advice: str
    read: Callable[[Tap, float, float], Point]


def fit_frame(taps: Sequence[Tap], frame: Frame, resize: ResizeRule | None) -> FrameFit | None:
    """The other reading that lands most taps, if it gains at least half of the misses."""
    taps = taps[:: len(taps) // MAX_TAPS + 1]
    as_read = sum(hits(tap.point, tap.true_point, tap.target) for tap in taps)
    needed = as_read + max(MIN_RESCUED, (len(taps) - as_read) / 2)
    if needed > len(taps):
        return None
    fits = []
    for swapped in (False, True):
        numbers = [(y, x) if swapped else (x, y) for x, y in (tap.numbers for tap in taps)]
        for reading in _readings(taps, numbers, resize):
            points = (reading.read(tap, *pair) for tap, pair in zip(taps, numbers, strict=True))
            landed = sum(hits(point, tap.true_point, tap.target) for point, tap in zip(points, taps, strict=True))
            if landed >= needed:
                faults = ["swapped axes (y before x)"] * swapped + ["a scale error"] * (
                    reading.frame != FLAG_VALUES[frame]
                )
                message = (
                    f"The misses fit {' and '.join(faults)}: {as_read} of {len(taps)} points hit as read, "
                    f"and {landed} would {'as (y, x) ' * swapped}{reading.advice}."
                )
                fits.append(FrameFit(reading.frame, swapped, len(taps), as_read, landed, message))
    # A fitted scale always does about as well as the frame that it imitates, so it must win clearly.
    return max(fits, key=lambda fit: fit.hits_if_fitted * (1.0 if fit.frame else 0.9), default=None)


def _readings(
    taps: Sequence[Tap], numbers: Sequence[tuple[float, float]], resize: ResizeRule | None
) -> Iterator[_Reading]:
    for frame, flag in FLAG_VALUES.items():
        if resize or frame != "resized":
            yield _Reading(flag, f"in the frame --reply_coordinates {flag}", partial(_read_in, frame, resize))
    # The size of the picture that each reply would have had in mind.
    pictures = [
        (x / tap.true_point.x * tap.target.screen.width, y / tap.true_point.y * tap.target.screen.height, tap)
        for (x, y), tap in zip(numbers, taps, strict=True)
        if min(x, y, *tap.true_point) > 0
    ]
    # With few points, two free factors could fit anything.
    if len({tap.true_point for _, _, tap in pictures}) < 2 * MIN_RESCUED:
        return
    area = median(width * height for width, height, _ in pictures)
    across = median(width / tap.target.screen.width for width, _, tap in pictures)
    down = median(height / tap.target.screen.height for _, height, tap in pictures)
    if min(area, across, down) > 0:
        yield _Reading(
            None,
            f"as pixels of a screenshot resized to about {area:,.0f} pixels (--reply_coordinates model, with that "
            "--max_pixels)",
            lambda tap, x, y: Point(*(number * (tap.target.screen.area / area) ** 0.5 for number in (x, y))),
        )
        yield _Reading(
            None,
            f"as pixels of a screenshot scaled by {across:.3g} across and {down:.3g} down",
            lambda tap, x, y: Point(x / across, y / down),
        )


def _read_in(frame: Frame, resize: ResizeRule | None, tap: Tap, x: float, y: float) -> Point:
    return scale_of(frame, tap.target.screen, resize).read(x, y)
