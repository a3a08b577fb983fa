"""95% intervals that treat an episode, and not a step, as the unit that was drawn."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable

import numpy as np

RESAMPLES = 2000
FEW_EPISODES = 30
Z_95 = 1.959964


def totals_by_episode(values: Iterable[tuple[Hashable, int]]) -> list[tuple[int, int]]:
    """Each episode's sum and number of steps."""
    totals: dict[Hashable, tuple[int, int]] = {}
    for episode, value in values:
        total, steps = totals.get(episode, (0, 0))
        totals[episode] = (total + value, steps + 1)
    return list(totals.values())


def resampled_interval(episodes: list[tuple[int, int]]) -> tuple[float, float]:
    """The percentile bootstrap of the mean over steps."""
    # Drawing how often each distinct (sum, steps) comes up is the same as drawing episodes, and far quicker.
    kinds, counts = zip(*sorted(Counter(episodes).items()), strict=True)
    drawn = np.random.default_rng(0).multinomial(len(episodes), np.array(counts) / len(episodes), RESAMPLES)
    sums, steps = (drawn @ np.array(kinds)).T
    low, high = np.quantile(sums / steps, [0.025, 0.975])
    return float(low), float(high)


def accuracy_interval(episodes: list[tuple[int, int]]) -> tuple[float, float]:
    """Resampling claims too much where episodes are few or all score alike, and Wilson's interval then widens it."""
    low, high = resampled_interval(episodes)
    if low < high and len(episodes) >= FEW_EPISODES:
        return low, high
    correct, steps = map(sum, zip(*episodes, strict=True))
    share, weight = correct / steps, Z_95**2 / len(episodes)
    centre = (share + weight / 2) / (1 + weight)
    reach = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return max(0.0, min(low, centre - reach)), min(1.0, max(high, centre + reach))


def difference_interval(episodes: list[tuple[int, int]]) -> tuple[float, float]:
    """Five episodes that all moved one way do so by chance once in 16 times, so they do not rule out zero."""
    low, high = resampled_interval(episodes)
    moved = sum(change != 0 for change, _ in episodes)
    return (min(low, 0.0), max(high, 0.0)) if moved <= 5 else (low, high)
