"""Cutting the rows of one step into packs: bounded in size, and equal in cost over the ranks."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from vlsft.batching.tree import Tree, grow_tree
from vlsft.encoding.row import Picture, Row

# A shared token is not computed again, but its keys and values are gathered for each row that reads them.
GATHERED_KEYS_A_TOKEN = 16
_MAX_SWAPS = 64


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


def plan_rounds(rows: Sequence[Row], ranks: int, max_pack_tokens: int, costs: Costs) -> list[Round]:
    """Every row once. A row that is longer than `max_pack_tokens` gets a pack to itself."""
    tree = grow_tree(rows)
    shares = _balance(_clusters(tree, ranks, max_pack_tokens, costs), ranks)
    packs = [_fewest_packs(tree, share, max_pack_tokens) for share in shares]
    count = max(map(len, packs))
    for rank, share in enumerate(shares):
        if len(packs[rank]) < count:
            packs[rank] = _fitting_packs(tree, share, count, max_pack_tokens) or packs[rank]
            packs[rank] += [tree.subtree([])] * (count - len(packs[rank]))
    by_size = [sorted(trees, key=load_of, reverse=True) for trees in packs]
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


def _balance(clusters: Sequence[_Cluster], ranks: int) -> list[list[_Cluster]]:
    """Deal, then trade single clusters away from the busiest rank while that helps."""
    hands = _deal(clusters, ranks)
    for _ in range(_MAX_SWAPS):
        hands.sort(key=_total)
        if not any(_trade(hands[-1], other) for other in hands[:-1]):
            break
    return hands


def _total(hand: Sequence[_Cluster]) -> float:
    return sum(cluster.cost for cluster in hand)


def _trade(busy: list[_Cluster], idle: list[_Cluster]) -> bool:
    gap = _total(busy) - _total(idle)
    if gap <= _total(busy) / 1000:
        return False
    # The last column gives a cluster away for nothing.
    moved = np.subtract.outer([cluster.cost for cluster in busy], [*(cluster.cost for cluster in idle), 0.0])
    gaps = np.abs(gap - 2 * moved)
    give, take = np.unravel_index(gaps.argmin(), gaps.shape)
    if gaps[give, take] >= 0.99 * gap:
        return False
    if take < len(idle):
        busy.append(idle.pop(take))
    idle.append(busy.pop(give))
    return True


def _fewest_packs(tree: Tree, share: Sequence[_Cluster], max_pack_tokens: int) -> list[Tree]:
    count = min(len(share), math.ceil(load_of(_joined(tree, share)) / max_pack_tokens))
    while (packs := _fitting_packs(tree, share, count, max_pack_tokens)) is None:
        count = min(len(share), count + 1 + count // 16)
    return packs


def _fitting_packs(tree: Tree, share: Sequence[_Cluster], count: int, max_pack_tokens: int) -> list[Tree] | None:
    packs = []
    for hand in _deal(share, count):
        packs.append(_joined(tree, hand))
        if len(hand) > 1 and load_of(packs[-1]) > max_pack_tokens:
            return None
    return packs


def _joined(tree: Tree, clusters: Sequence[_Cluster]) -> Tree:
    return tree.subtree(sorted(place for cluster in clusters for place in cluster.members))
