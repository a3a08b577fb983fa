"""What a forward pass leaves for the backward pass to compute again."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint


@dataclass(frozen=True)
class Recompute:
    products: bool = False  # each MLP's element-wise product, which costs no matrix product
    tower: bool = False
    layers: int = 0  # whole decoder layers, from the first

    def __str__(self) -> str:
        parts = [
            *([f"{self.layers} decoder layers"] if self.layers else []),
            *(["the tower"] if self.tower else []),
            *(["the MLPs' element-wise products"] if self.products else []),
        ]
        return ", ".join(parts) or "nothing"


def run(recomputed: bool, function: Callable[..., Tensor], *args: Any) -> Tensor:
    if recomputed and torch.is_grad_enabled():
        # The reentrant kind passes no gradient to adapters when its input needs none.
        return checkpoint(function, *args, use_reentrant=False)
    return function(*args)
