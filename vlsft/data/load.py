"""`--dataset` entries in, checked samples and every problem out. All ranks get the same result."""

import contextlib
import gc
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from vlsft.data.chat_prompt import prompt_like
from vlsft.data.convention import Convention
from vlsft.data.dataset import read_dataset
from vlsft.data.dataset_cache import Dataset
from vlsft.data.groups import UNNAMED, group_samples
from vlsft.data.prompt import DEFAULT_DIALECT
from vlsft.data.sample import Problem, Sample
from vlsft.data.settings import Settings
from vlsft.data.spec import Files, find_files, parse_spec
from vlsft.data.split import seeded_rank
from vlsft.errors import UserError
from vlsft.gui.frames import Frame
from vlsft.gui.resize import ResizeRule
from vlsft.options.data import DataOptions

MAX_COUNT = 20_000_000  # for `PATH#N`


@dataclass(frozen=True)
class Loaded:
    samples: list[Sample]
    problems: list[Problem]
    episodes: int
    notes: list[str]  # what was chosen or left out, for the user to read
    convention: Convention  # with the dialect of the samples' answers


def load_samples(
    specs: Sequence[str],
    options: DataOptions,
    convention: Convention,
    resize: ResizeRule | None,
    *,
    model_frame: Frame = "resized",
    held_out: bool = False,
    need_images: bool = True,
    need_answers: bool = True,
) -> Loaded:
    """Bad rows are collected. What concerns a whole file, such as points in no declared frame, raises UserError."""
    if options.image_root and not os.path.isdir(os.path.expanduser(options.image_root)):
        raise UserError(f"--image_root {options.image_root} is not a folder.")
    settings = Settings(options, convention, resize, model_frame, held_out, need_images, need_answers)
    parsed = [parse_spec(spec) for spec in specs]
    if any((spec.count or 0) > MAX_COUNT for spec in parsed):
        raise UserError(f"The count after # in --dataset may be at most {MAX_COUNT:,}.")
    found = _with_distinct_names([find_files(spec, held_out) for spec in parsed])
    with _rare_collections():
        datasets = [read_dataset(files, spec.template, settings) for spec, files in zip(parsed, found, strict=True)]
        samples: list[Sample] = []
        notes: list[str] = []
        by_content: list[bool] = []
        for spec, files, dataset in zip(parsed, found, datasets, strict=True):
            taken = _take(dataset.samples, spec.count, options.data_seed)
            notes += [files.note] if files.note else []
            notes += dataset.notes
            if len(datasets) > 1:
                by_content += [one.group.startswith(UNNAMED) for one in taken]
                taken = [replace(one, id=f"{files.name}/{one.id}", group=f"{files.name}/{one.group}") for one in taken]
            samples += taken
        samples = _with_distinct_ids(group_samples(samples, by_content) if by_content else samples)
    dialect, dialect_notes = _dialect(datasets, options, convention)
    if resize and not (held_out or options.prompt or any(dataset.rendered for dataset in datasets)):
        convention = replace(convention, prompt=prompt_like(samples, resize) or convention.prompt)
    return Loaded(
        samples,
        [problem for dataset in datasets for problem in dataset.problems],
        sum(dataset.episodes for dataset in datasets),
        notes + dialect_notes,
        replace(convention, dialect=dialect),
    )


@contextlib.contextmanager
def _rare_collections() -> Iterator[None]:
    """Samples hold no cycles, and walking them again and again would be much of the time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(20_000, 100, 100)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _with_distinct_names(found: list[Files]) -> list[Files]:
    """a/train.json and b/train.json become a/train and b/train."""
    uses = Counter(files.name for files in found)
    names = [files.name if uses[files.name] == 1 else f"{files.parent_name}/{files.name}" for files in found]
    return [replace(files, name=name) for files, name in zip(found, _distinct(names), strict=True)]


def _with_distinct_ids(samples: list[Sample]) -> list[Sample]:
    ids = _distinct([sample.id for sample in samples])
    return [one if one.id == new else replace(one, id=new) for one, new in zip(samples, ids, strict=True)]


def _distinct(names: list[str]) -> list[str]:
    """A name's second use becomes NAME~2, and so on."""
    taken = set(names)
    if len(taken) == len(names):
        return names
    uses: Counter[str] = Counter()
    distinct = []
    for name in names:
        uses[name] += 1
        while uses[name] > 1 and f"{name}~{uses[name]}" in taken:
            uses[name] += 1
        distinct.append(name if uses[name] == 1 else f"{name}~{uses[name]}")
    return distinct


def _take(samples: list[Sample], count: int | None, seed: int) -> list[Sample]:
    """Whole copies, then a seeded choice in the file's order. A copy stays in its original's group."""
    if count is None or not samples:
        return samples
    copies, rest = divmod(count, len(samples))
    chosen = sorted(range(len(samples)), key=lambda index: seeded_rank(seed, str(index)))[:rest]
    return samples * copies + [samples[index] for index in sorted(chosen)]


def _dialect(datasets: list[Dataset], options: DataOptions, convention: Convention) -> tuple[str | None, list[str]]:
    """The one that most answers are in, since chat rows keep their wording whatever was asked for."""
    counts: Counter[str] = Counter()
    for dataset in datasets:
        counts += Counter(dataset.dialects) + Counter({convention.dialect or DEFAULT_DIALECT: dataset.rendered})
    rendered = any(dataset.rendered for dataset in datasets)
    if rendered or options.dialect or not counts:
        dialect = convention.dialect or (DEFAULT_DIALECT if rendered else None)
    else:
        dialect = counts.most_common(1)[0][0]
    if others := [f"{count:,} in {name}" for name, count in counts.most_common() if name != dialect]:
        return dialect, [f"The dialect is {dialect}, and chat rows keep their own wording: {', '.join(others)}."]
    return dialect, []
