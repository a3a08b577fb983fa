"""From options to checked samples, before any weights are loaded."""

import dataclasses
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson
from numpy.typing import NDArray

from vlsft.console import printable, progress_bar, say
from vlsft.data.convention import Convention
from vlsft.data.load import load_samples
from vlsft.data.prompt import load_prompt
from vlsft.data.sample import Problem, Sample
from vlsft.data.split import split_samples
from vlsft.data.yaml_files import suggest
from vlsft.encoding.encoder import Encoder, Length
from vlsft.encoding.files import find_folder
from vlsft.encoding.problems import settle_problems
from vlsft.encoding.spec import read_spec
from vlsft.errors import UserError
from vlsft.gui.dialects import DIALECTS
from vlsft.gui.frames import Frame
from vlsft.options.data import DataOptions

if TYPE_CHECKING:
    from vlsft.options.sft import SftOptions


@dataclass(frozen=True)
class Prepared:
    samples: list[Sample]  # the good ones
    lengths: NDArray[np.int64]  # of `samples`; empty without a model
    problems: list[Problem]
    convention: Convention  # with the dialect of chat rows filled in
    episodes: int


@dataclass(frozen=True)
class TrainingData:
    encoder: Encoder
    convention: Convention
    train: list[Sample]
    lengths: NDArray[np.int64]  # of `train`
    validation: dict[str, list[Sample]]
    skipped: list[Problem]
    digest: str


def open_model(options: Any) -> tuple[Encoder, Convention]:
    """`options` holds ModelOptions and DataOptions. Flags win over the checkpoint's record, and that over defaults."""
    spec = read_spec(options.model_source(), options.model_revision)
    folders = [*map(find_folder, reversed(options.adapters)), spec.adapter, spec.folder]
    saved = next(filter(None, (Convention.load(folder) for folder in folders if folder)), Convention(frame=spec.frame))
    limits = spec.limits(saved.min_pixels, saved.max_pixels).changed(*options.pixel_limits(spec.token_side**2))
    convention = dataclasses.replace(
        choose_convention(options, saved, spec.frame), min_pixels=limits.min_pixels, max_pixels=limits.max_pixels
    )
    return Encoder(spec, *limits), convention


def open_for_training(options: Any) -> tuple[Encoder, Convention]:
    """As `open_model`, but new answers get the model's own frame where the checkpoint recorded none."""
    encoder, convention = open_model(options)
    if convention.frame is None and options.coordinates != "as_written":
        convention = dataclasses.replace(convention, frame=encoder.spec.frame)
    return encoder, convention


def choose_convention(options: DataOptions, fallback: Convention, model_frame: Frame) -> Convention:
    """`fallback`, with whatever the flags say instead."""
    if options.dialect and options.dialect not in DIALECTS:
        raise UserError(f"--dialect {options.dialect!r} is unknown; {suggest(options.dialect, DIALECTS)}")
    wanted: Any = options.reply_coordinates or {"norm1000": "norm1000", "none": "resized"}.get(options.norm_bbox or "")
    if wanted is None:
        wanted = None if options.coordinates == "as_written" else fallback.frame
    return dataclasses.replace(
        fallback,
        frame=model_frame if wanted == "model" else wanted,
        dialect=options.dialect or fallback.dialect,
        prompt=fallback.prompt if options.prompt is None else load_prompt(options.prompt),
        system=fallback.system if options.system is None else options.system,
    )


