"""Finds the points in free text, and moves them to another frame without touching anything else."""

import re

from vlsft.gui.frames import Frame, Scale
from vlsft.gui.point_forms import Place, scan

# Qwen's tool prompts state the frame in this sentence.
_STATED_SIZE = re.compile(r"(?<=screen's resolution is )(\d{1,6})x(\d{1,6})")

_SENTENCE_END = re.compile(r"[.!?](?=\s)|\n")
_ABOUT_POINTS = re.compile(
    r"coord|坐标|normali[sz]ed|bounding box|\bbbox|\bx(?:, ?| and )y\b|\b[xy][- ]axis|(?:bottom|lower)[- ]right"
    r"|\b(?:points?|positions?)\b[^.]{0,60}"
    r"\b(?:range|scaled?|relative|grid)\b|\b(?:relative|scaled)\b[^.]{0,30}\b(?:points?|positions?)\b",
    re.IGNORECASE,
)
_FROM_ZERO = (
    r"(?:(?<![A-Za-z\d.])0(?:\.0)? ?(?:-|\u2013|~|to|and|到|\.\.) ?"
    r"|\b(?:(?:in|to|within|between) \[|(?:range|scale|interval)(?: of|:)? [\[(])0(?:\.0)?, ?){0}(?!\.?\d)"
)
_RANGES: dict[Frame, re.Pattern[str]] = {
    "norm1000": re.compile(
        _FROM_ZERO.format("(?:1,?000|999)") + r"|\b1000 ?[x\u00d7] ?1000\b|(?<![=>'\w])\(1000, ?1000\)"
    ),
    "norm1": re.compile(_FROM_ZERO.format(r"1(?:\.0)?(?!,\d)")),
}

_AROUND_LONE_POINT = re.compile(
    r"<\|object_ref_start\|>[^<]*+<\|object_ref_end\|>|<ref>[^<]*+</ref>|(?<=[\"']>)[^<]*+(?=</point)"
    r"|\balt=\"[^\"]*+\"|<\|?/?(?:box(?:_start|_end)?|bbox|points?|answer)\b\|?|\b[xy]1?\b|```(?:json)?"
    r"|[\s\d.,=:()\[\]>/\"'-]++"
)
_NAMED_BOX = re.compile(r"[\w ]{1,200}\(\d+,\d+\),\(\d+,\d+\)")  # as left when special tokens are dropped


def find_points(text: str) -> list[tuple[float, float]]:
    """The points as written, in order. A box gives its two corners."""
    return [place.numbers for place in scan(text).marked if not place.is_size]


def unmarked_pairs(text: str) -> list[tuple[float, float]]:
    """Bracketed pairs in prose that could be points. Nothing says that they are, so they are never rewritten."""
    return [place.numbers for place in scan(text).unmarked]


def lone_point(text: str) -> list[float] | None:
    """The 2 or 4 numbers of a grounding answer: a point or a box, and no verb."""
    if _NAMED_BOX.fullmatch(text):
        text = text[text.index("(") :]
    if _AROUND_LONE_POINT.sub("", text):
        return None
    points = find_points(text)
    return [number for point in points for number in point] if len(points) in (1, 2) else None


def rewrite_points(text: str, source: Scale, target: Scale) -> str:
    """`text` with its points, written in `source`, written in `target` instead."""
    if source == target:
        return text
    edits = [edit for place in scan(text).marked for edit in _moved(place, source, target)]
    pieces, done = [], 0
    for (start, end), number in sorted(edits):
        pieces += [text[done:start], str(number)]
        done = end
    moved = "".join([*pieces, text[done:]])
    if target.decimals or "screen's resolution" not in moved:
        return moved
    return _STATED_SIZE.sub(lambda size: str(target.extent) if size[0] == str(source.extent) else size[0], moved)


def _moved(place: Place, source: Scale, target: Scale) -> list[tuple[tuple[int, int], float]]:
    x, y = target.write(source.read(*place.numbers))
    return [(place.x_span, x), (place.y_span, y)]


def announced_frame(prompt: str) -> Frame | None:
    """`norm1000` or `norm1`, where a prompt says that coordinates have that range."""
    stated = _STATED_SIZE.search(prompt)
    if stated and stated[0] in ("999x999", "1000x1000"):
        return "norm1000"
    if not any(pattern.search(prompt) for pattern in _RANGES.values()):
        return None
    for sentence in _SENTENCE_END.split(prompt):
        if _ABOUT_POINTS.search(sentence):
            for frame, pattern in _RANGES.items():
                if pattern.search(sentence):
                    return frame
    return None
