"""Records in, episodes out."""

import difflib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from vlsft.data.episode import Episode, Step
from vlsft.data.images import ImageFinder
from vlsft.data.records import Record
from vlsft.data.sample import Origin, Problem, Screenshot
from vlsft.data.templates import values
from vlsft.data.templates.paths import Lookup, absent
from vlsft.data.templates.schema import Template
from vlsft.data.templates.screen import Screen, size_of
from vlsft.data.templates.splits import split_filter
from vlsft.data.templates.targets import TargetReader, as_object
from vlsft.data.templates.views import crop_to_view
from vlsft.errors import UserError
from vlsft.gui.actions import Target
from vlsft.gui.frames import Frame
from vlsft.gui.geometry import Size

_BATCH = 256  # steps whose images are checked together
_LONGEST_PATH = 4096
_MISSPELLING = 0.82
_OPTIONAL = ("step", "id", "thought", "history", "size", "context_if", "skip_if", "box.path", "elements.path")
_NOTHING = Screenshot("", Size(1, 1))


class _Found(NamedTuple):
    origin: Origin
    episode: str | None
    goal: str | None
    place: int | None  # in its record, if that is a whole episode
    scope: dict[str, Any]  # the step's keys over its record's
    image: Any


@dataclass(slots=True)
class _Gathered:
    steps: dict[float, Step] = field(default_factory=dict)  # by their numbers
    seen: int = 0


def read_episodes(
    template: Template,
    records: Iterable[Record | Problem],
    finder: ImageFinder,
    note: Callable[[str], object] = lambda text: None,
) -> Iterator[Episode | Problem]:
    """The episodes of one file. A bad step is a Problem, and its episode goes on without it."""
    reader = _Reader(template, finder, note)
    batch: list[_Found] = []
    for record in reader.unwrapped(records) if template.records else records:
        if isinstance(record, Problem):
            yield record
            continue
        try:
            batch += reader.steps_of(*record)
        except ValueError as error:
            yield Problem(record[0].file, record[0].record, str(error))
            continue
        embedded = batch and not (isinstance(image := batch[-1].image, str) and len(image) < _LONGEST_PATH)
        if len(batch) >= _BATCH or embedded:
            yield from reader.gather(batch)
            batch = []
    yield from reader.gather(batch)
    yield from reader.episodes()


