"""The fused attention kernels that a GPU may have, each as a `Kernel`."""

import functools
import importlib
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from vlsft.model.attention import Attend, Kernel
from vlsft.model.devices import on_device

_CUDNN_LENGTH_STEP = 256  # it builds a graph for each new length
_CUDNN_MOST_PADDING = 1.25  # in query-key pairs, against the pairs that are needed


def flash_attn_kernels(device: torch.device) -> dict[str, Kernel]:
    """Those of the flash-attn packages that import, the newer first."""
    on_hopper = torch.cuda.get_device_capability(device)[0] == 9
    packages = {"flash-attn 3": "flash_attn_interface"} if on_hopper else {}
    kernels: dict[str, Kernel] = {}
    for name, module in (packages | {"flash-attn 2": "flash_attn"}).items():
        try:
            kernels[name] = functools.partial(_flash_attn, importlib.import_module(module).flash_attn_varlen_func)
        except (ImportError, OSError, AttributeError):  # also one that was built for another torch
            continue
    return kernels


def _bounds(query_counts: Sequence[int], key_counts: Sequence[int], device: torch.device) -> tuple[Any, ...]:
    starts = (on_device(np.cumsum([0, *counts], dtype=np.int32), device) for counts in (query_counts, key_counts))
    return *starts, max(query_counts), max(key_counts)


def _flash_attn(
    function: Any, query_counts: Sequence[int], key_counts: Sequence[int], causal: bool, device: torch.device
) -> Attend:
    bounds = _bounds(query_counts, key_counts, device)
    return lambda query, key, value: function(query, key, value, *bounds, causal=causal)


@functools.cache
def varlen_groups_heads() -> bool:
    """In torch 2.11 it cannot, so keys and values are repeated for each query head."""
    return "enable_gqa" in inspect.signature(_varlen_attn()).parameters


def _varlen_attn() -> Any:
    return importlib.import_module("torch.nn.attention.varlen").varlen_attn


def varlen(query_counts: Sequence[int], key_counts: Sequence[int], causal: bool, device: torch.device) -> Attend:
    varlen_attn, groups_heads = _varlen_attn(), varlen_groups_heads()
    bounds = _bounds(query_counts, key_counts, device)
    settings: dict[str, Any] = {"window_size": (-1, 0 if causal else -1)}

    def attend(query: Tensor, key: Tensor, value: Tensor) -> Any:
        group = query.shape[1] // key.shape[1]
        if group > 1 and not groups_heads:
            key, value = key.repeat_interleave(group, dim=1), value.repeat_interleave(group, dim=1)
        grouped = {"enable_gqa": True} if group > 1 and groups_heads else {}
        # Its cuDNN path gives wrong results on views that are not aligned.
        return varlen_attn(query.contiguous(), key.contiguous(), value.contiguous(), *bounds, **settings, **grouped)

    return attend


def cudnn(
    otherwise: Kernel, query_counts: Sequence[int], key_counts: Sequence[int], causal: bool, device: torch.device
) -> Attend:
    """PyTorch gives cuDNN one causal square at a time, so queries are padded in front, and all is padded behind.

    Where that would add much work, as with many short branches, `otherwise` serves.
    """
    lengths = [keys + -keys % _CUDNN_LENGTH_STEP for keys in key_counts]
    needed = sum(queries * (2 * keys - queries) for queries, keys in zip(query_counts, key_counts, strict=True))
    if not causal or sum(length**2 for length in lengths) > _CUDNN_MOST_PADDING * needed:
        return otherwise(query_counts, key_counts, causal, device)

    def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        branches = query.split(list(query_counts)), key.split(list(key_counts)), value.split(list(key_counts))
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return torch.cat([_in_a_square(*branch) for branch in zip(*branches, lengths, strict=True)])

    return attend


def _in_a_square(query: Tensor, key: Tensor, value: Tensor, length: int) -> Tensor:
    keys = len(key)
    query_square, key_square, value_square = (
        F.pad(heads, (0, 0, 0, 0, keys - len(heads), length - keys))[None].transpose(1, 2)
        for heads in (query, key, value)
    )
    mixed = F.scaled_dot_product_attention(query_square, key_square, value_square, is_causal=True, enable_gqa=True)
    return mixed.transpose(1, 2)[0, keys - len(query) : keys]
