"""`manifest.json`: what a checkpoint is, and the hashes that show it to be whole."""

import hashlib
import json
import platform
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

import vlsft
from vlsft.encoding.files import read_json, write_json
from vlsft.errors import UserError
from vlsft.model.ranks import Ranks

FORMAT_VERSION = 1
MANIFEST_FILE = "manifest.json"
_OWN_HASH = "manifest_sha256"

Manifest = dict[str, Any]


class DamagedCheckpointError(UserError):
    """A file of a checkpoint is not what was saved."""


def write_manifest(folder: Path, content: Manifest) -> None:
    manifest = {"format": "vlsft-checkpoint", "format_version": FORMAT_VERSION, **content}
    write_json(folder / MANIFEST_FILE, manifest | {_OWN_HASH: _content_hash(manifest)})


def read_manifest(folder: Path) -> Manifest:
    if not folder.is_dir():
        raise UserError(f"the checkpoint {folder} does not exist on {platform.node()}")
    if not (folder / MANIFEST_FILE).exists():
        if (folder / "progress.json").exists():
            raise damaged(folder, [f"{MANIFEST_FILE} is missing"])
        raise UserError(
            f"{folder} has no {MANIFEST_FILE}, so it is no checkpoint of `vlsft sft`. "
            "To train on from its weights, name it as --model, or as --adapters if it is an adapter"
        )
    try:
        manifest = read_json(folder / MANIFEST_FILE)
    except UserError:
        raise damaged(folder, [f"{MANIFEST_FILE} cannot be read"]) from None
    if manifest.pop(_OWN_HASH, None) != _content_hash(manifest):
        raise damaged(folder, [f"{MANIFEST_FILE} has changed"])
    if manifest["format_version"] > FORMAT_VERSION:
        raise UserError(f"{folder} has format version {manifest['format_version']}, which needs a newer vlsft")
    return manifest


def check_files(folder: Path, manifest: Manifest, names: Iterable[str]) -> None:
    if faults := file_faults(folder, manifest, names):
        raise damaged(folder, faults)


def file_faults(folder: Path, manifest: Manifest, names: Iterable[str]) -> list[str]:
    """What is wrong with each of these files, if anything."""

    def fault(name: str) -> str | None:
        saved = manifest["files"][name]
        if not (folder / name).is_file():
            return f"{name} is missing"
        if (size := (folder / name).stat().st_size) != saved["bytes"]:
            return f"{name} has {size:,} bytes, not {saved['bytes']:,}"
        return None if file_hash(folder / name) == saved["sha256"] else f"{name} has changed: its sha256 differs"

    with ThreadPoolExecutor(4) as pool:
        return list(filter(None, pool.map(fault, names)))


def damaged(folder: Path, faults: list[str]) -> DamagedCheckpointError:
    return DamagedCheckpointError(f"the checkpoint {folder} is damaged: {'; '.join(faults)}")


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_hash(folder: Path, paths: Iterable[Path]) -> str:
    return _content_hash({path.relative_to(folder).as_posix(): file_hash(path) for path in paths if path.exists()})


def environment(ranks: Ranks) -> Manifest:
    source = Path(vlsft.__file__).parent
    libraries = ("torch", "transformers", "deepspeed", "peft", "safetensors")
    return {
        "versions": {"vlsft": vlsft.__version__, "python": platform.python_version()}
        | {name: version(name) for name in libraries},
        "source_sha256": files_hash(source, source.rglob("*.py")),
        "device": torch.cuda.get_device_name(ranks.device) if ranks.device.type == "cuda" else "cpu",
        "ranks": ranks.size,
    }


def _content_hash(content: Manifest) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
