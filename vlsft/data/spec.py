"""What `--dataset` names: `[TEMPLATE::]PATH[#N]`, where the path is a file, a folder, a glob or a hub dataset."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from vlsft.data.hub import download_dataset, is_hub_name
from vlsft.data.records import SUFFIXES
from vlsft.data.templates import records_folder
from vlsft.data.templates.tfrecord import is_tfrecord
from vlsft.errors import UserError

_PICTURES = {".png", ".jpg", ".jpeg", ".webp"}
_SPLITS = {"train": "train", "validation": "validation", "valid": "validation", "val": "validation", "test": "test"}
# What the `datasets` library and LLaMA-Factory keep beside the data.
_METADATA = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json", "splits.json"}


@dataclass(frozen=True)
class Spec:
    path: str
    template: str | None = None
    count: int | None = None
    on_hub: bool = False


@dataclass(frozen=True)
class Files:
    name: str  # of the dataset
    root: Path
    paths: list[Path]
    listed: bool = False  # found in a folder, so that some may be no data at all
    note: str | None = None

    @property
    def parent_name(self) -> str:
        root = Path(os.path.abspath(self.root))
        return root.parent.name if root.name == self.name else root.name


def parse_spec(text: str) -> Spec:
    """A file whose name holds `#` or `::` is taken whole."""
    template, count, path = None, None, text
    if "::" in path and not _exists(path):
        template, path = path.split("::", 1)
    if (counted := re.fullmatch(r"(.+)#(-?[\d.]*)", path)) and not _exists(path):
        if not counted[2].isdigit() or int(counted[2]) == 0:
            raise UserError(f"Dataset {text}: the number after # is a count of samples, so a whole number above 0.")
        path, count = counted[1], int(counted[2])
    if template == "ms" or path.startswith("ms::"):
        raise UserError(f"Dataset {text}: ModelScope is not supported. Download the dataset and name its folder.")
    on_hub = template == "hf" or path.startswith("hf::")
    if not (path := path.removeprefix("hf::")):
        raise UserError(f"Dataset {text!r} names no path.")
    return Spec(path, None if template == "hf" else template, count, on_hub)


def _exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))


def find_files(spec: Spec, held_out: bool) -> Files:
    """`held_out` asks for a folder's validation or test split, and not for its training split."""
    written = os.path.expanduser(spec.path)
    path = Path(written)
    if not spec.on_hub:
        if os.path.isfile(path):
            return Files(path.stem, path.parent, [path])
        if os.path.isdir(path):
            return _from_folder(Path(os.path.abspath(path)).name, records_folder(path, spec.template), [], held_out)
        if os.path.exists(path):
            raise UserError(f"Dataset {spec.path} is not a regular file. Save the data to one first.")
        if glob.has_magic(written):
            return _from_glob(written)
        if not is_hub_name(written) or path.suffix.lower() in SUFFIXES:
            raise UserError(f"Dataset {spec.path} does not exist (the working folder is {Path.cwd()}).")
    name, _, subsets = spec.path.partition(":")
    wanted = subsets.split("/") if subsets else []
    return _from_folder(
        name.rpartition("/")[2], records_folder(download_dataset(name), spec.template), wanted, held_out
    )


def _is_data(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in SUFFIXES:
        return not path.name.endswith("_split.json")
    return suffix not in _PICTURES and is_tfrecord(path)


def _from_glob(pattern: str) -> Files:
    matches = [Path(match) for match in glob.glob(pattern, recursive=True)]
    inside = {file for match in matches if match.is_dir() for file in _walk(match)}
    paths = sorted(filter(_is_data, inside | {match for match in matches if match.is_file()}))
    if not paths:
        raise UserError(f"Dataset {pattern} matches no data file (the working folder is {Path.cwd()}).")
    root = next(parent for parent in Path(pattern).parents if not glob.has_magic(str(parent)))
    return Files(Path(os.path.abspath(root)).name, root, paths, listed=bool(inside))


def _walk(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise UserError(f"{error.filename} cannot be read: {error.strerror}")

    visited = set()
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__MACOSX")))
        yield from (Path(folder, name) for name in names if not name.startswith(".") and name not in _METADATA)


def _from_folder(name: str, root: Path, subsets: list[str], held_out: bool) -> Files:
    paths = sorted(filter(_is_data, _walk(root)))
    if not paths:
        raise UserError(f"{root} holds no JSON, JSONL, Parquet, CSV or TFRecord file. Unpack any archives first.")
    for subset in subsets:
        if not any(_in_subset(path.relative_to(root), subset) for path in paths):
            found = sorted({path.relative_to(root).parts[0] for path in paths})
            raise UserError(f"Dataset {name} has no subset {subset!r}. It holds {', '.join(found[:20])}.")
    if subsets:
        paths = [path for path in paths if any(_in_subset(path.relative_to(root), subset) for subset in subsets)]
    split_of = {path: _split_of(path.relative_to(root)) for path in paths}
    present = set(split_of.values())
    if len(present) == 1:
        return Files(name, root, paths, listed=True)
    # Reading every file would train on the test set.
    preferred = ("validation", "test", None) if held_out else ("train", None, "validation")
    split = next((split for split in preferred if split in present), "train")
    taken = {split} if held_out or split == "validation" else {"train", None}
    left = [str(path.relative_to(root)) for path in paths if split_of[path] not in taken]
    note = None
    if left:
        note = (
            f"{name}: left out {len(left)} file(s) of other splits, such as {left[0]}. A glob reads all that it names."
        )
    return Files(name, root, [path for path in paths if split_of[path] in taken], listed=True, note=note)


def _in_subset(path: Path, subset: str) -> bool:
    return any(re.match(rf"{re.escape(subset)}($|[-.])", part) for part in path.parts)


def _split_of(path: Path) -> str | None:
    return next((_SPLITS[word] for word in re.findall(r"[a-z]+", str(path).lower()) if word in _SPLITS), None)
