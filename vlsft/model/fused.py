"""The element-wise steps of a layer, written to read and keep as little memory as they can."""

import functools
import os
import shutil
import sysconfig
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

R = TypeVar("R")


def can_compile() -> bool:
    """Triton builds its launchers with a C compiler and Python's headers."""
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    return has_headers and any(map(shutil.which, compilers)) and find_spec("triton") is not None


def fused_on_cuda(function: Callable[..., R]) -> Callable[..., R]:
    """One kernel for any number of tokens. On a CPU, compiling would cost more time than it saves."""
    compiled = functools.cache(lambda: torch.compile(function, dynamic=True) if can_compile() else function)

    @functools.wraps(function)
    def run(*args: Tensor) -> R:
        # The compiler would specialise on a length of 1, and on whether gradients are wanted.
        if args[0].is_cuda and len(args[0]) > 1:
            return compiled()(*(arg.detach() for arg in args))
        return function(*args)

    return run


@fused_on_cuda
def _gate(gate: Tensor, up: Tensor) -> Tensor:
    return F.silu(gate).mul_(up)


@fused_on_cuda
def _gate_backward(grad: Tensor, gate: Tensor, up: Tensor) -> tuple[Tensor, Tensor]:
    return torch.ops.aten.silu_backward(grad * up, gate), F.silu(gate).mul_(grad)


class _SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor) -> Tensor:
        ctx.save_for_backward(gate, up)
        return _gate(gate, up)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        return _gate_backward(grad, *ctx.saved_tensors)


def gated_mlp(mlp: Any, hidden: Tensor, keep_product: bool = True) -> Tensor:
    """The SwiGLU block. Without `keep_product`, the backward pass multiplies gate and up again."""
    gate, up = mlp.gate_proj(hidden), mlp.up_proj(hidden)
    product = _SwiGLU.apply(gate, up)
    if keep_product:
        return mlp.down_proj(product)
    with _remade_in_backward(product, functools.partial(_gate, gate.detach(), up.detach())):
        return mlp.down_proj(product)


def _remade_in_backward(tensor: Tensor, remake: Callable[[], Tensor]) -> AbstractContextManager[None]:
    identity = (tensor.data_ptr(), tensor.shape)

    def pack(saved: Tensor) -> Any:
        return remake if (saved.data_ptr(), saved.shape) == identity else saved

    return torch.autograd.graph.saved_tensors_hooks(pack, lambda packed: remake() if packed is remake else packed)


class Angles(NamedTuple):
    """Rotary tables for half of a head, each [tokens, 1, head size / 2]."""

    cos: Tensor
    sin: Tensor

    @classmethod
    def of(cls, cos: Tensor, sin: Tensor) -> "Angles":
        """From transformers' tables, whose two halves are equal."""
        return cls(*(table.flatten(0, -2)[:, None, : table.shape[-1] // 2].contiguous() for table in (cos, sin)))

    def at(self, places: Tensor) -> "Angles":
        return Angles(self.cos[places], self.sin[places])


@fused_on_cuda
def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    halves = heads.to(cos.dtype).unflatten(-1, (2, -1))
    turned = halves * cos[:, :, None]
    turned[:, :, 0].addcmul_(halves[:, :, 1], sin, value=-1)
    turned[:, :, 1].addcmul_(halves[:, :, 0], sin)
    return turned.flatten(2).to(heads.dtype)


class _Rotary(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.save_for_backward(cos, sin)
        return _rotate(heads, cos, sin)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        cos, sin = ctx.saved_tensors
        return _rotate(grad.contiguous(), cos, -sin), None, None


def rotate(heads: Tensor, angles: Angles) -> Tensor:
    """Rotary embedding of [tokens, heads, head size], in the precision of `angles`."""
    return _Rotary.apply(heads, *angles)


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


class Dropout(nn.Dropout):
    """On a CPU, PyTorch draws a double for each element, which takes a fifth of a LoRA step. This draws 16 bits."""

    def forward(self, hidden: Tensor) -> Tensor:
        if hidden.is_cuda or not self.training:
            return super().forward(hidden)
        dropped = min(round(self.p * 2**16), 2**16 - 1)
        words = torch.empty(-(-hidden.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        draws = words.view(torch.int16)[: hidden.numel()].view(hidden.shape)
        kept = draws.ge_(dropped - 2**15).to(hidden.dtype)
        return (hidden * kept).mul_(2**16 / (2**16 - dropped))


def use_fused_modules(model: nn.Module) -> None:
    """Swap in modules that hold the same parameters under the same names, so the model saves as before."""
    for parent in list(model.modules()):
        if hasattr(parent, "base_layer"):  # peft reads the settings of a layer that it adapts
            continue
        for name, child in list(parent.named_children()):
            plain: Any = child
            if "variance_epsilon" in vars(child):
                setattr(parent, name, RMSNorm(plain.weight, plain.variance_epsilon))
            elif type(child) is nn.Conv3d:
                setattr(parent, name, PatchProjection(plain.weight, plain.bias))
            elif type(child) is nn.Dropout:
                setattr(parent, name, Dropout(plain.p).train(plain.training))