def examine_samples(
    specs: Sequence[str],
    options: Any,
    encoder: Encoder | None,
    convention: Convention,
    *,
    held_out: bool = False,
    need_images: bool = True,
    need_answers: bool = True,
) -> Prepared:
    """Load the datasets and, with a model, measure them. Bad rows are only collected."""
    loaded = load_samples(
        list(specs),
        options,
        convention,
        encoder.resize if encoder else None,
        model_frame=encoder.spec.frame if encoder else "resized",
        held_out=held_out,
        need_images=need_images,
        need_answers=need_answers,
    )
    for note in loaded.notes:
        say("\n".join(map(printable, note.split("\n"))))
    if encoder is None:
        return Prepared(loaded.samples, np.empty(0, np.int64), loaded.problems, loaded.convention, loaded.episodes)

    limit = options.max_length or encoder.spec.max_length
    samples, lengths, problems = [], [], list(loaded.problems)
    measured = progress_bar(encoder.measure(loaded.samples), "Counting tokens", len(loaded.samples))
    for sample, length in zip(loaded.samples, measured, strict=True):
        if isinstance(length, ValueError):
            cause = str(length)
        elif length.tokens > limit:
            cause = _too_long(length, limit)
        elif need_answers and not any(message.labelled for message in sample.messages):
            cause = "it has no answer to train on"
        else:
            samples.append(sample)
            lengths.append(length.tokens)
            continue
        step = "" if sample.id == str(sample.origin.record) else f" (sample {sample.id!r})"
        problems.append(Problem(sample.origin.file, sample.origin.record, cause + step))
    file_order = {file: index for index, file in enumerate(dict.fromkeys(problem.file for problem in problems))}
    problems.sort(key=lambda problem: (file_order[problem.file], problem.record))
    return Prepared(samples, np.array(lengths, dtype=np.int64), problems, loaded.convention, loaded.episodes)


def _too_long(length: Length, limit: int) -> str:
    if not length.image_tokens:
        return f"it is {length.tokens} tokens long, over --max_length {limit}"
    return (
        f"it is {length.tokens} tokens long, {length.image_tokens} of them for images, over --max_length {limit}: "
        "raise that, or lower --max_pixels"
    )


def prepare_samples(
    specs: Sequence[str], options: Any, encoder: Encoder | None, convention: Convention, **needs: bool
) -> Prepared:
    """As `examine_samples`, but bad rows stop the command unless --skip_bad_rows is given."""
    prepared = examine_samples(specs, options, encoder, convention, **needs)
    settle_problems(prepared.problems, len(prepared.samples), skip=options.skip_bad_rows)
    require_samples(prepared, specs)
    return prepared


def require_samples(prepared: Prepared, specs: Sequence[str]) -> None:
    if not prepared.samples:
        settle_problems(prepared.problems, 0, skip=False)
        raise UserError(f"there are no samples in {', '.join(specs)}")


def prepare_training(options: "SftOptions") -> TrainingData:
    encoder, convention = open_for_training(options)
    data = examine_samples(options.dataset, options, encoder, convention)
    held = None
    if options.val_dataset:
        held = examine_samples(options.val_dataset, options, encoder, data.convention, held_out=True)
    skipped = data.problems + (held.problems if held else [])
    kept = len(data.samples) + (len(held.samples) if held else 0)
    settle_problems(skipped, kept if data.samples else 0, skip=options.skip_bad_rows)
    require_samples(data, options.dataset)

    if held:
        require_samples(held, options.val_dataset)
        train, lengths, held_samples = data.samples, data.lengths, held.samples
        _note_overlap(train, held_samples)
    else:
        train, held_samples = split_samples(data.samples, options.split_dataset_ratio, options.data_seed)
        held_out = set(map(id, held_samples))
        lengths = data.lengths[[id(sample) not in held_out for sample in data.samples]]
    validation: dict[str, list[Sample]] = {}
    for sample in held_samples:
        validation.setdefault(sample.dataset, []).append(sample)
    return TrainingData(encoder, data.convention, train, lengths, validation, skipped, _digest(train, lengths))


def _note_overlap(train: Sequence[Sample], validation: Sequence[Sample]) -> None:
    trained = {shot.fingerprint for sample in train for shot in sample.screenshots}
    seen = sum(any(shot.fingerprint in trained for shot in sample.screenshots) for sample in validation)
    if seen:
        say(f"{seen:,} of the {len(validation):,} validation samples show a screenshot that is also trained on.")


def _digest(samples: Sequence[Sample], lengths: NDArray[np.int64]) -> str:
    """Follows text, pictures, labels, order and grouping, and not the names of files or folders."""
    digest = hashlib.sha256(lengths.astype("<i8").tobytes())
    groups: dict[str, int] = {}
    for sample in samples:
        messages = [
            [message.role, message.labelled]
            + [part if isinstance(part, str) else [part.fingerprint, part.crop] for part in message.parts]
            for message in sample.messages
        ]
        digest.update(orjson.dumps([groups.setdefault(sample.group, len(groups)), messages]))
    return digest.hexdigest()
