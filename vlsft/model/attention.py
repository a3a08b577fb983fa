"""Attention over packed sequences. Queries are [tokens, heads, head size]; keys may have fewer heads."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vlsft.batching.pack import Branches
from vlsft.model.devices import on_device

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]
# Takes the query and key counts of each sequence, and whether it is causal, with the mask aligned bottom right.
Kernel = Callable[[Sequence[int], Sequence[int], bool, torch.device], Attend]


def over_branches(kernel: Kernel, branches: Branches, device: torch.device) -> Attend:
    """Causal attention of each branch to its own keys, gathered."""
    attend = kernel(branches.query_counts, [len(keys) for keys in branches.keys], True, device)
    places = on_device(np.concatenate(branches.keys), device)
    return lambda query, key, value: attend(query, gather(key, places), gather(value, places))


def gather(rows: Tensor, places: Tensor) -> Tensor:
    """`index_select`, whose gradient on CUDA would be rounded to 16 bits after each repeat of a place."""
    return _Gather.apply(rows, places)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, places: Tensor) -> Tensor:
        ctx.shape = rows.shape
        ctx.save_for_backward(places)
        return rows.index_select(0, places)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        sums = grad.new_zeros(ctx.shape, dtype=torch.float32).index_add_(0, ctx.saved_tensors[0], grad.float())
        return sums.to(grad.dtype), None
