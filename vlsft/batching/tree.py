"""Which tokens of several rows are the same computation.

Sorted rows are the leaves of their prefix tree from left to right, so all that a row shares with any earlier
one it shares with the one just before it. The tree is therefore an order, and one number a row.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from vlsft.encoding.row import Picture, Row


@dataclass(frozen=True)
class Tree:
    order: list[int]  # indices of the rows that were given
    rows: list[Row]  # in that order
    shared: list[int]  # how many leading tokens each has in common with the row before it

    @property
    def computed_tokens(self) -> int:
        return sum(map(len, self.rows)) - sum(self.shared)

    @property
    def pictures(self) -> list[Picture]:
        return list(dict.fromkeys(picture for row in self.rows for picture in row.pictures))

    def subtree(self, members: Sequence[int]) -> "Tree":
        """The tree of the rows at these ascending places."""
        shared = [0] + [min(self.shared[a + 1 : b + 1]) for a, b in pairwise(members)]
        return Tree([self.order[m] for m in members], [self.rows[m] for m in members], shared[: len(members)])


def grow_tree(rows: Sequence[Row]) -> Tree:
    numbers: dict[Picture, int] = {}
    keys = [_keys(row, numbers) for row in rows]
    order = sorted(range(len(rows)), key=lambda index: keys[index].tobytes())
    shared = [0] + [_common_length(keys[a], keys[b]) for a, b in pairwise(order)]
    return Tree(order, [rows[index] for index in order], shared[: len(rows)])


def _keys(row: Row, numbers: dict[Picture, int]) -> NDArray[np.int32]:
    """Token ids, with a number of its own for each picture: image tokens all have one id."""
    keys = row.ids.astype(np.int32)
    marks = [-1 - numbers.setdefault(picture, len(numbers)) for picture in row.pictures]
    keys[row.is_image] = np.repeat(marks, [picture.tokens for picture in row.pictures]) if marks else 0
    return keys


def _common_length(a: NDArray[np.int32], b: NDArray[np.int32]) -> int:
    length = min(len(a), len(b))
    differs = a[:length] != b[:length]
    return int(differs.argmax()) if differs.any() else length
