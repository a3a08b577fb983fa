"""From options to checked samples and the way their replies are read, before any reply is asked for."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from vlsft.console import say
from vlsft.data.convention import Convention
from vlsft.data.sample import Problem, Sample
from vlsft.data.spec import parse_spec
from vlsft.data.split import split_samples
from vlsft.encoding.encoder import Encoder
from vlsft.encoding.files import find_folder, read_json
from vlsft.encoding.prepare import choose_convention, open_model, prepare_samples
from vlsft.errors import UserError
from vlsft.evaluate.outcome import ReplyReader, reader_for
from vlsft.gui.scoring import PROTOCOLS
from vlsft.options.eval import EvalOptions, GenerationOptions

OptionsT = TypeVar("OptionsT", bound=GenerationOptions)


@dataclass(frozen=True)
class Job:
    options: EvalOptions
    samples: list[Sample]
    skipped: list[Problem]
    reader: ReplyReader
    encoder: Encoder | None  # None for saved replies without --model

    def settings(self) -> dict[str, Any]:
        """What decides the result, apart from the source of the replies."""
        data = hashlib.sha256()
        for sample in self.samples:
            truth = sample.target and (sample.target.actions, sample.target.boxes)
            data.update(ascii((sample.id, sample.messages, truth)).encode())
        return {
            "frame": self.reader.frame,
            "dialect": self.reader.dialect,
            "pixel_limits": self.encoder and list(self.encoder.limits),
            "data_and_prompts": data.hexdigest(),
        }


def open_job(options: EvalOptions) -> Job:
    specs = [*options.dataset, *options.val_dataset]
    if options.predictions and not (options.model or options.adapters):
        encoder, convention = None, choose_convention(options, Convention(), "resized")
        if "model" in (options.reply_coordinates, options.coordinates):
            raise UserError(
                "Points in the model's own frame depend on how it resizes screenshots: pass --model. Its weights "
                "are not read."
            )
    else:
        encoder, convention = _open_model(options)
        options = with_trained_coordinates(options, specs)
    split = bool(options.split_dataset_ratio)
    needs = {"held_out": not split, "need_images": not options.predictions}
    prepared = prepare_samples(specs, options, encoder, convention, **needs)
    samples = validation_split(prepared.samples, options) if split else prepared.samples
    _require_boxes(samples, options.protocol)
    # The data's dialect says nothing about replies from a model that was not trained on it.
    reader = reader_for(samples, convention, encoder.resize if encoder else None)
    return Job(options, samples, prepared.problems, reader, encoder)


def _require_boxes(samples: list[Sample], protocol: str) -> None:
    if PROTOCOLS[protocol].needs_box and not any(sample.target and sample.target.boxes for sample in samples):
        raise UserError(
            f"--protocol {protocol} asks whether a point is in the target's box, and this data has no boxes, so every "
            "reply would be wrong. The default, strict, goes by distance there."
        )


def validation_split(samples: list[Sample], options: GenerationOptions) -> list[Sample]:
    """The samples that `vlsft sft` holds out with the same --split_dataset_ratio and --data_seed."""
    _, held_out = split_samples(samples, options.split_dataset_ratio, options.data_seed)
    if not held_out:
        raise UserError(
            "The validation split of --dataset is empty. Name the data with --val_dataset to take all of it."
        )
    say(f"Taking the validation split: {len(held_out):,} of {len(samples):,} samples.")
    return held_out


def _open_model(options: EvalOptions) -> tuple[Encoder, Convention]:
    try:
        return open_model(options)
    except UserError as error:
        if not options.endpoint:
            raise
        raise UserError(
            f"{error}\nWith --endpoint, --model names the files that say how the model reads screenshots (its "
            "weights are not needed), and --served_model_name the server's name for it."
        ) from None


def with_trained_coordinates(options: OptionsT, specs: list[str]) -> OptionsT:
    """The frame of the very files that a checkpoint was trained or validated on has been declared already."""
    if options.coordinates is not None:
        return options
    trained = read_json(find_folder(options.checkpoint, options.model_revision) / "args.json")
    known = {_file_of(spec) for name in ("dataset", "val_dataset") for spec in trained.get(name) or ()}
    if not trained.get("coordinates") or not known.issuperset(map(_file_of, specs)):
        return options
    say(f"Reading the data with --coordinates {trained['coordinates']}, as in training.")
    return options.model_copy(update={"coordinates": trained["coordinates"]})


def _file_of(spec: str) -> str:
    return os.path.realpath(Path(parse_spec(spec).path).expanduser())
