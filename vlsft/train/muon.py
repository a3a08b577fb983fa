"""Muon over ZeRO's flat partitions, with the arithmetic of `torch.optim.Muon`.

Momentum is elementwise, so each rank keeps its own share. Only orthogonalising needs a whole matrix: one that is
spread over ranks is sent to one of them, and they take turns. Gradients arrive clipped, as AdamW's do.
"""

import math

import torch
import torch.distributed as dist
from torch import Tensor

from vlsft.model.ranks import Ranks
from vlsft.model.weights import full_shape
from vlsft.train.shards import Shard

_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5


class Muon:
    """Updates the matrices of one partition. Making it and `update` are collective."""

    def __init__(self, shards: list[Shard], momentum: float, ranks: Ranks):
        self._partition = shards[0].partition
        self._momentum = momentum
        self._ranks = ranks
        holders = [sum(held) for held in zip(*ranks.gather([shard.size > 0 for shard in shards]), strict=True)]
        self._spread = [shard for shard, count in zip(shards, holders, strict=True) if count > 1]
        self._whole = [shard for shard, count in zip(shards, holders, strict=True) if count == 1 and shard.size]

    def update(self, buffer: Tensor, lr: float, weight_decay: float, like_adamw: bool) -> None:
        """`like_adamw` gives an update the size of AdamW's, so that the same rate suits both."""
        gradient = self._partition.grad
        assert gradient is not None
        buffer.lerp_(gradient, 1 - self._momentum)
        self._partition.mul_(1 - lr * weight_decay)

        def direction(shard: Shard) -> Tensor:
            matrix = torch.zeros(full_shape(shard.parameter), dtype=torch.bfloat16, device=self._ranks.device)
            nesterov = shard.of(gradient).lerp(shard.of(buffer), self._momentum)
            matrix.view(-1).narrow(0, shard.start, shard.size).copy_(nesterov)
            return matrix

        def apply(shard: Shard, matrix: Tensor) -> None:
            rows, columns = matrix.shape
            scale = 0.2 * math.sqrt(max(rows, columns)) if like_adamw else math.sqrt(max(1, rows / columns))
            own = matrix.view(-1).narrow(0, shard.start, shard.size)
            shard.of(self._partition).add_(own.to(self._partition.device), alpha=-lr * scale)

        for first in range(0, len(self._spread), self._ranks.size):
            batch = self._spread[first : first + self._ranks.size]
            matrices = [direction(shard) for shard in batch]
            for worker, matrix in enumerate(matrices):
                dist.reduce(matrix, worker)  # exact: each element is zero on all ranks but one
            if self._ranks.rank < len(batch):
                matrices[self._ranks.rank] = orthogonalise(matrices[self._ranks.rank])
            for worker, (shard, matrix) in enumerate(zip(batch, matrices, strict=True)):
                dist.broadcast(matrix, worker)
                apply(shard, matrix)
        for shard in self._whole:
            apply(shard, orthogonalise(direction(shard)))


def orthogonalise(matrix: Tensor) -> Tensor:
    """Newton-Schulz iterations, which bring every singular value near one."""
    tall = matrix.shape[0] > matrix.shape[1]
    wide = matrix.T if tall else matrix
    wide = wide / wide.norm().clamp(min=1e-7)
    linear, cubic, quintic = _COEFFICIENTS
    for _ in range(_ITERATIONS):
        gram = wide @ wide.T
        wide = torch.addmm(wide, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), wide, beta=linear)
    return (wide.T if tall else wide).contiguous()
