"""Faster modules that take the place of the Hugging Face model's own."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class _CpuRMSNorm(torch.autograd.Function):
    """PyTorch fuses this norm on CUDA only. On a CPU it makes, and keeps, several fp32 copies."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, eps: float) -> Tensor:
        normed = hidden.to(torch.float32, copy=True)
        scale = torch.linalg.vector_norm(normed, dim=-1, keepdim=True).square_().div_(len(weight)).add_(eps).rsqrt_()
        ctx.save_for_backward(hidden, weight, scale)
        return normed.mul_(scale).to(hidden.dtype).mul_(weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None, None]:
        hidden, weight, scale = ctx.saved_tensors
        # LayerNorm's fused backward pass, with a mean of 0, differs only by the mean that it takes off the gradient.
        exact_weight = weight.float()
        wanted = [True, ctx.needs_input_grad[1], False]
        grad_hidden, grad_weight, _ = torch.ops.aten.native_layer_norm_backward(
            grad, hidden, weight.shape, torch.zeros_like(scale), scale, exact_weight, None, wanted
        )
        taken_off = (grad @ weight)[..., None] * (scale / len(weight))
        return grad_hidden.add_(taken_off.to(grad.dtype)), grad_weight, None


class RMSNorm(nn.Module):
    def __init__(self, weight: nn.Parameter, eps: float):
        super().__init__()
        self.weight = weight
        self.eps = eps

    def forward(self, hidden: Tensor) -> Tensor:
        if hidden.is_cuda:
            return F.rms_norm(hidden, self.weight.shape, self.weight, self.eps)
        return _CpuRMSNorm.apply(hidden, self.weight, self.eps)


class PatchProjection(nn.Module):
    """A convolution whose kernel covers its whole input, as the matrix product that it is: cuDNN is slow at it."""

    def __init__(self, weight: nn.Parameter, bias: nn.Parameter | None):
        super().__init__()
        self.weight = weight
        self.bias = bias

    def forward(self, patches: Tensor) -> Tensor:
        return F.linear(patches.flatten(1), self.weight.flatten(1), self.bias)


class PaddedLinear(nn.Module):
    """A linear layer with zeros for further inputs or outputs. The parameters keep their shapes."""

    def __init__(self, plain: nn.Linear, more_inputs: int, more_outputs: int):
        super().__init__()
        self.weight = plain.weight
        self.bias = plain.bias
        self.padding = (0, more_inputs, 0, more_outputs)

    def forward(self, hidden: Tensor) -> Tensor:
        bias = None if self.bias is None else F.pad(self.bias, self.padding[2:])
        return F.linear(hidden, F.pad(self.weight, self.padding), bias)


def use_faster_modules(model: nn.Module) -> None:
    """Swap in modules that hold the same parameters under the same names, so the model saves as before."""
    for parent in list(model.modules()):
        if hasattr(parent, "base_layer"):  # peft reads the settings of a layer that it adapts
            continue
        _align_gated_mlp(parent)
        for name, child in list(parent.named_children()):
            plain: Any = child
            if "variance_epsilon" in vars(child):
                setattr(parent, name, RMSNorm(plain.weight, plain.variance_epsilon))
            elif type(child) is nn.Conv3d:
                setattr(parent, name, PatchProjection(plain.weight, plain.bias))


def _align_gated_mlp(mlp: Any) -> None:
    """cuBLAS's fastest kernels need rows that start on 16 bytes, and Qwen2.5-VL's tower has an MLP 3,420 wide."""
    is_plain = all(type(getattr(mlp, f"{name}_proj", None)) is nn.Linear for name in ("gate", "up", "down"))
    if is_plain and mlp.up_proj.out_features % 8:
        more = -mlp.up_proj.out_features % 64
        mlp.gate_proj, mlp.up_proj = PaddedLinear(mlp.gate_proj, 0, more), PaddedLinear(mlp.up_proj, 0, more)
        mlp.down_proj = PaddedLinear(mlp.down_proj, more, 0)
