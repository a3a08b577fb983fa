"""`vlsft data show`: one page on which a wrong axis, unit or label is plain to see."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from vlsft.cli.data.common import open_model_if_named, whole_file
from vlsft.console import progress_bar, say
from vlsft.data.convention import Convention
from vlsft.data.page import Marks, render_page
from vlsft.data.sample import Sample
from vlsft.encoding.encoder import Encoder
from vlsft.encoding.prepare import examine_samples, require_samples
from vlsft.encoding.row import Picture, Row
from vlsft.errors import UserError
from vlsft.evaluate.outcome import ReplyReader, answer_of
from vlsft.gui.actions import Action, Kind
from vlsft.gui.dialects import ParseError
from vlsft.gui.points import find_points
from vlsft.options.data_commands import ShowOptions
from vlsft.options.parse import parse_options

_SIGNATURE = b'<meta name="generator" content="vlsft">'
_FOLDED_CHARACTERS = 400  # longer text that an earlier sample showed is folded


class Span(NamedTuple):
    kind: str  # prompt, label, structure, label structure, or image
    text: str


@dataclass(frozen=True)
class Card:
    sample: Sample
    pictures: list[Picture]
    marks: list[Marks]
    caption: str
    spans: list[Span]
    tokens: str


def run(argv: list[str]) -> int:
    options = parse_options(ShowOptions, argv, prog="vlsft data show")
    output = Path(options.output).expanduser()
    if output.is_file() and not _is_our_page(output):
        raise UserError(f"{output} exists, and is no page that vlsft wrote. Name another file with --output.")
    encoder, convention = open_model_if_named(options)
    prepared = examine_samples(options.dataset, options, encoder, convention, need_answers=False)
    require_samples(prepared, options.dataset)
    samples, convention = prepared.samples, prepared.convention
    count = min(options.limit, len(samples))
    chosen = [samples[index * len(samples) // count] for index in range(count)]
    cards = (_card(sample, encoder, convention) for sample in progress_bar(chosen, "Drawing"))
    seen: set[str] = set()

    def repeats(text: str) -> bool:
        known = text in seen
        seen.add(text)
        return known and len(text) > _FOLDED_CHARACTERS

    page = render_page(
        __package__,
        "show.html",
        title=", ".join(dict.fromkeys(sample.dataset for sample in samples)),
        cards=cards,
        repeats=repeats,
        shown=count,
        prepared=prepared,
        model=encoder.spec.title if encoder else None,
        limit=options.limit,
    )
    with whole_file(output) as file:
        file.write(page)
    bad = (
        f" {len(prepared.problems):,} bad rows are left out: `vlsft data check` lists them."
        if prepared.problems
        else ""
    )
    say(f"Wrote {count:,} of {len(samples):,} samples to {output}.{bad}")
    return 0


def _is_our_page(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            start = file.read(512)
    except OSError:
        return False
    return not start or _SIGNATURE in start


def _card(sample: Sample, encoder: Encoder | None, convention: Convention) -> Card:
    marks, caption = _read_answer(sample, encoder, convention)
    if encoder is None:
        pictures = [Picture(screenshot, screenshot.size, 0) for screenshot in sample.screenshots]
        return Card(sample, pictures, marks, caption, list(_message_spans(sample)), "")
    row = encoder.encode(sample)
    tokens = f"{len(row):,} tokens, {int(row.labelled.sum()):,} labelled"
    return Card(sample, list(row.pictures), marks, caption, list(_token_spans(row, encoder)), tokens)


def _read_answer(sample: Sample, encoder: Encoder | None, convention: Convention) -> tuple[list[Marks], str]:
    """The marks come from the final text, as a reply would be read, so they show what the model is taught."""
    if not sample.screenshots:
        return [], ""
    if convention.frame is None:
        return [], "not drawn: the points are as written, in no declared frame"
    text, screen = answer_of(sample), sample.screenshots[-1].size
    reader = ReplyReader(convention.frame, convention.dialect, encoder.resize if encoder else None)
    try:
        actions = reader.read(text, screen, text).actions
        caption = ", ".join(action.kind.value for action in actions)
    except ParseError:
        actions = tuple(Action(Kind.CLICK, reader.scale(screen).read(x, y)) for x, y in find_points(text))
        caption = "no action, but points" if actions else "no action"
    boxes = sample.target.boxes if sample.target else ()
    return [Marks("truth", boxes=boxes), Marks("reply", actions)], caption


def _token_spans(row: Row, encoder: Encoder) -> Iterator[Span]:
    structure = set(encoder.vocabulary.structure.values())
    tokens = zip(row.ids.tolist(), row.labelled.tolist(), row.is_image.tolist(), strict=True)
    for (is_image, labelled, is_structure), run in groupby(tokens, lambda t: (t[2], t[1], t[0] in structure)):
        ids = [token[0] for token in run]
        if is_image:
            yield Span("image", f"{len(ids):,} image tokens")
        else:
            kind = ("label" if labelled else "prompt") + (" structure" if is_structure else "")
            yield Span(kind, encoder.vocabulary.decode(ids))


def _message_spans(sample: Sample) -> Iterator[Span]:
    for index, message in enumerate(sample.messages):
        yield Span("prompt structure", "\n" * bool(index) + f"{message.role}:\n")
        for part in message.parts:
            if isinstance(part, str):
                yield Span("label" if message.labelled else "prompt", part)
            else:
                yield Span("image", f"image, {part.size}")
