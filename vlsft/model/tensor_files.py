"""Write safetensors files as a stream, hashing on the way. The library's own writer wants all tensors at once."""

import hashlib
import json
import os
import struct
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import Tensor

from vlsft.model.weights import full_shape

_CHUNK_BYTES = 32 * 2**20
_WORTH_SENDING = 2**20
_DTYPE_NAMES = {torch.float32: "F32", torch.bfloat16: "BF16", torch.float16: "F16"}


def byte_size(tensor: Tensor) -> int:
    return full_shape(tensor).numel() * tensor.element_size()


def split_by_size(tensors: Mapping[str, Tensor], limit: float) -> list[dict[str, Tensor]]:
    """Runs of at most `limit` bytes. A larger tensor stands alone."""
    runs: list[dict[str, Tensor]] = []
    filled = 0
    for name, tensor in tensors.items():
        if not runs or filled + byte_size(tensor) > limit:
            runs.append({})
            filled = 0
        runs[-1][name] = tensor
        filled += byte_size(tensor)
    return runs


def write_tensors(path: Path, tensors: Mapping[str, Tensor], values: Iterable[Tensor]) -> str:
    """Write, sync, and return the sha256. `tensors` give names, shapes and types, and `values` follow their order."""
    digest = hashlib.sha256()
    with path.open("wb") as file, ThreadPoolExecutor(1) as hasher:
        for chunk in _chunks(tensors, values):
            hashed = hasher.submit(digest.update, chunk)
            file.write(chunk)
            if hasattr(os, "posix_fadvise") and len(chunk) >= _WORTH_SENDING:  # the disk then works while we hash
                os.posix_fadvise(file.fileno(), file.tell() - len(chunk), len(chunk), os.POSIX_FADV_DONTNEED)
            hashed.result()
        file.flush()
        os.fsync(file.fileno())
    return digest.hexdigest()


def _chunks(tensors: Mapping[str, Tensor], values: Iterable[Tensor]) -> Iterator[memoryview]:
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    start = 0
    for name, tensor in tensors.items():
        end = start + byte_size(tensor)
        header[name] = {"dtype": _DTYPE_NAMES[tensor.dtype], "shape": full_shape(tensor), "data_offsets": [start, end]}
        start = end
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % 64)  # a mapped tensor is then as well aligned as an allocated one
    yield memoryview(struct.pack("<Q", len(text)) + text)
    for value in values:
        for chunk in value.detach().reshape(-1).view(torch.uint8).split(_CHUNK_BYTES):
            yield chunk.cpu().numpy().data
