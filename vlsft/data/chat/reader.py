"""Chat rows into samples. A row keeps its wording, and only its points change."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

from vlsft.data.chat.cells import Row, standard_columns
from vlsft.data.chat.coordinates import NOMINAL_SIZE, Coordinates, check_prompt
from vlsft.data.chat.objects import Objects
from vlsft.data.chat.targets import read_target
from vlsft.data.chat.turns import Slot, Turn, read_turns, slots_of
from vlsft.data.images import ImageFinder
from vlsft.data.records import Record
from vlsft.data.sample import Message, Origin, Problem, Sample, Screenshot
from vlsft.data.settings import Settings
from vlsft.gui.actions import Target
from vlsft.gui.dialects import detect_dialect
from vlsft.gui.frames import Frame
from vlsft.gui.geometry import Size
from vlsft.gui.points import find_points, unmarked_pairs

_BATCH = 128  # rows whose images are checked at once; they may embed them

_Parsed = tuple[Origin, Row, list[Turn]]


class ChatReader:
    """Reads the chat files of one dataset. A sample's group is its episode, or "" where the row names none."""

    def __init__(self, name: str, settings: Settings, template_frame: Frame | None) -> None:
        self._name, self._settings = name, settings
        self._coordinates = Coordinates(settings, template_frame)
        self._remarks: dict[str, tuple[Origin, int]] = {}
        self.dialects: Counter[str] = Counter()
        self._shared = functools.lru_cache(maxsize=1024)(lambda message: message)  # one copy of a system prompt

    def read(
        self, records: Iterable[Record | Problem], finder: ImageFinder, id_prefix: str
    ) -> Iterator[Sample | Problem]:
        """`id_prefix` goes before a record number, which is not unique over several files."""
        parsed = (record if isinstance(record, Problem) else self._parse(*record) for record in records)
        while batch := list(itertools.islice(parsed, _BATCH)):
            finder.prefetch(slot.value for row in batch if not isinstance(row, Problem) for slot in slots_of(row[2]))
            for item in batch:
                try:
                    yield item if isinstance(item, Problem) else self._sample(*item, finder, id_prefix)
                except ValueError as error:
                    assert not isinstance(item, Problem)
                    yield Problem(item[0].file, item[0].record, str(error))

    def conclude(self) -> list[str]:
        """Notes for the user. Raises UserError where the frame of the points is not settled."""
        return self._coordinates.conclude(self._name) + [
            f"{self._name}: {count:,} row(s) {remark} (first: {origin.file}, record {origin.record})"
            for remark, (origin, count) in self._remarks.items()
        ]

    def _remark(self, remark: str, origin: Origin) -> None:
        first, count = self._remarks.get(remark, (origin, 0))
        self._remarks[remark] = first, count + 1

    def _parse(self, origin: Origin, record: Row) -> _Parsed | Problem:
        row, system = standard_columns(record), self._settings.convention.system
        try:
            turns, has_own_system = read_turns(row, system)
        except ValueError as error:
            return Problem(origin.file, origin.record, str(error))
        if has_own_system and system is not None and turns[0].parts != [system]:
            self._remark("keep their own system prompt, which wins over --system", origin)
        return origin, row, turns

    def _sample(self, origin: Origin, row: Row, turns: list[Turn], finder: ImageFinder, id_prefix: str) -> Sample:
        screenshots = self._screenshots(row, turns, finder)
        labels = self._labels(turns)
        objects = Objects(row["objects"], screenshots) if row.get("objects") else None
        pending = iter(screenshots)
        size = screenshots[0].size if screenshots else None  # points belong to the last screenshot before them
        messages, target, has_points = [], None, bool(objects and objects.marks)
        last_answer = next((turn for turn in reversed(turns) if turn.role == "assistant"), None)
        for turn, labelled in zip(turns, labels, strict=True):
            parts: list[str | Screenshot] = []
            for part in _merged(turn.parts):
                if isinstance(part, Slot):
                    parts.append(screenshot := next(pending))
                    size = screenshot.size
                    continue
                text = part
                if turn.role == "assistant":
                    text, found = self._answer(part, size, origin)
                    has_points |= found
                elif turn.role == "user" or "screen's resolution" in part:  # a system prompt has only examples
                    text = self._coordinates.convert(part, size)
                if objects and turn.role != "system":
                    plain = self._settings.options.bbox_format == "new"
                    text = objects.fill(text, self._coordinates.for_objects, plain)
                elif turn.role == "assistant" and ("<bbox>" in text and "</bbox>" not in text):
                    raise ValueError("its answer has a <bbox> placeholder, and the row has no `objects`")
                if turn is last_answer and size:
                    target = self._target(part, text, "<bbox>" in part and bool(objects), size, row, origin)
                parts.append(text)
            message = Message(turn.role, tuple(parts) or ("",), labelled)  # type: ignore[arg-type]
            messages.append(self._shared(message) if turn.role == "system" else message)
        if objects:
            objects.check_filled()
        if (has_points or last_answer is None) and not (
            self._coordinates.as_written or self._coordinates.undeclared and not objects
        ):
            self._check_prompts(turns, origin)
        episode = _key(row.get("episode"))
        step = _key(row.get("step"))
        own_id = _key(row.get("id")) or (episode and step and f"{episode}/{step}") or f"{id_prefix}{origin.record}"
        return Sample(own_id, self._name, episode, origin, tuple(messages), target)

    def _screenshots(self, row: Row, turns: list[Turn], finder: ImageFinder) -> list[Screenshot]:
        assumed = None
        if not finder.required:
            assumed = _stated_size(row) or (NOMINAL_SIZE if self._coordinates.size_free else None)
        screenshots, causes = [], []
        for slot in slots_of(turns):
            try:
                screenshots.append(self._settings.accepted(finder.find(slot.value, size=assumed)))
            except ValueError as error:
                causes.append(str(error))
        if causes:
            # A file whose images are not at hand can still show which frame it is in.
            for text in _texts(turns, "assistant"):
                self._coordinates.evidence.add(find_points(text), None, text)
            raise ValueError("; ".join(dict.fromkeys(causes)))
        return screenshots

    def _labels(self, turns: list[Turn]) -> list[bool]:
        strategy = self._settings.options.loss_scale
        last_question = max((at for at, turn in enumerate(turns) if turn.role == "user"), default=0)
        labels, answers = [], 0
        for at, turn in enumerate(turns):
            labelled = strategy == "all"
            if turn.role == "assistant":
                labelled = (strategy != "last_round" or at > last_question) if turn.loss is None else turn.loss
                labelled &= any(str(part).strip() for part in turn.parts)
                answers += labelled
            labels.append(labelled)
        if self._settings.need_answers:
            if turns[-1].role == "assistant" and turns[-1].loss is not False and not labels[-1]:
                raise ValueError("it has no answer: its last assistant turn is empty")
            if not answers:
                unlabelled = any(turn.role == "assistant" for turn in turns)
                raise ValueError(
                    "it has no answer: "
                    + ("no assistant turn is labelled" if unlabelled else "there is no assistant turn")
                )
        return labels

    def _answer(self, text: str, size: Size | None, origin: Origin) -> tuple[str, bool]:
        """The text to train on, and whether it holds points."""
        points = find_points(text)
        if not points and not self._coordinates.as_written and unmarked_pairs(text):
            self._remark(
                "have answers with pairs of numbers that nothing marks as points; they stay as written", origin
            )
        self._coordinates.evidence.add(points, size, text)
        return (self._coordinates.convert_answer(text, points, size) if points else text), bool(points)

    def _target(
        self, source: str, written: str, from_objects: bool, size: Size, row: Row, origin: Origin
    ) -> Target | None:
        """Read from the row's own numbers, which have not been rounded into the model's frame."""
        coordinates = self._coordinates
        answer = written if from_objects else source
        if (dialect := detect_dialect(answer)) is None:
            if find_points(answer):
                self._remark(
                    "have a last answer with points and no known action; they train, and are not scored", origin
                )
            return None
        self.dialects[dialect.name] += 1
        if coordinates.source_frame is None and not from_objects and find_points(answer):
            return None
        scale = coordinates.for_objects(size) if from_objects else coordinates.source(size)
        return read_target(answer, dialect, scale, row)

    def _check_prompts(self, turns: list[Turn], origin: Origin) -> None:
        for text in (*_texts(turns, "system"), *_texts(turns, "user")):
            check_prompt(text, self._coordinates.written_frame, f"{origin.file}, record {origin.record}")


def _texts(turns: list[Turn], role: str) -> Iterator[str]:
    return (part for turn in turns if turn.role == role for part in turn.parts if isinstance(part, str))


def _merged(parts: list[str | Slot]) -> Iterator[str | Slot]:
    """Neighbouring texts as one, without empty ones."""
    for is_text, run in itertools.groupby(parts, key=lambda part: isinstance(part, str)):
        if not is_text:
            yield from run
        elif text := "".join(map(str, run)):
            try:
                text.encode()
            except UnicodeEncodeError as error:
                raise ValueError(f"its text holds half of a character, {text[error.start]!a}") from None
            yield text


def _key(value: object) -> str:
    """An id as text. Tables turn whole numbers into floats."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip().encode(errors="backslashreplace").decode() if isinstance(value, str | int | float) else ""


def _stated_size(row: Row) -> Size | None:
    try:
        size = Size(int(row["width"]), int(row["height"]))
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return size if min(size) > 0 else None
