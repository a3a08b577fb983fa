"""The published split of a dataset whose files mix training and test episodes."""

import functools
import json
import os
from collections.abc import Callable
from pathlib import Path

from vlsft.data.images import ImageFinder
from vlsft.data.templates.hooks import nearby
from vlsft.data.templates.schema import Template
from vlsft.data.yaml_files import suggest
from vlsft.errors import UserError

EVERY_SPLIT = "all"


def with_default_split(template: Template, file: Path, held_out: bool) -> Template:
    """For a whole folder, which would otherwise train on its test episodes."""
    if template.split or not (path := _split_file(template, file, os.path.isfile)):
        return template
    wanted = ("validation", "test") if held_out else ("train",)
    return template.model_copy(update={"split": next((name for name in wanted if name in _splits(path)), wanted[-1])})


def split_filter(template: Template, finder: ImageFinder) -> Callable[[str | None], bool]:
    """Whether an episode is in the template's split. One that no split lists counts as training data."""
    if template.split in (None, EVERY_SPLIT):
        return lambda episode: True
    if not (path := _split_file(template, finder.file, finder.watch)):
        cause = f"no {template.splits} is beside it or in the two folders above" if template.splits else "it has none"
        raise UserError(f"{finder.file}: the split {template.split!r} cannot be chosen, since {cause}.")
    splits = _splits(path)
    if template.split not in splits:
        raise UserError(
            f"{path} has no split {template.split!r}; {suggest(str(template.split), [*splits, EVERY_SPLIT])}"
        )
    chosen = splits[template.split]
    unlisted = template.split == "train"
    return lambda episode: episode in chosen or (unlisted and not any(episode in ids for ids in splits.values()))


def _split_file(template: Template, file: Path, is_file: Callable[[str], bool]) -> str | None:
    return next(filter(is_file, nearby(file, template.splits)), None) if template.splits else None


def _splits(path: str) -> dict[str, set[str]]:
    return _read_splits(path, os.stat(path).st_mtime_ns)


@functools.lru_cache(maxsize=4)
def _read_splits(path: str, modified_ns: int) -> dict[str, set[str]]:
    try:
        listed = json.loads(Path(path).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"{path} cannot be read: {error}") from None
    if not isinstance(listed, dict) or not all(isinstance(ids, list) for ids in listed.values()):
        raise UserError(f"{path} must map the name of each split to a list of episode ids.")
    return {name: {str(episode).removesuffix(".json") for episode in ids} for name, ids in listed.items()}
