"""One `--dataset` entry, from its files to checked samples: each file's template, and the reader that it calls for."""

import functools
import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from vlsft.console import progress_bar
from vlsft.data.chat.cells import is_chat, rename_columns
from vlsft.data.chat.coordinates import check_prompt
from vlsft.data.chat.reader import ChatReader
from vlsft.data.dataset_cache import Dataset, recall_dataset, remember_dataset
from vlsft.data.episode import Episode
from vlsft.data.groups import group_samples
from vlsft.data.image_store import ImageStore
from vlsft.data.images import ImageFinder
from vlsft.data.prompt import render_episode
from vlsft.data.records import SUFFIXES, Progress, Record, read_records
from vlsft.data.sample import Origin, Problem, Sample
from vlsft.data.settings import Settings
from vlsft.data.spec import Files
from vlsft.data.templates import (
    NoTemplateFits,
    Template,
    load_template,
    pick_template,
    read_episodes,
    with_default_split,
)
from vlsft.data.templates.hooks import nearby
from vlsft.data.templates.tfrecord import is_tfrecord, read_tfrecord
from vlsft.errors import UserError
from vlsft.gui.frames import Frame

_RECORDS_TO_PICK_BY = 20
_TFRECORDS_TO_PICK_BY = 2  # each holds an episode's screenshots


def read_dataset(files: Files, template: str | None, settings: Settings) -> Dataset:
    paths = [str(path) for path in files.paths]
    key = repr((files.name, str(files.root), files.listed, paths, os.getcwd(), template, settings.key))
    if dataset := recall_dataset(key, files.name):
        return dataset
    store = ImageStore(os.path.abspath(files.root / files.name), size_only=not settings.need_images)
    # A user's own template may be followed by `:SPLIT`.
    for path in (*paths, *(map(os.path.expanduser, (template, template.rpartition(":")[0])) if template else ())):
        store.watch(path)
    try:
        dataset = _Reading(files, template, settings, store).run()
    finally:
        stamps = store.save()  # also after a stop for a missing flag, so that the next try is quick
    if stamps is not None:
        remember_dataset(key, dataset, stamps)
    return dataset


