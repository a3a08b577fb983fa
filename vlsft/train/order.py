"""Which samples make up each optimizer step: a pure function of the data, the options and the step."""

import bisect
import functools
import itertools
import math
from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from vlsft.data.sample import Sample
from vlsft.errors import UserError
from vlsft.options.sft_parts import BatchOptions

Indices = NDArray[np.int64]
_LOOKAHEAD = 32  # how many groups are tried for the room that is left in a step


class Order:
    """The batch flags count *items*: samples or, with --packing, bins of them. Steps are counted from 1."""

    def __init__(
        self,
        samples: Sequence[Sample],
        lengths: Indices,
        options: BatchOptions,
        *,
        items_a_step: int,
        seed: int,
        packing_length: int | None = None,
    ):
        self._options, self._size, self._seed, self._lengths = options, items_a_step, seed, lengths
        self._shuffled = options.train_dataloader_shuffle
        datasets: dict[str, list[int]] = {}
        for index, sample in enumerate(samples):
            datasets.setdefault(sample.dataset if options.interleave_prob else "", []).append(index)
        random = np.random.default_rng([seed, 0])
        self._bins: list[list[int]] = []
        self._sources: list[list[list[int]]] = []  # for each dataset, the groups of items that stay together
        for members in datasets.values():
            groups = _groups(members, samples, options.group_size)
            if options.dataset_shuffle:
                groups = [groups[at] for at in random.permutation(len(groups))]
            if packing_length:
                bins = _fill_bins(groups, lengths, packing_length)
                groups = [[len(self._bins) + at] for at in range(len(bins))]
                self._bins += bins
            self._sources.append(groups)
        self._quotas = self._items_an_epoch()
        total = sum(self._quotas)
        self._items = total - total % items_a_step if options.dataloader_drop_last else total
        if not self._items:
            raise UserError(
                f"--dataloader_drop_last leaves nothing: a step needs {items_a_step}, and there are {total}"
            )
        self.steps_an_epoch = math.ceil(self._items / items_a_step)
        self._epoch_items = functools.lru_cache(2)(self._arrange)

    def samples(self, step: int) -> list[int]:
        epoch, within = divmod(step - 1, self.steps_an_epoch)
        items = self._epoch_items(epoch)[within * self._size : (within + 1) * self._size]
        return [index for item in items for index in self._bins[item]] if self._bins else items

    def epoch(self, step: int) -> float:
        epochs, within = divmod(step, self.steps_an_epoch)
        return epochs + within * self._size / self._items

    def steps_for(self, tokens: int) -> int:
        """The first step by whose end so many tokens have been seen."""
        seen = itertools.accumulate(int(self._lengths[self.samples(step)].sum()) for step in itertools.count(1))
        return next(step for step, total in enumerate(seen, 1) if total >= tokens)

    def _items_an_epoch(self) -> list[int]:
        sizes = np.array([sum(map(len, groups)) for groups in self._sources])
        if not (weights := self._options.interleave_prob):
            return sizes.tolist()
        if len(weights) != len(sizes):
            raise UserError(f"--interleave_prob has {len(weights)} weights, but {len(sizes)} datasets have samples")
        spans = sizes / weights
        span = spans.min() if self._options.stopping_strategy == "first_exhausted" else spans.max()
        return [max(1, round(span * weight)) for weight in weights]

    def _arrange(self, epoch: int) -> list[int]:
        placed: list[tuple[float, list[int]]] = []
        for source, quota in enumerate(self._quotas):
            groups = list(self._draw(source, epoch * quota, quota))
            # Even spacing gives every step its share of each dataset.
            placed += [((at + 0.5) / len(groups), group) for at, group in enumerate(groups)]
        if len(self._quotas) > 1:
            placed.sort(key=lambda entry: entry[0])
        return list(_fill_steps(deque(group for _, group in placed), self._size))

    def _draw(self, source: int, start: int, count: int) -> Iterator[list[int]]:
        """A stretch of one dataset's endless stream, which is shuffled anew each time round."""
        groups = self._sources[source]
        first_lap, skip = divmod(start, sum(map(len, groups)))
        for lap in itertools.count(first_lap):
            random = np.random.default_rng([self._seed, 1 + source, lap])
            for at in random.permutation(len(groups)).tolist() if self._shuffled else range(len(groups)):
                taken = groups[at][skip : skip + count]
                skip, count = max(0, skip - len(groups[at])), count - len(taken)
                if taken:
                    yield taken
                if not count:
                    return


def _groups(members: list[int], samples: Sequence[Sample], size: int) -> list[list[int]]:
    if size == 1:
        return [[index] for index in members]
    episodes: dict[str, list[int]] = {}
    for index in members:
        episodes.setdefault(samples[index].group, []).append(index)
    return [episode[at : at + size] for episode in episodes.values() for at in range(0, len(episode), size)]


def _fill_steps(groups: deque[list[int]], size: int) -> Iterator[int]:
    """Every step is full, so a group is split where none of the next few fits the room that is left."""
    room = size
    while groups:
        fitting = (at for at, group in enumerate(itertools.islice(groups, _LOOKAHEAD)) if len(group) <= room)
        at = next(fitting, 0)
        group = groups[at]
        del groups[at]
        if len(group) > room:
            groups.appendleft(group[room:])
        yield from group[:room]
        room = max(0, room - len(group)) or size


def _fill_bins(groups: list[list[int]], lengths: Indices, capacity: int) -> list[list[int]]:
    """Best fit among the latest bins. A group stays whole if one bin can hold it."""
    bins: list[list[int]] = []
    rooms: list[tuple[int, int]] = []  # of the open bins, ascending
    for group in groups:
        for piece in [group] if lengths[group].sum() <= capacity else [[index] for index in group]:
            tokens = int(lengths[piece].sum())
            at = bisect.bisect_left(rooms, (tokens, 0))
            room, number = rooms.pop(at) if at < len(rooms) else (capacity, len(bins))
            if number == len(bins):
                bins.append([])
            bins[number] += piece
            bisect.insort(rooms, (room - tokens, number))
            del rooms[:-_LOOKAHEAD]
    return bins