class _Reader:
    def __init__(self, template: Template, finder: ImageFinder, note: Callable[[str], object]) -> None:
        self._template, self._finder, self._note = template, finder, note
        self._lookup = Lookup(finder.file, finder.watch)
        self._in_split = split_filter(template, finder)
        self._targets = TargetReader(template, self._lookup)
        self._gathered: dict[tuple[str | None, int], _Gathered] = {}
        self._spelling_checked = bool(template.keys)  # `keys` has shown that the template fits

    def unwrapped(self, documents: Iterable[Record | Problem]) -> Iterator[Record | Problem]:
        """The items at the template's `records`, numbered as if they stood alone in the file."""
        where, numbers = self._template.records, itertools.count(1)
        assert where
        for document in documents:
            if isinstance(document, Problem):
                yield replace(document, record=next(numbers))
                continue
            (origin, outer), items = document, []
            try:
                items = self._lookup.need("records", where, outer, values.items)
            except ValueError as error:
                yield Problem(origin.file, next(numbers), str(error))
            for item, number in zip(items, numbers, strict=False):
                try:
                    yield Origin(origin.file, number), outer | as_object(item)
                except ValueError as error:
                    yield Problem(origin.file, number, str(error))

    def steps_of(self, origin: Origin, record: dict[str, Any]) -> list[_Found]:
        template, lookup = self._template, self._lookup
        steps = self._steps(record)
        episode, goal = None, None
        if template.episode:
            episode = lookup.need("episode id", template.episode, record, _words)
        elif steps is not None:
            episode = f"{self._finder.file.stem}-{origin.record}"
        if not self._in_split(episode):
            return []
        if template.goal:
            goal = lookup.need("goal", template.goal, record, _words)
        scopes = [(None, record)] if steps is None else [(at, record | step) for at, step in enumerate(steps)]
        return [
            _Found(origin, episode, goal, place, scope, values.single(lookup(template.image, scope)))
            for place, scope in scopes
        ]

    def _steps(self, record: dict[str, Any]) -> list[dict[str, Any]] | None:
        template, lookup = self._template, self._lookup
        if template.steps:
            return lookup.need("steps", template.steps, record, lambda at: [*map(as_object, values.items(at))] or None)
        if not template.step_lists:
            return None
        lists = {name: lookup.get(where, record, values.items) or [] for name, where in template.step_lists.items()}
        leader = next(iter(lists))
        if not lists[leader]:
            raise absent("steps", template.step_lists[leader], record)
        return [
            {name: listed[at] if at < len(listed) else None for name, listed in lists.items()}
            for at in range(len(lists[leader]))
        ]

    def gather(self, batch: list[_Found]) -> Iterator[Problem]:
        if batch and not self._spelling_checked:
            self._check_spelling({key for found in batch for key in found.scope})
        paths = [found.image for found in batch if isinstance(found.image, str) and len(found.image) < _LONGEST_PATH]
        self._finder.prefetch(paths, self._template.image_folders)
        for found in batch:
            name = None
            try:
                # Only records that are single steps join into an episode.
                apart = found.origin.record if found.place is not None or not found.episode else 0
                episode = self._gathered.setdefault((found.episode, apart), _Gathered())
                episode.seen += 1
                number = self._lookup.get(self._template.step, found.scope, values.number)
                number = episode.seen - 1 if number is None else number
                name = self._lookup.get(self._template.id, found.scope, _words)
                name = name or (found.episode and f"{found.episode}/{values.text(number)}")
                if number in episode.steps:
                    raise ValueError(f"episode {found.episode} has two steps numbered {values.text(number)}")
                episode.steps[number] = self._step(name or str(found.origin.record), found)
            except ValueError as error:
                yield Problem(found.origin.file, found.origin.record, f"step {name}: {error}" if name else str(error))

    def episodes(self) -> Iterator[Episode]:
        for (name, _), episode in self._gathered.items():
            if steps := tuple(episode.steps[number] for number in sorted(episode.steps)):
                yield Episode(name or steps[0].screenshot.path, steps[0].goal, steps)

    def _check_spelling(self, keys: set[str]) -> None:
        """A misspelt path to something optional, such as a box, would otherwise just find nothing."""
        self._spelling_checked, paths = True, self._template.paths
        unused = {key.casefold(): key for key in keys - {key for where in paths.values() for key in where.keys}}
        for name, where in paths.items():
            missing = where.keys and where.keys[0] not in keys
            if missing and (nearest := difflib.get_close_matches(where.keys[0].casefold(), unused, 1, _MISSPELLING)):
                raise UserError(
                    f"{self._template.name}: {name}: {self._finder.file} has no key {where.keys[0]!r}; "
                    f"did you mean {unused[nearest[0]]!r}?"
                )
            if missing and name in _OPTIONAL:
                self._note(f"{self._template.name}: {name}: the first steps of a file have no key {where.keys[0]!r}")

    def _step(self, name: str, found: _Found) -> Step:
        template, lookup, scope = self._template, self._lookup, found.scope
        if values.is_true(lookup(template.skip_if, scope)):
            return Step(name, found.origin, _NOTHING, Target((), _NOTHING.size), goal=found.goal, labelled=False)
        instruction = lookup.get(template.instruction, scope, _words)
        if found.goal is None and instruction is None and template.instruction:
            raise absent("instruction", template.instruction, scope)
        if found.image is None and template.image:
            raise absent("image", template.image, scope)
        stated = lookup.get(template.size, scope, size_of)
        screenshot = self._finder.find(
            found.image, folders=template.image_folders, size=stated or Size(*template.usual_size)
        )
        assumed = stated is None and not screenshot.fingerprint
        assert template.frame
        unbounded = assumed and template.frame == "pixels"
        target, thought = self._targets.read(scope, Screen(screenshot.size, template.frame, stated, not unbounded))
        frames: tuple[Frame, ...] | None = ("norm1000", "norm1") if assumed else None
        if unbounded:
            frames, target = ("pixels",), replace(target, screen=_holding(target))
            screenshot = replace(screenshot, size=target.screen)
        if template.view:
            screenshot, target = crop_to_view(screenshot, target, Size(*template.view), seed=name)
        return Step(
            name,
            found.origin,
            screenshot,
            target,
            instruction,
            lookup.get(template.thought, scope, _words) or thought,
            lookup.get(template.history, scope, lambda at: tuple(filter(None, map(_words, values.items(at))))),
            labelled=not values.is_true(lookup(template.context_if, scope)),
            usable_frames=frames,
            goal=found.goal,
        )


def _words(value: Any) -> str | None:
    return (values.text(value) or "").strip() or None


def _holding(target: Target) -> Size:
    """The assumed screen, grown until the target is on it."""
    points = [point for action in target.actions for point in (action.point, action.end) if point]
    reach = [target.screen, *points, *(box[2:] for box in target.boxes)]
    return Size(*(math.ceil(max(side)) for side in zip(*reach, strict=True)))
