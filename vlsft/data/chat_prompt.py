"""The prompt that chat rows imply, so that `vlsft infer` asks a model the way that it was trained."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence

from vlsft.data.prompt import History, Prompt
from vlsft.data.sample import Sample
from vlsft.gui.resize import ResizeRule

SAMPLES_READ = 2000
_SCREENSHOT = "{screenshot}"
_LOOKS_LIKE_PLACEHOLDER = re.compile(r"\{[A-Za-z_]+\}")
# A label such as "Task: " is the prompt's. Words that goals merely share, such as "tap the", are not.
_OPENING = re.compile(r"(?:.*(?:\{screenshot\}|\n|:\s))?\s*", re.DOTALL)
_CLOSING = re.compile(r"\s*(?:(?:\{screenshot\}|\n).*)?\Z", re.DOTALL)


def prompt_like(samples: Sequence[Sample], resize: ResizeRule) -> Prompt | None:
    """None unless most samples open with one system prompt and one screenshot, and differ in one stretch of text."""
    samples = samples[:: len(samples) // SAMPLES_READ + 1]
    turns_by_system = defaultdict(list)
    for sample in samples:
        if opening := _opening_of(sample, resize):
            turns_by_system[opening[0]].append(opening[1])
    system, turns = max(turns_by_system.items(), key=lambda item: len(item[1]), default=("", []))
    if len(turns) <= len(samples) / 2:
        return None
    shared_start, shared_end = _shared_start(turns), _shared_start([turn[::-1] for turn in turns])[::-1]
    if len(set(turns)) == 1:
        shared_start = shared_start.removesuffix(_SCREENSHOT).rstrip()
    start = _found(_OPENING.match(shared_start))
    end = _found(_CLOSING.search(shared_end[-min(map(len, turns)) + len(start) :]))
    if (start + end).count(_SCREENSHOT) != 1:
        return None
    try:
        return _prompt(system, start, end)
    except ValueError:  # text that a template cannot spell, such as a screenshot in the system prompt
        return None


def _prompt(system: str, start: str, end: str) -> Prompt:
    return Prompt(
        description="Taken from the chat rows that the model was trained on.",
        system=system,
        opening=f"{start}{{goal}}{end}",
        user=f"{start}{{goal}}{{history}}{end}",
        history=History(heading="\n"),
    )


def _shared_start(texts: list[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071 (these are texts, not paths)


def _found(match: re.Match[str] | None) -> str:
    return match[0] if match else ""


def _opening_of(sample: Sample, resize: ResizeRule) -> tuple[str, str] | None:
    """The system prompt and the first user turn, as template text."""
    has_system = sample.messages[0].role == "system"
    turn = sample.messages[min(has_system, len(sample.messages) - 1)]
    screenshots = [part for part in turn.parts if not isinstance(part, str)]
    if turn.role != "user" or len(screenshots) != 1:
        return None
    try:
        seen = resize(screenshots[0].size)
    except ValueError:  # the row is reported when its tokens are counted
        return None

    def as_template(parts: Sequence[object]) -> str:
        text = "".join(
            _LOOKS_LIKE_PLACEHOLDER.sub(r"{\g<0>}", part) if isinstance(part, str) else _SCREENSHOT for part in parts
        )
        return text.replace(str(seen), "{width}x{height}")  # as Qwen's tool prompt states it

    return as_template(sample.messages[0].parts if has_system else ()), as_template(turn.parts)
