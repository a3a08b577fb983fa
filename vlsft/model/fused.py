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
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from vlsft.model.lora import project

R = TypeVar("R")


def can_compile() -> bool:
    """Triton builds its launchers with a C compiler and Python's headers."""
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    return has_headers and any(map(shutil.which, compilers)) and find_spec("triton") is not None


def compile_for_any_length(function: Callable[..., R], backend: Any = "inductor") -> Callable[..., R]:
    """The first axis of every argument may change. The others stay fixed, or Triton could not vectorise the loads."""
    compiled = torch.compile(function, dynamic=False, backend=backend)

    def run(*args: Tensor) -> R:
        detached = [arg.detach() for arg in args]  # or it would compile again for whether gradients are wanted
        for arg in detached:
            torch._dynamo.maybe_mark_dynamic(arg, 0)
        return compiled(*detached)

    return run


def fused_on_cuda(function: Callable[..., R]) -> Callable[..., R]:
    """One kernel for any number of tokens. On a CPU, compiling would cost more time than it saves."""
    compiled = functools.cache(lambda: compile_for_any_length(function) if can_compile() else function)

    @functools.wraps(function)
    def run(*args: Tensor) -> R:
        # The compiler would specialise on a length of 1.
        return compiled()(*args) if args[0].is_cuda and len(args[0]) > 1 else function(*args)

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
    gate, up = project(mlp.gate_proj, hidden), project(mlp.up_proj, hidden)
    product = _SwiGLU.apply(gate, up)
    if keep_product:
        return project(mlp.down_proj, product)
    with _remade_in_backward(product, functools.partial(_gate, gate.detach(), up.detach())):
        return project(mlp.down_proj, product)


def _remade_in_backward(tensor: Tensor, remake: Callable[[], Tensor]) -> AbstractContextManager[None]:
    def identity(of: Tensor) -> tuple[StorageWeakRef, torch.Size]:
        return StorageWeakRef(of.untyped_storage()), of.shape  # ZeRO-3 hands a module an alias of its input

    wanted = identity(tensor)

    def pack(saved: Tensor) -> Any:
        return remake if identity(saved) == wanted else saved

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
