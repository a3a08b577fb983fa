"""Chat rows into samples. A row keeps its wording, and only its points change."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple, cast

from vlsft.data.chat.cells import Row, as_key, standard_columns, stated_size
from vlsft.data.chat.coordinates import NOMINAL_SIZE, Coordinates, check_prompt
from vlsft.data.chat.doubts import BareNumbers, is_action, unplaced_points
from vlsft.data.chat.labels import label_turns, require_answer
from vlsft.data.chat.objects import Objects
from vlsft.data.chat.targets import read_target
from vlsft.data.chat.turns import Slot, Turn, read_turns, slots_of
from vlsft.data.image_store import MissingImage
from vlsft.data.images import ImageFinder
from vlsft.data.records import Record
from vlsft.data.sample import Message, Origin, Problem, Role, Sample, Screenshot
from vlsft.data.settings import Settings
from vlsft.gui.actions import Target
from vlsft.gui.dialects import detect_dialect, why_unreadable
from vlsft.gui.frames import Frame
from vlsft.gui.geometry import Size
from vlsft.gui.points import find_points, unmarked_pairs

_BATCH = 128  # rows whose images are checked at once; they may embed them

_OWN_SYSTEM = "keep their own system prompt, which wins over --system"
_OWN_LIMITS = "set pixel limits in an image part; those are not read, and --max_pixels applies"
_UNMARKED = "have an answer with a pair of numbers that nothing marks as a point; it stays as written"
_UNKNOWN_ACTION = "have an answer that is no known action; they train as written, and cannot be scored"


class _Chat(NamedTuple):
    origin: Origin
    row: Row
    turns: list[Turn]


class ChatReader:
    """Reads the chat files of one dataset. A sample's group is its episode, or "" where the row names none."""

    def __init__(self, name: str, settings: Settings, template_frame: Frame | None) -> None:
        self._name, self._settings = name, settings
        self._coordinates = Coordinates(settings, template_frame)
        self._remarks: dict[str, list[Origin]] = {}
        self._first_causes: dict[str, str] = {}
        self._bare_numbers = BareNumbers()
        self._one_copy = functools.lru_cache(maxsize=1024)(lambda message: message)
        self.dialects: Counter[str] = Counter()

    def read(
        self, records: Iterable[Record | Problem], finder: ImageFinder, id_prefix: str
    ) -> Iterator[Sample | Problem]:
        """`id_prefix` goes before a record number, which is not unique over several files."""
        chats = (record if isinstance(record, Problem) else self._parse(*record) for record in records)
        while batch := list(itertools.islice(chats, _BATCH)):
            finder.prefetch(slot.value for chat in batch if isinstance(chat, _Chat) for slot in slots_of(chat.turns))
            for chat in batch:
                if isinstance(chat, Problem):
                    yield chat
                    continue
                try:
                    yield self._sample(chat, finder, id_prefix)
                except ValueError as error:
                    yield Problem(chat.origin.file, chat.origin.record, str(error))

    def conclude(self) -> list[str]:
        """Notes for the user. Raises UserError where the frame of the points is not settled."""
        return self._coordinates.conclude(self._name) + [
            f"{self._name}: {len(rows):,} row(s) {remark} (the first: {rows[0].file}, record {rows[0].record}"
            f"{self._first_causes.get(remark, '')})"
            for remark, rows in self._remarks.items()
        ]

    def late_problems(self) -> list[Problem]:
        """Rows that were given as samples, and that the dataset as a whole shows to be in doubt."""
        return self._bare_numbers.problems() if self._coordinates.may_rescale else []

    def _remark(self, remark: str, origin: Origin) -> None:
        if (rows := self._remarks.setdefault(remark, []))[-1:] != [origin]:
            rows.append(origin)

    def _parse(self, origin: Origin, record: Row) -> _Chat | Problem:
        row, system = standard_columns(record), self._settings.convention.system
        try:
            turns, has_own_system = read_turns(row, system)
        except ValueError as error:
            return Problem(origin.file, origin.record, str(error))
        except RecursionError:
            return Problem(origin.file, origin.record, "its JSON is nested too deeply")
        if has_own_system and system is not None and turns[0].parts != [system]:
            self._remark(_OWN_SYSTEM, origin)
        if any(slot.has_limits for slot in slots_of(turns)):
            self._remark(_OWN_LIMITS, origin)
        return _Chat(origin, row, turns)

    def _sample(self, chat: _Chat, finder: ImageFinder, id_prefix: str) -> Sample:
        origin, row, turns = chat
        screenshots = self._screenshots(chat, finder)
        labels = label_turns(turns, self._settings.options.loss_scale)
        if self._settings.need_answers:
            require_answer(turns, labels)
        messages, target = self._messages(chat, screenshots, labels)
        episode, step = as_key(row.get("episode")), as_key(row.get("step"))
        name = as_key(row.get("id")) or (f"{episode}/{step}" if episode and step else f"{id_prefix}{origin.record}")
        return Sample(name, self._name, episode, origin, messages, target)

    def _screenshots(self, chat: _Chat, finder: ImageFinder) -> list[Screenshot]:
        assumed = None
        if not finder.required:
            assumed = stated_size(chat.row) or (NOMINAL_SIZE if self._coordinates.size_free else None)
        screenshots, causes = [], []
        for slot in slots_of(chat.turns):
            try:
                screenshots.append(self._settings.accepted(finder.find(slot.value, size=assumed)))
            except ValueError as error:
                only_size = isinstance(error, MissingImage) and not finder.required
                causes.append(f"{error}, and points in pixels need its size" if only_size else str(error))
        if causes:
            raise ValueError("; ".join(dict.fromkeys(causes)))
        return screenshots

    def _messages(
        self, chat: _Chat, screenshots: list[Screenshot], labels: list[bool]
    ) -> tuple[tuple[Message, ...], Target | None]:
        objects = None
        if value := chat.row.get("objects"):
            objects = Objects(value, screenshots, self._coordinates.for_objects, self._settings.options.bbox_format)
        last_answer = next((turn for turn in reversed(chat.turns) if turn.role == "assistant"), None)
        points_before = self._coordinates.evidence.points
        pending = iter(screenshots)
        size = screenshots[0].size if screenshots else None  # a point is on the last screenshot before it
        messages, target = [], None
        for turn, labelled in zip(chat.turns, labels, strict=True):
            parts: list[str | Screenshot] = []
            for part in turn.parts:
                if isinstance(part, Slot):
                    parts.append(screenshot := next(pending))
                    size = screenshot.size
                    continue
                parts.append(text := self._text(part, turn.role, size, objects, chat.origin))
                if turn is last_answer and size:
                    filled = objects is not None and "<bbox>" in part
                    target = self._target(text if filled else part, filled, size, chat)
            message = Message(cast(Role, turn.role), tuple(parts), labelled)
            messages.append(self._one_copy(message) if turn.role == "system" else message)
        if objects:
            objects.check_filled()
        has_text_points = self._coordinates.evidence.points > points_before and not self._coordinates.undeclared
        if has_text_points or (objects and objects.marks) or last_answer is None:
            self._check_prompts(chat)
        return tuple(messages), target

    def _text(self, text: str, role: str, size: Size | None, objects: Objects | None, origin: Origin) -> str:
        coordinates = self._coordinates
        if role == "system":  # its points are examples, but it may state the screen's size
            return coordinates.convert(text, size) if "screen's resolution" in text else text
        text = coordinates.convert(text, size) if role == "user" else self._answer(text, size, origin)
        if objects:
            return objects.fill(text)
        if role == "assistant" and "<bbox>" in text and "</bbox>" not in text:
            raise ValueError("its answer has a <bbox> placeholder, and the row has no `objects`")
        return text

    def _answer(self, text: str, size: Size | None, origin: Origin) -> str:
        coordinates, points = self._coordinates, find_points(text)
        if size and (cause := why_unreadable(text)):
            if self._settings.options.dialect:
                raise ValueError(f"its answer is an unknown action: {cause} (without --dialect, it trains as written)")
            self._remark(_UNKNOWN_ACTION, origin)
            self._first_causes.setdefault(_UNKNOWN_ACTION, f": {cause}")
        if coordinates.as_written or (size is None and not (points and is_action(text))):
            return text  # with no screen and no action, numbers are only numbers
        if size:
            self._bare_numbers.add(text, points, origin)
            coordinates.check_unplaced(text, unplaced_points(text, bool(points), size), size)
        if unmarked_pairs(text):
            self._remark(_UNMARKED, origin)
        coordinates.evidence.add(points, size, text)
        return coordinates.convert_answer(text, points, size) if points else text

    def _target(self, answer: str, from_objects: bool, size: Size, chat: _Chat) -> Target | None:
        """From the row's own numbers where it can be, since those are not yet rounded into the model's frame."""
        coordinates = self._coordinates
        if (dialect := detect_dialect(answer)) is None:
            return None
        self.dialects[dialect.name] += 1
        if coordinates.source_frame is None and not from_objects and find_points(answer):
            return None
        scale = coordinates.for_objects(size) if from_objects else coordinates.source(size)
        return read_target(answer, dialect, scale, chat.row)

    def _check_prompts(self, chat: _Chat) -> None:
        where = f"{chat.origin.file}, record {chat.origin.record}"
        for turn in chat.turns:
            for part in turn.parts:
                if turn.role != "assistant" and isinstance(part, str):
                    check_prompt(part, self._coordinates.written_frame, where)
