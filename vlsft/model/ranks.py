"""The processes of one run, and the few things they tell each other."""

import os
import sys
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from vlsft.console import say
from vlsft.errors import UserError

T = TypeVar("T")

ARRIVAL_TIMEOUT = timedelta(days=1)


@dataclass(frozen=True)
class Ranks:
    rank: int
    size: int
    device: torch.device

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def broadcast(self, value: T) -> T:
        """The first rank's value, on every rank."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box)
        return box[0]


def join_ranks(use_cpu: bool = False, timeout_s: float = 1800) -> Ranks:
    """Join the group that torchrun describes, or make a group of one, which needs no port."""
    size = int(os.environ.get("WORLD_SIZE", "1")) if "LOCAL_RANK" in os.environ else 1
    device = _own_device(use_cpu, size)
    if not dist.is_initialized():
        _keep_to_loopback(size)
        store, rank = _meet(size, timeout_s) if size > 1 else (dist.HashStore(), 0)
        backend = "nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timedelta(seconds=timeout_s))
    os.environ.setdefault("LOCAL_RANK", "0")  # DeepSpeed reads it.
    return Ranks(dist.get_rank(), dist.get_world_size(), device)


def _own_device(use_cpu: bool, size: int) -> torch.device:
    if use_cpu or not torch.cuda.is_available():
        return torch.device("cpu")
    gpus, local_rank = torch.cuda.device_count(), int(os.environ.get("LOCAL_RANK", "0"))
    if local_rank >= gpus:
        raise UserError(f"NPROC_PER_NODE asks for more ranks than the {gpus} GPUs that CUDA_VISIBLE_DEVICES shows.")
    if size == 1 and gpus > 1:
        say(f"Using 1 of {gpus} GPUs. Set NPROC_PER_NODE={gpus} to use them all.")
    torch.cuda.set_device(local_rank)
    return torch.device("cuda", local_rank)


def _keep_to_loopback(size: int) -> None:
    """gloo and NCCL open ports of their own, by default on an interface that other machines can reach."""
    if size == 1 or os.environ.get("MASTER_ADDR") in ("127.0.0.1", "localhost"):
        for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(variable, "lo0" if sys.platform == "darwin" else "lo")


def _meet(size: int, timeout_s: float) -> tuple[dist.Store, int]:
    """Machines check their data at different speeds, so the collective timeout starts only once all are here."""
    store, rank, _ = next(dist.rendezvous("env://", timeout=ARRIVAL_TIMEOUT))
    store = dist.PrefixStore(f"vlsft/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
    store.set(f"arrived/{rank}", "")
    store.wait([f"arrived/{other}" for other in range(size)])
    store.set_timeout(timedelta(seconds=timeout_s))
    return store, rank
