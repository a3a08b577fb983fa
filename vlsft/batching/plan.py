"""Cutting the rows of one step into packs: bounded in size, and equal in cost over the ranks."""

import heapq
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from vlsft.batching.tree import Tree, grow_tree
from vlsft.encoding.row import Picture, Row

# A shared token is not computed again, but its keys and values are gathered for each row that reads them.
GATHERED_KEYS_A_TOKEN = 16
_MOST_TRIALS, _TRIALS_A_PAIR = 256, 8  # of trades between ranks
_CLOSE_ENOUGH = 0.005
_RUNS_A_DEAL = 4
_A_PACKS_OVERHEAD = 0.25  # summing and reducing its gradients, as a share of its arithmetic, at worst


class Costs(Protocol):
    def of_tokens(self, shared: int, length: int) -> float:
        """The cost of a row's tokens from `shared` on."""

    def of_picture(self, picture: Picture) -> float: ...


@dataclass(frozen=True)
class Round:
    """The packs that run at one time, one a rank. ZeRO needs them all to call the same modules."""

    trees: list[Tree]

    @property
    def load(self) -> int:
        return max(map(load_of, self.trees))

    @property
    def labels(self) -> int:
        return max(sum(int(row.labelled.sum()) for row in tree.rows) for tree in self.trees)

    @property
    def has_pictures(self) -> bool:
        return any(row.pictures for tree in self.trees for row in tree.rows)


@dataclass(frozen=True)
class _Cluster:
    """Neighbours in the tree that are cheaper together."""

    members: range
    cost: float


def load_of(tree: Tree) -> int:
    """The size of a pack, as --max_pack_tokens counts it."""
    return tree.computed_tokens + sum(tree.shared) // GATHERED_KEYS_A_TOKEN


def _cost_of(tree: Tree, costs: Costs) -> float:
    return sum(map(costs.of_tokens, tree.shared, map(len, tree.rows))) + sum(map(costs.of_picture, tree.pictures))


def plan_rounds(rows: Sequence[Row], ranks: int, max_pack_tokens: int, costs: Costs) -> list[Round]:
    """Every row once. A row that is longer than `max_pack_tokens` gets a pack to itself."""
    tree = grow_tree(rows)
    clusters = _clusters(tree, ranks, max_pack_tokens, costs)
    packer = _Packer(tree, max_pack_tokens, costs, wants_even=ranks > 1)
    plans = [_balanced(hands, packer) for hands in _splits(clusters, ranks)]
    overhead = _A_PACKS_OVERHEAD * plans[0][-1].cost / max(1, len(plans[0][-1].packs))
    shares = min(plans, key=lambda shares: shares[-1].cost + overhead * len(shares[-1].packs))
    by_size = [sorted(share.packs, key=load_of, reverse=True) for share in shares]
    return [Round(list(trees)) for trees in zip(*by_size, strict=True)]


def _clusters(tree: Tree, ranks: int, max_pack_tokens: int, costs: Costs) -> list[_Cluster]:
    # What all rows share, a system prompt say, is in every pack and so tips no balance.
    common = min(tree.shared[1:], default=0)
    fair_share = (
        sum(costs.of_tokens(max(shared, common), len(row)) for row, shared in zip(tree.rows, tree.shared, strict=True))
        + sum(map(costs.of_picture, tree.pictures))
    ) / ranks
    clusters: list[_Cluster] = []
    seen: set[Picture] = set()
    load = 0.0
    for place, (row, shared) in enumerate(zip(tree.rows, tree.shared, strict=True)):
        own = set(row.pictures)
        alone = costs.of_tokens(common, len(row)) + sum(map(costs.of_picture, dict.fromkeys(row.pictures)))
        added = costs.of_tokens(max(shared, common), len(row))
        added += sum(costs.of_picture(picture) for picture in dict.fromkeys(row.pictures) if picture not in seen)
        load += len(row) - shared + shared / GATHERED_KEYS_A_TOKEN
        if clusters and (own & seen or added < alone / 2) and load <= max_pack_tokens:
            last = clusters[-1]
            # A row that is nearly free beside its neighbours stays there even on the busiest rank.
            if last.cost + added / 2 <= fair_share or added < alone / 8:
                clusters[-1] = _Cluster(range(last.members.start, place + 1), last.cost + added)
                seen |= own
                continue
        clusters.append(_Cluster(range(place, place + 1), alone))
        seen, load = own, len(row)
    return clusters


def _deal(clusters: Sequence[_Cluster], count: int) -> list[list[_Cluster]]:
    """The dearest first, each to the hand that holds least."""
    hands: list[list[_Cluster]] = [[] for _ in range(count)]
    totals = [(0.0, 0, index) for index in range(count)]
    for cluster in sorted(clusters, key=lambda cluster: -cluster.cost):
        total, held, index = totals[0]
        hands[index].append(cluster)
        heapq.heapreplace(totals, (total + cluster.cost, held + 1, index))
    return hands


