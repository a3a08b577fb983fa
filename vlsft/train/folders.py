"""Folders that appear whole and vanish whole, whenever the process is killed or the machine stops."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from vlsft.console import say

_UNFINISHED = ".unfinished"


def staging_path(folder: Path) -> Path:
    """Hidden, so that no search for `checkpoint-*` finds it."""
    return folder.with_name(f".{folder.name}{_UNFINISHED}")


def publish(folder: Path) -> None:
    """Sync the staged folder and give it its name."""
    staged = staging_path(folder)
    for path in (*staged.rglob("*"), staged):
        _sync(path)
    staged.rename(folder)
    _sync(folder.parent)


def remove(folder: Path) -> None:
    shutil.rmtree(folder.rename(staging_path(folder)))


def clear_unfinished(run_folder: Path) -> None:
    for leftover in run_folder.glob(staging_path(Path("checkpoint-*")).name):
        shutil.rmtree(leftover)


def set_aside(run_folder: Path, paths: Sequence[Path], copies: Sequence[Path] = ()) -> None:
    """Move what is in the way to a new subfolder, with `copies` of files that are about to change."""
    aside = run_folder / f"set-aside-{max(numbered(run_folder, 'set-aside-([0-9]+)').values(), default=0) + 1}"
    aside.mkdir()
    for path in filter(Path.exists, copies):
        shutil.copy2(path, aside)
    for path in paths:
        path.rename(aside / path.name)
    say(f"Moved {', '.join(path.name for path in paths)} to {aside}.")


def numbered(folder: Path, pattern: str) -> dict[Path, int]:
    """The subfolders whose whole name matches, with the number in it, from the lowest to the highest."""
    matches = {path: re.fullmatch(pattern, path.name) for path in folder.glob("*") if path.is_dir()}
    numbers = {path: int(match[1]) for path, match in matches.items() if match}
    return dict(sorted(numbers.items(), key=lambda item: item[::-1]))


def checkpoints_in(run_folder: Path) -> dict[Path, int]:
    return numbered(run_folder, r"checkpoint-(\d+)")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
