"""Choosing attention kernels by trying them on the device, at the model's own head sizes."""

import functools
import math
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from vlsft.console import say
from vlsft.model import cuda_kernels
from vlsft.model.attention import Attend, Kernel
from vlsft.model.blockwise import BlockwiseAttention
from vlsft.model.families.base import Family

BLOCKWISE = "PyTorch's matrix products, in blocks"
VARLEN = "PyTorch's variable-length flash kernel"
CUDNN = "cuDNN"

_LONGEST_WINDOW = 128
_TOLERANCE = 0.02  # bf16 rounding gives a quarter of this, and a wrong mask ten times as much
_CLEAR_GAIN = 0.95  # a near tie goes to the earlier kernel, so that runs choose alike
_CALLS_A_TIMING, _TIMINGS = 5, 3


class Heads(NamedTuple):
    queries: int
    keys: int
    size: int
    backward: bool


class Job(NamedTuple):
    """A typical call."""

    query_counts: list[int]
    key_counts: list[int]
    causal: bool
    heads: Heads


def heads_of(family: Family, decoder_trains: bool, tower_trains: bool) -> tuple[Heads, Heads]:
    text, vision = family.model.config.text_config, family.config
    size = family.model.get_submodule(family.decoder).layers[0].self_attn.head_dim
    in_tower = getattr(vision, "num_heads", None) or vision.num_attention_heads
    return (
        Heads(text.num_attention_heads, text.num_key_value_heads, size, decoder_trains),
        Heads(in_tower, in_tower, vision.hidden_size // in_tower, tower_trains),
    )


def jobs_of(decoder: Heads, tower: Heads) -> dict[str, Job]:
    windows, pictures = [64] * 200 + [48] * 16, [5120, 4800]
    return {
        "decoder": Job([3950, 3150], [3950, 3950], True, decoder),
        "pictures": Job(pictures, pictures, False, tower),
        "windows": Job(windows, windows, False, tower),
    }


def candidates(device: torch.device, dtype: torch.dtype, attn_impl: str | None = None) -> dict[str, Kernel]:
    """The fused kernels that are worth trying, the likeliest first."""
    if device.type != "cuda" or dtype == torch.float32 or torch.cuda.get_device_capability(device)[0] < 8:
        return {}
    flash_attn = cuda_kernels.flash_attn_kernels(device) if attn_impl in (None, "flash_attn") else {}
    return flash_attn | {VARLEN: cuda_kernels.varlen}


def choose_kernel(
    jobs: Mapping[str, Job], device: torch.device, dtype: torch.dtype, attn_impl: str | None = None, timed: bool = False
) -> tuple[Kernel, str]:
    """A kernel that hands each job to its own choice, and a description for the start-up report."""
    kernels = candidates(device, dtype, attn_impl)
    has_flash_attn = any(name != VARLEN for name in kernels)
    timed = timed and not (attn_impl == "flash_attn" and has_flash_attn)
    chosen = {title: _choose(job, kernels, device, dtype, timed) for title, job in jobs.items()}

    def kernel(query_counts: Sequence[int], key_counts: Sequence[int], causal: bool, device: torch.device) -> Attend:
        title = "decoder" if causal else "windows" if max(key_counts) <= _LONGEST_WINDOW else "pictures"
        return chosen[title][1](query_counts, key_counts, causal, device)

    names = {name for name, _ in chosen.values()}
    description = names.pop() if len(names) == 1 else "; ".join(f"{title}: {chosen[title][0]}" for title in chosen)
    if attn_impl == "flash_attn" and not has_flash_attn:
        why = "does not import" if kernels else "needs a recent GPU and 16-bit weights"
        description += f" (flash-attn {why}; the result is the same)"
    return kernel, description


def _choose(
    job: Job, kernels: Mapping[str, Kernel], device: torch.device, dtype: torch.dtype, timed: bool
) -> tuple[str, Kernel]:
    """The first kernel that gives the right result or, if `timed`, the fastest."""
    best: tuple[str, Kernel] = (BLOCKWISE, BlockwiseAttention)
    if not kernels:
        return best
    trial, least = Trial(job, device, dtype), math.inf

    def passes(name: str, kernel: Kernel) -> bool:
        if fault := trial.fault(kernel):
            say(f"Attention on {device} will not use {name}: {fault}", every_rank=True)
        return not fault

    for name, kernel in kernels.items():
        if passes(name, kernel):
            if not timed:
                return name, kernel
            if (seconds := trial.seconds(kernel)) < _CLEAR_GAIN * least:
                best, least = (name, kernel), seconds
    if timed and job.causal:
        padded = functools.partial(cuda_kernels.cudnn, best[1])
        if passes(CUDNN, padded) and trial.seconds(padded) < _CLEAR_GAIN * least:
            return f"{CUDNN} for long branches, else {best[0]}", padded
    return best


class Trial:
    """Random inputs for a job, and the result that matrix products give for them in fp32."""

    def __init__(self, job: Job, device: torch.device, dtype: torch.dtype):
        self._job, self._device = job, device
        chance = torch.Generator(device).manual_seed(0)
        queries, keys = (sum(job.query_counts), job.heads.queries), (sum(job.key_counts), job.heads.keys)
        self._tensors = [
            torch.randn(*shape, job.heads.size, generator=chance, device=device, dtype=dtype)
            for shape in (queries, keys, keys, queries)
        ]
        self._expected = self._run(self._attend(BlockwiseAttention), [tensor.float() for tensor in self._tensors])

    def fault(self, kernel: Kernel) -> str | None:
        try:
            pairs = zip(self._run(self._attend(kernel), self._tensors), self._expected, strict=True)
            error = torch.stack([(own - right).norm() / right.norm() for own, right in pairs]).max().item()
        except torch.OutOfMemoryError:
            raise
        except Exception as refusal:  # each library has its own way to refuse a device or a shape
            return f"{type(refusal).__name__}: {refusal}".partition("\n")[0]
        return None if error < _TOLERANCE else f"its result is off by {error:.0%}"

    def seconds(self, kernel: Kernel) -> float:
        """Of one call. `fault` has warmed the kernel up."""
        attend, timings = self._attend(kernel), []
        for _ in range(_TIMINGS):
            started = time.perf_counter()
            for _ in range(_CALLS_A_TIMING):
                results = self._run(attend, self._tensors)
            results[-1][0, 0, 0].item()  # waits for the device
            timings.append(time.perf_counter() - started)
        return min(timings) / _CALLS_A_TIMING

    def _attend(self, kernel: Kernel) -> Attend:
        return kernel(self._job.query_counts, self._job.key_counts, self._job.causal, self._device)

    def _run(self, attend: Attend, tensors: Sequence[Tensor]) -> list[Tensor]:
        """The output and, where the job has a backward pass, the inputs' gradients."""
        backward = self._job.heads.backward
        inputs = [tensor.detach().requires_grad_(backward) for tensor in tensors[:3]]
        with torch.enable_grad():
            mixed = attend(*inputs)
        return [mixed.detach(), *(torch.autograd.grad(mixed, inputs, tensors[3]) if backward else ())]
