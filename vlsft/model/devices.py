"""What differs between a GPU and a CPU outside the model: copies, memory and peak speed."""

import ctypes
import os
import platform
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

from vlsft.errors import RunError

GIB = 2**30


class PackTokens(NamedTuple):
    least: int  # below this, recomputing costs less than smaller packs do
    most: int  # above this, nothing more is gained


PACK_TOKENS = {"cuda": PackTokens(8192, 16384), "cpu": PackTokens(1024, 4096)}

# Dense bf16 FLOP/s from NVIDIA's data sheets. The first name that the device's own contains counts.
_PEAK_FLOPS = {
    "H100 PCIe": 756e12,
    "H100 NVL": 835e12,
    "H200 NVL": 835e12,
    "H100": 989e12,
    "H200": 989e12,
    "A100": 312e12,
    "A800": 312e12,
    "L40S": 362e12,
}


def on_device(array: NDArray[Any] | Tensor, device: torch.device) -> Tensor:
    """A copy that does not make the host wait for the work already queued."""
    tensor = torch.as_tensor(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def peak_flops(device: torch.device, dtype: torch.dtype) -> float | None:
    if device.type != "cuda" or dtype == torch.float32:
        return None
    name = torch.cuda.get_device_name(device)
    return next((flops for part, flops in _PEAK_FLOPS.items() if part in name), None)


def capacity_bytes(device: torch.device) -> int:
    """One rank's memory. It is the total and not what is free, so that a resumed run cuts the same packs."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return total // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def peak_memory_gib(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device) / GIB
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / GIB


def memory_details(device: torch.device) -> dict[str, float]:
    if device.type != "cuda":
        return {}
    stats = torch.cuda.memory_stats(device)
    sources = {
        "max_active": "active_bytes.all.peak",
        "max_allocated": "allocated_bytes.all.peak",
        "device_reserved": "reserved_bytes.all.peak",
    }
    return {f"memory/{name} (GiB)": round(stats[key] / GIB, 2) for name, key in sources.items()}


def keep_freed_memory(device: torch.device) -> None:
    """glibc gives each large tensor back to the kernel, and the next one then faults in every page again."""
    if device.type == "cpu" and platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # mallopt's M_TRIM_THRESHOLD and M_MMAP_MAX
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, -1)


@contextmanager
def out_of_memory_named(settings: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        # A CPU's allocator raises a plain RuntimeError.
        if not isinstance(error, torch.OutOfMemoryError | MemoryError) and "can't allocate memory" not in str(error):
            raise
        raise RunError(f"out of memory. Lower {settings}. ({str(error).partition('. ')[0]})") from None
