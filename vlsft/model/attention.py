"""Attention over packed sequences. Queries are [tokens, heads, head size]; keys may have fewer heads."""

import functools
import importlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vlsft.batching.pack import Branches
from vlsft.model.blockwise import BlockwiseAttention
from vlsft.model.devices import on_device

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]
# Takes the query and key counts of each sequence, and whether it is causal, with the mask aligned bottom right.
Kernel = Callable[[Sequence[int], Sequence[int], bool, torch.device], Attend]


def choose_kernel(device: torch.device, dtype: torch.dtype, attn_impl: str | None = None) -> tuple[Kernel, str]:
    """The fastest exact kernel that runs here, and a description for the start-up report."""
    flash_runs = device.type == "cuda" and dtype != torch.float32 and torch.cuda.get_device_capability(device)[0] >= 8
    if flash_runs and attn_impl in (None, "flash_attn") and _flash_attn() is not None:
        return _flash_attn_kernel, "flash-attn"
    kernel, name = (
        (_varlen_kernel, "PyTorch's variable-length flash kernel")
        if flash_runs
        else (BlockwiseAttention, "PyTorch's matrix products, in blocks")
    )
    if attn_impl == "flash_attn":
        why = "is not installed" if _flash_attn() is None else "needs a recent GPU and 16-bit weights"
        name += f" (flash-attn {why}; the result is the same)"
    return kernel, name


def over_branches(kernel: Kernel, branches: Branches, device: torch.device) -> Attend:
    """Causal attention of each branch to its own keys, gathered. Autograd sums the gradients of shared ones."""
    attend = kernel(branches.query_counts, [len(keys) for keys in branches.keys], True, device)
    places = on_device(np.concatenate(branches.keys), device)
    return lambda query, key, value: attend(query, key.index_select(0, places), value.index_select(0, places))


@functools.cache
def _flash_attn() -> Any:
    try:
        from flash_attn import flash_attn_varlen_func
    except (ImportError, OSError):  # also one that was built for another torch
        return None
    return flash_attn_varlen_func


def _bounds(query_counts: Sequence[int], key_counts: Sequence[int], device: torch.device) -> tuple[Any, ...]:
    starts = (on_device(np.cumsum([0, *counts], dtype=np.int32), device) for counts in (query_counts, key_counts))
    return *starts, max(query_counts), max(key_counts)


def _flash_attn_kernel(
    query_counts: Sequence[int], key_counts: Sequence[int], causal: bool, device: torch.device
) -> Attend:
    bounds = _bounds(query_counts, key_counts, device)
    return lambda query, key, value: _flash_attn()(query, key, value, *bounds, causal=causal)


def _varlen_kernel(
    query_counts: Sequence[int], key_counts: Sequence[int], causal: bool, device: torch.device
) -> Attend:
    varlen_attn = importlib.import_module("torch.nn.attention.varlen").varlen_attn
    bounds = _bounds(query_counts, key_counts, device)
    settings: dict[str, Any] = {"window_size": (-1, 0 if causal else -1)}
    groups_heads = "enable_gqa" in inspect.signature(varlen_attn).parameters  # torch 2.11 cannot

    def attend(query: Tensor, key: Tensor, value: Tensor) -> Any:
        group = query.shape[1] // key.shape[1]
        if group > 1 and not groups_heads:
            key, value = key.repeat_interleave(group, dim=1), value.repeat_interleave(group, dim=1)
        grouped = {"enable_gqa": True} if group > 1 and groups_heads else {}
        # Its cuDNN path gives wrong results on views that are not aligned.
        return varlen_attn(query.contiguous(), key.contiguous(), value.contiguous(), *bounds, **settings, **grouped)

    return attend
