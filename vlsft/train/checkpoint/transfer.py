"""Move an engine's tensors into files, and check that they read back."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor

from vlsft.errors import RunError
from vlsft.model.save import WeightFiles
from vlsft.model.tensor_files import write_tensors
from vlsft.train.engine import Engine

_FILES_AT_ONCE = 4


def write_files(folder: Path, engine: Engine, weights: WeightFiles, state: WeightFiles, first: bool) -> dict[str, str]:
    """The first rank writes the weights while each rank writes its own state. Returns this rank's hashes."""
    if engine.stage < 3:  # nothing is gathered, so the weight files can be hashed side by side as well
        weights, state = {}, (weights if first else {}) | state
    with ThreadPoolExecutor(_FILES_AT_ONCE) as pool, _weight_values(engine, weights) as values:
        pending = {name: pool.submit(write_tensors, folder / name, own, own.values()) for name, own in state.items()}
        hashes = {
            name: write_tensors(folder / name, tensors, islice(values, len(tensors)))
            for name, tensors in (weights.items() if first else ())
        }
    return hashes | {name: future.result() for name, future in pending.items()}


def read_back(folder: Path, engine: Engine, weights: WeightFiles, state: WeightFiles, first: bool) -> int:
    """Compare what the safetensors library reads with the live tensors. Returns how many this rank compared."""
    with _weight_values(engine, weights) as values:
        compared = sum(_compare(folder / name, own, values) for name, own in weights.items() if first)
    return compared + sum(_compare(folder / name, own, iter(own.values())) for name, own in state.items())


def _compare(path: Path, names: Iterable[str], values: Iterator[Tensor]) -> int:
    count = 0
    for name, value in zip(names, values, strict=False):  # `values` goes on into the next file
        with safe_open(path, "pt") as file:  # opened anew, so that mapped pages do not pile up
            if not torch.equal(file.get_tensor(name).to(value.device), value):  # NaN is unequal to itself
                cause = "holds NaN" if value.isnan().any() else "did not read back as it was written"
                raise RunError(f"{name} in {path.name} {cause}, so no checkpoint was saved")
        count += 1
    return count


@contextmanager
def _weight_values(engine: Engine, weights: WeightFiles) -> Iterator[Iterator[Tensor]]:
    """Gathering is collective under ZeRO-3, so a rank that needs no more values, or has failed, still takes part."""
    values = engine.whole_values(tensor for tensors in weights.values() for tensor in tensors.values())
    try:
        yield values
    finally:
        deque(values, maxlen=0)