def _cut(clusters: Sequence[_Cluster], count: int) -> list[list[_Cluster]]:
    """Runs of neighbours in the tree. They are less even than dealt hands, but hold fewer different prompts."""
    hands: list[list[_Cluster]] = [[] for _ in range(count)]
    total, before = sum(cluster.cost for cluster in clusters) or 1.0, 0.0
    for cluster in sorted(clusters, key=lambda cluster: cluster.members.start):
        hands[min(int((before + cluster.cost / 2) / total * count), count - 1)].append(cluster)
        before += cluster.cost
    return hands


def _cut_then_deal(clusters: Sequence[_Cluster], count: int) -> list[list[_Cluster]]:
    """Between the two: each few neighbouring runs are dealt anew."""
    runs = _cut(clusters, count)
    groups = (runs[start : start + _RUNS_A_DEAL] for start in range(0, count, _RUNS_A_DEAL))
    return [hand for group in groups for hand in _deal([*itertools.chain(*group)], len(group))]


def _splits(clusters: Sequence[_Cluster], count: int) -> Iterator[list[list[_Cluster]]]:
    yield _deal(clusters, count)
    if count > 1:
        yield _cut(clusters, count)
    if count > _RUNS_A_DEAL:
        yield _cut_then_deal(clusters, count)


@dataclass(frozen=True)
class _Share:
    """One rank's."""

    clusters: list[_Cluster]
    packs: list[Tree]
    cost: float  # of the packs, each of which computes its prompts anew


@dataclass(frozen=True)
class _Packer:
    tree: Tree
    max_pack_tokens: int
    costs: Costs
    wants_even: bool  # from ZeRO-2 on, ranks wait for each other after every pack

    def in_few(self, clusters: list[_Cluster]) -> _Share:
        """The fewest packs, or one more where that keeps prompts together."""
        count = min(len(clusters), math.ceil(load_of(self._joined(clusters)) / self.max_pack_tokens))
        while (share := self.in_exactly(clusters, count)) is None:
            count = min(len(clusters), count + 1 + count // 16)
        roomier = self.in_exactly(clusters, count + 1) if 1 < count < len(clusters) else None
        return roomier if roomier and share.cost - roomier.cost > _A_PACKS_OVERHEAD * share.cost / count else share

    def in_exactly(self, clusters: list[_Cluster], count: int) -> _Share | None:
        """The better of the splits that fit."""
        best, least = None, math.inf
        for hands in _splits(clusters, count):
            packs = list(map(self._joined, hands))
            loads = [load_of(pack) for hand, pack in zip(hands, packs, strict=True) if len(hand) > 1]
            if max(loads, default=0) > self.max_pack_tokens or sum(map(bool, hands)) < min(count, len(clusters)):
                continue
            costs = [_cost_of(pack, self.costs) for pack in packs]
            if (score := sum(costs) + self.wants_even * count * max(costs, default=0)) < least:
                best, least = _Share(clusters, packs, sum(costs)), score
        return best

    def filled_up(self, share: _Share, count: int) -> _Share:
        if len(share.packs) == count:
            return share
        empty = [self._joined([])] * (count - len(share.packs))
        return self.in_exactly(share.clusters, count) or replace(share, packs=share.packs + empty)

    def _joined(self, clusters: Sequence[_Cluster]) -> Tree:
        return self.tree.subtree(sorted(place for cluster in clusters for place in cluster.members))


def _balanced(hands: list[list[_Cluster]], packer: _Packer) -> list[_Share]:
    """Equally many packs for all, the busiest rank last. Single clusters are traded away from it while that helps."""
    shares = list(map(packer.in_few, hands))
    count = max(len(share.packs) for share in shares)
    shares = sorted((packer.filled_up(share, count) for share in shares), key=lambda share: share.cost)
    trades = _trades(shares)
    for _ in range(_MOST_TRIALS):
        if (trade := next(trades, None)) is None:
            break
        other, *traded = trade
        lighter, heavier = (packer.in_exactly(clusters, count) for clusters in traded)
        if lighter and heavier and max(lighter.cost, heavier.cost) < shares[-1].cost:
            shares[-1], shares[other] = lighter, heavier
            shares.sort(key=lambda share: share.cost)
            trades = _trades(shares)
    return shares


def _trades(shares: Sequence[_Share]) -> Iterator[tuple[int, list[_Cluster], list[_Cluster]]]:
    """Another rank, and what the last and that one would then hold. The most promising come first."""
    busy = shares[-1].clusters
    for other, share in enumerate(shares):
        gap, idle = shares[-1].cost - share.cost, share.clusters
        if gap <= _CLOSE_ENOUGH * shares[-1].cost:
            return
        # The last column gives a cluster away for nothing.
        moved = np.subtract.outer([cluster.cost for cluster in busy], [*(cluster.cost for cluster in idle), 0.0])
        gaps = np.abs(gap - 2 * moved)
        for place in gaps.argsort(axis=None, kind="stable")[:_TRIALS_A_PAIR]:
            give, take = divmod(int(place), len(idle) + 1)
            if gaps[give, take] < gap:
                kept, others = busy[:give] + busy[give + 1 :], idle[:take] + idle[take + 1 :]
                yield other, kept + idle[take : take + 1], [*others, busy[give]]
