"""A linear layer and its LoRA adapter as one step. peft's own forward pass reads and writes each wide tensor twice as
often, and keeps a copy of every input that it drops out."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_DRAWS = 2**16


def project(layer: Any, hidden: Tensor) -> Tensor:
    """`layer(hidden)`, for [tokens, width]."""
    # ZeRO-3 marks its modules. A weight that is read outside its module's call would stay whole for the entire pass.
    if hasattr(layer, "ds_id") or not is_plain_lora(layer):
        return layer(hidden)
    (name,) = layer.active_adapters
    dropout = layer.lora_dropout[name]
    rate = dropout.p if isinstance(dropout, nn.Dropout) and dropout.training else 0.0
    kept, share = _dropout_mask(hidden, rate) if rate else (None, 1.0)
    down, up = layer.lora_A[name].weight, layer.lora_B[name].weight
    return _Adapted.apply(hidden, layer.weight, layer.bias, down, up, kept, layer.scaling[name] / share)


def is_plain_lora(layer: Any) -> bool:
    """One adapter of the layer's own type, with no variant such as DoRA."""
    if len(getattr(layer, "lora_B", ())) != 1 or layer.lora_variant:
        return False
    (up,) = layer.lora_B.values()
    return up.bias is None and up.weight.dtype == layer.weight.dtype


def _dropout_mask(hidden: Tensor, rate: float) -> tuple[Tensor, float]:
    """Which elements are kept, and their expected share."""
    if not hidden.is_cpu:
        return torch.empty_like(hidden, dtype=torch.bool).bernoulli_(1 - rate), 1 - rate
    # On a CPU, PyTorch would draw a double for each element, and convert a boolean mask at each use.
    dropped = min(round(rate * _DRAWS), _DRAWS - 1)
    words = torch.empty(-(-hidden.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    draws = words.view(torch.int16)[: hidden.numel()].view(hidden.shape)
    return draws.ge_(dropped - _DRAWS // 2).to(hidden.dtype), 1 - dropped / _DRAWS


class _Adapted(torch.autograd.Function):
    """The base weight is frozen. Its product is added in place, to what the adapter gave."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        down: Tensor,
        up: Tensor,
        kept: Tensor | None,
        scale: float,
    ) -> Tensor:
        narrow = F.linear(hidden if kept is None else hidden * kept, down).mul_(scale)
        ctx.scale = scale
        ctx.save_for_backward(hidden, weight, down, up, kept, narrow)
        return F.linear(narrow, up, bias).addmm_(hidden, weight.T)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, down, up, kept, narrow = ctx.saved_tensors
        grad_narrow = (grad @ up).mul_(ctx.scale)
        grad_down = grad_narrow.T @ (hidden if kept is None else hidden * kept)
        grad_hidden = None
        if ctx.needs_input_grad[0]:
            grad_hidden = grad_narrow @ down
            grad_hidden = (grad_hidden if kept is None else grad_hidden.mul_(kept)).addmm_(grad, weight)
        grad_bias = grad.sum(0) if ctx.needs_input_grad[2] else None
        return grad_hidden, None, grad_bias, grad_down, (narrow.T @ grad).T, None, None
