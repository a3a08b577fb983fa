"""Masters and optimizer state. Each rank writes the elements that it holds, and reads those that it needs.

A piece is named KIND/PARAMETER/START, where START counts elements of the flattened parameter. Nothing in it tells of
ranks or stages, so any layout can be filled from any other.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from safetensors import safe_open
from torch import Tensor

from vlsft.errors import UserError
from vlsft.model.save import WeightFiles
from vlsft.model.tensor_files import split_by_size
from vlsft.model.weights import read_shapes
from vlsft.train.checkpoint.manifest import Manifest
from vlsft.train.engine import Engine

STATE_FOLDER = "optimizer"  # apart from the weights, since servers load every safetensors file beside the config
_FILE_BYTES = 2**30


class _Piece(NamedTuple):
    path: Path
    key: str
    start: int
    end: int


def state_files(engine: Engine, weights: WeightFiles, rank: int) -> WeightFiles:
    """This rank's files, as views of the live state."""
    names = saved_names(weights)
    by_kind: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for shard in engine.shards:
        for kind, tensor in engine.optimizer.tensors_of(shard).items() if shard.size else ():
            by_kind[kind][f"{kind}/{names[shard.parameter]}/{shard.start}"] = tensor
    return {
        f"{STATE_FOLDER}/{kind}-{rank:05}-{number:03}.safetensors": tensors
        for kind, pieces in by_kind.items()
        for number, tensors in enumerate(split_by_size(pieces, _FILE_BYTES))
    }


def tensor_files(manifest: Manifest, of_optimizer: bool) -> list[str]:
    """The checkpoint's state files, or else its weight files."""
    names = (name for name in manifest["files"] if name.endswith(".safetensors"))
    return [name for name in names if name.startswith(f"{STATE_FOLDER}/") == of_optimizer]


def load_state(engine: Engine, weights: WeightFiles, paths: list[Path]) -> None:
    pieces: dict[str, list[_Piece]] = defaultdict(list)
    for path in paths:
        for key, (size,) in read_shapes([path]).items():
            tensor_name, _, start = key.rpartition("/")
            pieces[tensor_name].append(_Piece(path, key, int(start), int(start) + size))
    names = saved_names(weights)
    for shard in engine.shards:
        for kind, target in engine.optimizer.tensors_of(shard).items():
            _fill(target, shard.start, pieces, f"{kind}/{names[shard.parameter]}")


def load_masters_from_weights(engine: Engine, weights: WeightFiles, paths: list[Path]) -> None:
    """For a resume with a fresh optimizer."""
    homes = {name: path for path in paths for name in read_shapes([path])}
    names = saved_names(weights)
    for shard in engine.shards:
        with safe_open(homes[names[shard.parameter]], "pt") as file:
            flat = file.get_tensor(names[shard.parameter]).view(-1)
            shard.of(shard.partition).copy_(flat.narrow(0, shard.start, shard.size))


def saved_names(weights: WeightFiles) -> dict[Tensor, str]:
    return {tensor: name for tensors in weights.values() for name, tensor in tensors.items()}


def _fill(target: Tensor, start: int, pieces: Mapping[str, list[_Piece]], name: str) -> None:
    missing = len(target)
    for piece, low, high in _overlaps(pieces.get(name, []), start, start + len(target)):
        with safe_open(piece.path, "pt") as file:  # opened anew, so that mapped pages do not pile up
            target[low - start : high - start].copy_(file.get_slice(piece.key)[low - piece.start : high - piece.start])
        missing -= high - low
    if missing:
        raise UserError(f"the checkpoint's optimizer state lacks {name}")


def _overlaps(pieces: list[_Piece], start: int, end: int) -> Iterator[tuple[_Piece, int, int]]:
    for piece in pieces:
        low, high = max(start, piece.start), min(end, piece.end)
        if low < high:
            yield piece, low, high