class _Reading:
    def __init__(self, files: Files, template: str | None, settings: Settings, store: ImageStore) -> None:
        self._files, self._template, self._settings, self._store = files, template, settings, store
        self._dataset = Dataset()
        self._chat_readers: dict[Frame | None, ChatReader] = {}
        self._templates: Counter[str] = Counter()
        self._rules: Counter[str] = Counter()
        self._unfit: list[str] = []
        self._remarks: dict[str, None] = {}  # each once, in order
        self._episodes: set[str] = set()
        self._context_steps = self._assumed_sizes = 0

    def run(self) -> Dataset:
        dataset, lengths = self._dataset, [_length(path) for path in self._files.paths]
        title, shape = f"Checking {self._files.name}", "{l_bar}{bar}| {elapsed}<{remaining}"
        with progress_bar(None, title, sum(lengths), bar_format=shape) as bar:
            done = 0
            for path, length in zip(self._files.paths, lengths, strict=True):
                self._read_file(path, functools.partial(_advance, bar, done, length))
                done += length
        if self._unfit and not self._templates and not dataset.problems:
            raise UserError(self._unfit[0])
        dataset.notes = self._notes()
        self._withdraw([problem for reader in self._chat_readers.values() for problem in reader.late_problems()])
        dataset.samples = group_samples(dataset.samples, [not sample.group for sample in dataset.samples])
        dataset.episodes = len(self._episodes)
        dataset.dialects = dict(sum((reader.dialects for reader in self._chat_readers.values()), Counter[str]()))
        return dataset

    def _withdraw(self, problems: list[Problem]) -> None:
        dataset, bad = self._dataset, {Origin(problem.file, problem.record) for problem in problems}
        withdrawn = bad and {sample.origin for sample in dataset.samples if sample.origin in bad}
        if withdrawn:
            dataset.samples = [sample for sample in dataset.samples if sample.origin not in withdrawn]
            dataset.problems += [problem for problem in problems if Origin(problem.file, problem.record) in withdrawn]

    def _read_file(self, path: Path, progress: Progress) -> None:
        records, head = self._open(path, progress)
        first = [record[1] for record in head if not isinstance(record, Problem)]
        if not first:
            if not head:
                self._unfit.append(f"{path} holds no records.")
            self._dataset.problems += [record for record in head if isinstance(record, Problem)]
            return
        try:
            template = self._template_for(first, path)
        except NoTemplateFits as error:
            if not self._files.listed:
                raise
            self._unfit.append(str(error))
            return
        self._templates[template.name] += 1
        options = self._settings.options
        finder = ImageFinder(
            path,
            options.image_root,
            required=self._settings.need_images,
            store=self._store,
            threads=options.dataset_num_proc,
        )
        several = len(self._files.paths) > 1
        id_prefix = f"{path.relative_to(self._files.root).with_suffix('').as_posix()}/" if several else ""
        if template.kind == "chat":
            self._read_chat(records, finder, template, id_prefix)
        else:
            episodes = read_episodes(self._with_split(template, finder), records, finder, self._remarks.setdefault)
            self._read_episodes(episodes, id_prefix)
        self._rules.update(finder.rules)

    def _with_split(self, template: Template, finder: ImageFinder) -> Template:
        if not self._files.listed or not template.splits or template.split:
            return template
        for candidate in nearby(finder.file, template.splits):
            finder.watch(candidate)
        template = with_default_split(template, finder.file, self._settings.held_out)
        if template.split:
            way = f"{template.name}:SPLIT::PATH takes others, and {template.name}:all::PATH all"
            self._remarks[f"took the {template.split} episodes of {template.splits} ({way})"] = None
        return template

    def _open(self, path: Path, progress: Progress) -> tuple[Iterator[Record | Problem], list[Record | Problem]]:
        """All the records, and the first few of them."""
        progress(0)
        binary = path.suffix.lower() not in SUFFIXES and is_tfrecord(path)
        records = read_tfrecord(path) if binary else read_records(path, progress)
        if columns := self._settings.options.columns:
            records = (
                one if isinstance(one, Problem) else (one[0], rename_columns(one[1], columns)) for one in records
            )
        head, wanted = [], _TFRECORDS_TO_PICK_BY if binary else _RECORDS_TO_PICK_BY
        for record in records:
            head.append(record)
            if not (wanted := wanted - (not isinstance(record, Problem))):
                break
        return itertools.chain(head, records), head

    def _template_for(self, first: list[dict], path: Path) -> Template:
        if self._template:
            return load_template(self._template, first, str(path))
        try:
            return pick_template(first, str(path))
        except NoTemplateFits:
            if any(is_chat(record, self._settings.need_answers) for record in first):
                return load_template("ms_swift")
            raise

    def _read_chat(
        self, records: Iterable[Record | Problem], finder: ImageFinder, template: Template, id_prefix: str
    ) -> None:
        if template.frame not in self._chat_readers:
            self._chat_readers[template.frame] = ChatReader(self._files.name, self._settings, template.frame)
        for item in self._chat_readers[template.frame].read(records, finder, id_prefix):
            if isinstance(item, Problem):
                self._dataset.problems.append(item)
                continue
            self._dataset.samples.append(item)
            if item.group:
                self._episodes.add(item.group)

    def _read_episodes(self, episodes: Iterable[Episode | Problem], id_prefix: str) -> None:
        settings, dataset, convention = self._settings, self._dataset, self._settings.convention
        prompt = convention.prompt
        for text in (prompt.system if convention.system is None else convention.system, prompt.user, prompt.opening):
            check_prompt(text or "", convention.frame, self._files.name)
        for episode in episodes:
            if isinstance(episode, Problem):
                dataset.problems.append(episode)
                continue
            self._episodes.add(episode.id)
            self._context_steps += sum(not step.labelled for step in episode.steps)
            self._assumed_sizes += sum(step.usable_frames is not None for step in episode.steps)
            lone = episode.goal is None and any(step.screenshot.path == episode.id for step in episode.steps)
            for item in render_episode(episode, convention, settings.resize):
                if isinstance(item, Sample):
                    name = id_prefix + item.id if item.id == str(item.origin.record) else item.id
                    item = self._accepted(
                        replace(item, id=name, dataset=self._files.name, group="" if lone else item.group)
                    )
                if isinstance(item, Problem):
                    dataset.problems.append(item)
                else:
                    dataset.samples.append(item)
                    dataset.rendered += 1

    def _accepted(self, sample: Sample) -> Sample | Problem:
        try:
            for screenshot in sample.screenshots:
                self._settings.accepted(screenshot)
        except ValueError as error:
            return Problem(sample.origin.file, sample.origin.record, f"step {sample.id}: {error}")
        return sample

    def _notes(self) -> list[str]:
        def tally(counts: Counter[str]) -> str:
            listed = [f"{what} ({files:,} files)" if files > 1 else what for what, files in counts.most_common(3)]
            return "; ".join(listed) + (f"; and {len(counts) - 3:,} more" if len(counts) > 3 else "")

        context, assumed, unfit = self._context_steps, self._assumed_sizes, self._unfit
        notes = [
            self._templates and f"template {tally(self._templates)}",
            self._rules and f"image {tally(self._rules)}",
            *self._remarks,
            unfit and f"left out {len(unfit):,} file(s). The first: {unfit[0]}",
            context and f"{context:,} step(s) are flagged as wrong or have no target, and give no sample",
            assumed and f"{assumed:,} step(s) have no image and no stated size",
        ]
        concluded = [note for reader in self._chat_readers.values() for note in reader.conclude()]
        return [f"{self._files.name}: {note}" for note in notes if note] + concluded


def _advance(bar: tqdm, done: int, length: int, share: float) -> None:
    bar.update(done + int(share * length) - bar.n)


def _length(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}") from None
