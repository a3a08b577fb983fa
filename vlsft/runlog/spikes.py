"""The one rule for a spike, used while training and when a log is read."""

import math
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Iterable
from itertools import pairwise
from statistics import median

WINDOW = 32
FEWEST_VALUES = 8
# A spike is this many times the recent median, and this much above it. Healthy runs reach 3 to 5 times in grad_norm.
THRESHOLDS = {"loss": (1.5, 0.1), "grad_norm": (6.0, 0.0)}
# It is also this many typical step-to-step changes above the median, so that small, noisy batches raise the bar.
NOISE_MULTIPLE = 7.0


class RecentValues:
    """The last `size` values, kept sorted too, so that their median costs nothing."""

    def __init__(self, size: int, values: Iterable[float] = ()) -> None:
        self.values: deque[float] = deque(values, maxlen=size)
        self._sorted = sorted(self.values)

    def add(self, value: float) -> None:
        if len(self._sorted) == self.values.maxlen:
            del self._sorted[bisect_left(self._sorted, self.values[0])]
        self.values.append(value)
        insort(self._sorted, value)

    @property
    def full(self) -> bool:
        return len(self.values) == self.values.maxlen

    def median(self) -> float:
        middle = len(self._sorted) // 2
        return (self._sorted[middle] + self._sorted[~middle]) / 2


class SpikeDetector:
    def __init__(self, metric: str, values: Iterable[float] = ()) -> None:
        self.recent = RecentValues(WINDOW, values)
        self._factor, self._gap = THRESHOLDS[metric]

    def observe(self, value: float) -> bool:
        """Whether the value is a spike against those before it. Non-finite values are passed over."""
        if not 0 < value < math.inf:
            return False
        spike = False
        if len(self.recent.values) >= FEWEST_VALUES:
            usual = self.recent.median()
            if value > usual * self._factor and value > usual + self._gap:
                spike = math.log(value) - math.log(usual) > NOISE_MULTIPLE * self._noise()
        self.recent.add(value)
        return spike

    def _noise(self) -> float:
        # Changes between neighbours, unlike the spread, stay small while the loss falls steeply.
        return median([abs(after - before) for before, after in pairwise(map(math.log, self.recent.values))])
