"""A tree of rows as the flat arrays that one forward pass reads.

T counts a pack's computed tokens, N its image tokens, and L the places whose next token is wanted.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from vlsft.batching.tree import Tree
from vlsft.encoding.row import Picture, Row

if TYPE_CHECKING:
    from torch import Tensor

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Branches:
    """Who attends to whom: each branch's queries are the last of its keys, and see them causally."""

    query_counts: list[int]
    keys: list[Indices]  # places among the keys, for each branch


@dataclass
class Pack:
    tree: Tree
    ids: Indices  # [T]
    positions: Indices  # [axes, T]
    places: list[Indices]  # for each row, where its tokens are computed
    branches: Branches
    pictures: list[Picture]
    image_places: Indices  # [N]
    image_features: Indices  # [N], rows of the features of `pictures`, joined in order
    wanted: Indices  # [L], places
    targets: Indices  # [L], the labelled tokens, which come before any other wanted place
    target_rows: Indices  # [L], which row of the tree each belongs to
    pixels: dict[Picture, "Tensor"] = field(default_factory=dict)  # uint8; filled in by the loader

    def last_layer(self) -> tuple[Indices, Branches, Indices]:
        """The places whose queries the last layer needs, their branches, and `wanted` among those places."""
        wanted = np.unique(self.wanted)
        queries, counts, keys = [], [], []
        end = 0
        for count, branch in zip(self.branches.query_counts, self.branches.keys, strict=True):
            end += count
            low, high = np.searchsorted(wanted, [end - count, end])
            if low < high:
                queries.append(np.arange(wanted[low], wanted[high - 1] + 1))
                counts.append(len(queries[-1]))
                keys.append(branch[: len(branch) - (end - 1 - wanted[high - 1])])
        kept = np.concatenate(queries)
        return kept, Branches(counts, keys), np.searchsorted(kept, self.wanted)


def build_pack(tree: Tree, continued: Sequence[int] = ()) -> Pack:
    """The token that would follow a row is wanted too, for the rows of the tree that `continued` lists."""
    if not tree.rows:
        return filler_pack()
    pictures = tree.pictures
    first_feature = dict(zip(pictures, np.cumsum([0, *(picture.tokens for picture in pictures)]), strict=False))
    places: list[Indices] = []
    features = []
    branches = Branches([], [])
    previous = np.empty(0, np.int64)
    done = 0
    for row, shared in zip(tree.rows, tree.shared, strict=True):
        count = len(row) - shared
        previous = np.concatenate([previous[:shared], np.arange(done, done + count)])
        places.append(previous)
        done += count
        if count:
            branches.query_counts.append(count)
            branches.keys.append(previous)
        feature = np.full(len(row), -1)
        if row.pictures:
            feature[row.is_image] = np.concatenate([first_feature[p] + np.arange(p.tokens) for p in row.pictures])
        features.append(feature[shared:])
    feature = np.concatenate(features)
    own = list(zip(tree.rows, tree.shared, strict=True))
    labelled = [_labelled(row) for row in tree.rows]
    return Pack(
        tree,
        ids=np.concatenate([row.ids[shared:] for row, shared in own]),
        positions=np.concatenate([row.positions[:, shared:] for row, shared in own], axis=1),
        places=places,
        branches=branches,
        pictures=pictures,
        image_places=np.flatnonzero(feature >= 0),
        image_features=feature[feature >= 0],
        wanted=np.concatenate(
            [place[at - 1] for place, at in zip(places, labelled, strict=True)]
            + [places[index][-1:] for index in continued]
        ),
        targets=np.concatenate([row.ids[at] for row, at in zip(tree.rows, labelled, strict=True)]),
        target_rows=np.repeat(np.arange(len(labelled)), [len(at) for at in labelled]),
    )


def _labelled(row: Row) -> Indices:
    """Nothing precedes the first token, so nothing predicts it."""
    return np.flatnonzero(row.labelled[1:]) + 1


def next_token_pack(ids: Indices, positions: Indices, keys: list[Indices]) -> Pack:
    """One new token for each of several rows. `keys` are places in a cache, and end with the new token's own."""
    none = np.empty(0, np.int64)
    branches = Branches([1] * len(ids), keys)
    return Pack(Tree([], [], []), ids, positions[None], [], branches, [], none, none, np.arange(len(ids)), none, none)


def filler_pack() -> Pack:
    """One token and no label, for a rank that has no row but must keep in step."""
    zero = np.zeros(1, np.int64)
    return next_token_pack(zero, zero, [zero])
