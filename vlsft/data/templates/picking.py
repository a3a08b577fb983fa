"""Which template, and which of its forms, a file has."""

import functools
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vlsft.data.records import read_records
from vlsft.data.sample import Problem
from vlsft.data.templates import values
from vlsft.data.templates.paths import Expression, Lookup
from vlsft.data.templates.schema import Template
from vlsft.data.templates.screen import corners
from vlsft.data.yaml_files import find_file, read_documents, shipped_files
from vlsft.errors import UserError

_Records = Sequence[dict[str, Any]]


class NoTemplateFits(UserError):
    pass


@functools.cache
def shipped_templates() -> dict[str, list[Template]]:
    return {name: _forms(name) for name in shipped_files("datasets")}


def _forms(name_or_path: str | Path) -> list[Template]:
    """`NAME:SPLIT` keeps the episodes of one split."""
    name, split = str(name_or_path), None
    if not Path(name).exists() and (parted := re.fullmatch(r"(.+):(\w+)", name)):
        name, split = parted.groups()
    path = _find(name)
    forms = _read_forms(path, name, path.stat().st_mtime_ns if path.exists() else 0)
    return [form.model_copy(update={"split": split}) for form in forms] if split else forms


@functools.lru_cache(maxsize=64)
def _find(name: str) -> Path:
    return find_file(name, "datasets", "shipped dataset template")


@functools.lru_cache(maxsize=64)
def _read_forms(path: Path, name: str, modified_ns: int) -> list[Template]:
    return read_documents(path, Template, name=name)


def load_template(name_or_path: str | Path, records: _Records = (), file: str | Path = "") -> Template:
    """The named template, in the form that the first `records` of `file` have."""
    forms, lookup = _forms(name_or_path), Lookup(file)
    if not records:
        return forms[0]
    if fitting := [form for form in forms if _count(form.keys, records, lookup)]:
        return max(fitting, key=lambda form: (_score(form, records, lookup), _count(form.keys, records, lookup)))
    wanted = "; or ".join(", ".join(f"`{key.written}`" for key in form.keys) for form in forms)
    others = " or ".join(dict.fromkeys(form.name for form in _best(records, lookup)))
    raise UserError(
        f"{file} is not in a form that {name_or_path} reads. That needs {wanted}. The file has {_keys(records)}"
        + (f", which fits {others}." if others else ".")
    )


def pick_template(records: _Records, file: str | Path) -> Template:
    """The shipped template that the first `records` of `file` fit. It never guesses between two that disagree."""
    best = _best(records, Lookup(file))
    if not best:
        raise NoTemplateFits(
            f"No template fits {file}, whose records have {_keys(records)}. `vlsft data templates` lists those that "
            "are shipped, and docs/templates.md shows how to describe your own format in one YAML file."
        )
    if len({form.name for form in best}) > 1 and any(form.kind != "chat" for form in best):
        choices = " or ".join(f"{form.name}::{file}{_reading(form)}" for form in best)
        raise UserError(f"{file} fits several templates, which read it differently. Name one: {choices}.")
    return best[0]


def records_folder(folder: Path, name_or_path: str | Path | None = None) -> Path:
    """Where a downloaded dataset keeps its records apart from its other JSON files, or else `folder`."""
    forms = _forms(name_or_path) if name_or_path else itertools.chain(*shipped_templates().values())
    for form in forms:
        if not form.records_folder:
            continue
        # An archive may have been unpacked into a folder of its own.
        found = [folder / form.records_folder] if (folder / form.records_folder).is_dir() else []
        found = found or list(folder.glob(f"*/{form.records_folder}/"))
        if len(found) == 1 and (name_or_path or _holds(form, found[0])):
            return found[0]
    return folder


def _holds(form: Template, folder: Path) -> bool:
    for file in itertools.islice(folder.rglob("[!.]*.json"), 5):
        first = next(read_records(file), None)
        if first and not isinstance(first, Problem) and _score(form, [first[1]], Lookup(file)):
            return True
    return False


def _best(records: _Records, lookup: Lookup) -> list[Template]:
    forms = [form for listed in shipped_templates().values() for form in listed if not form.by_name_only]
    scores = [_score(form, records, lookup) for form in forms]
    # A few bad records must not decide between two readings.
    return [form for form, score in zip(forms, scores, strict=True) if score * 2 > max(scores)]


def _score(form: Template, records: _Records, lookup: Lookup) -> int:
    """How many records have the form's keys, and values that it can read."""
    fitting = [
        record
        for record in records
        if _count(form.keys, [record], lookup)
        and (form.when is None or values.is_true(_try(form.when, record, lookup)))
    ]
    return len(fitting) if fitting and _boxes_fit(form, fitting, lookup) else 0


def _count(keys: Sequence[Expression], records: _Records, lookup: Lookup) -> int:
    return sum(all(_try(key, record, lookup) is not None for key in keys) for record in records)


def _try(where: Expression, record: dict[str, Any], lookup: Lookup) -> Any:
    try:
        return lookup(where, record)
    except ValueError:
        return None


def _boxes_fit(form: Template, records: _Records, lookup: Lookup) -> bool:
    """Grounding sets have the same keys and different boxes, and often the values rule a reading out."""
    if form.action or form.box is None:
        return True
    verdicts = []
    for record in records:
        try:
            boxes = corners(lookup(form.box.path, record), form.box.form)
        except ValueError:
            continue
        for box in boxes:
            in_order = box.left <= box.right and box.top <= box.bottom
            relative = max(box) <= 2.1 and any(side % 1 for side in box)  # a share plus a share is at most 2
            verdicts.append(in_order and relative == (form.frame == "norm1"))
    return sum(verdicts) >= 0.75 * len(verdicts)


def _reading(form: Template) -> str:
    return f" (boxes are {form.box.form} in {form.box.frame or form.frame})" if form.box else ""


def _keys(records: _Records) -> str:
    keys = list(dict.fromkeys(key for record in records for key in record))
    return f"the keys {', '.join(map(values.brief, keys[:30]))}" if keys else "no keys"
