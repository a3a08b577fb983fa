"""A checked dataset, kept for the next start. It is used only while every file behind it is untouched."""

from dataclasses import dataclass, field, replace

import msgspec

from vlsft.data.cache import recall, remember, stamp_of
from vlsft.data.sample import Message, Origin, Problem, Sample
from vlsft.gui.actions import Target

MIN_CACHED_SAMPLES = 200  # fewer are read again in less time than anyone notices


@dataclass
class Dataset:
    """What one `--dataset` entry holds."""

    samples: list[Sample] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    episodes: int = 0
    rendered: int = 0  # samples written from episodes, and not read from chat rows
    dialects: dict[str, int] = field(default_factory=dict)  # of the chat rows' answers


class _Row(msgspec.Struct, array_like=True, gc=False):
    id: str
    group: str
    file: int
    record: int
    messages: list[int]
    target: Target | None


class _Entry(msgspec.Struct):
    stamps: dict[str, str]
    rest: Dataset
    files: list[str]
    messages: list[Message]  # each once, since a system prompt is most of a row
    rows: list[_Row]


def recall_dataset(key: str, name: str) -> Dataset | None:
    entry = recall("datasets", key, _Entry)
    if entry is None or any(stamp_of(path) != stamp for path, stamp in entry.stamps.items()):
        return None
    files, message = entry.files, entry.messages.__getitem__
    entry.rest.samples = [
        Sample(
            row.id, name, row.group, Origin(files[row.file], row.record), tuple(map(message, row.messages)), row.target
        )
        for row in entry.rows
    ]
    return entry.rest


def remember_dataset(key: str, dataset: Dataset, stamps: dict[str, str]) -> None:
    if len(dataset.samples) < MIN_CACHED_SAMPLES:
        return
    files: dict[str, int] = {}
    messages: dict[Message, int] = {}
    rows = [
        _Row(
            sample.id,
            sample.group,
            files.setdefault(sample.origin.file, len(files)),
            sample.origin.record,
            [messages.setdefault(message, len(messages)) for message in sample.messages],
            sample.target,
        )
        for sample in dataset.samples
    ]
    remember("datasets", key, _Entry(stamps, replace(dataset, samples=[]), list(files), list(messages), rows))
