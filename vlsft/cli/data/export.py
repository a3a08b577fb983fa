"""`vlsft data export`: samples as ms-swift chat rows, which train to the same token ids."""

import json
import os
import shlex
from collections import Counter
from pathlib import Path

from vlsft.cli.data.common import open_model_if_named, whole_file
from vlsft.console import progress_bar, say
from vlsft.data.chat.writer import ImageFiles, row_of
from vlsft.data.convention import Convention
from vlsft.data.groups import UNNAMED
from vlsft.encoding.prepare import prepare_samples
from vlsft.errors import UserError
from vlsft.gui.frames import FLAG_VALUES
from vlsft.options.data_commands import DataExportOptions
from vlsft.options.parse import parse_options


def run(argv: list[str]) -> int:
    options = parse_options(DataExportOptions, argv, prog="vlsft data export")
    output = Path(options.output).expanduser().absolute()
    if output.is_file() and not options.overwrite:
        raise UserError(f"{options.output} exists. Name another file, or pass --overwrite true.")
    if not (options.names_model or options.reply_coordinates or options.coordinates == "as_written"):
        raise UserError(
            "points are exported in a model's frame: pass --model, or name another with --reply_coordinates"
        )
    encoder, convention = open_model_if_named(options)
    prepared = prepare_samples(options.dataset, options, encoder, convention)
    samples = prepared.samples
    sources = {os.path.realpath(file) for file in {sample.origin.file for sample in samples}}
    if os.path.realpath(output) in sources:
        raise UserError(f"{options.output} is the data being read. Name another file.")

    images = ImageFiles(output.with_name(f"{output.stem}_images"))
    sizes = Counter(sample.group for sample in samples)
    with whole_file(output) as file:
        for sample in progress_bar(samples, "Exporting"):
            row = row_of(sample, images)
            if sizes[sample.group] > 1 and not sample.group.startswith(UNNAMED):
                row["episode"] = sample.group  # the validation split keeps these together
            file.write(json.dumps(row, ensure_ascii=False) + "\n")
    say(f"Wrote {len(samples):,} rows to {options.output}. Train on them with: {_flags(options, convention)}")
    return 0


def _flags(options: DataExportOptions, convention: Convention) -> str:
    frame = FLAG_VALUES[convention.frame] if convention.frame else "as_written"
    flags = ["--dataset", options.output, "--coordinates", frame]
    if convention.frame:
        flags += ["--reply_coordinates", frame]
    if options.names_model:
        flags += ["--min_pixels", str(convention.min_pixels), "--max_pixels", str(convention.max_pixels)]
    if options.loss_scale == "all":
        flags += ["--loss_scale", "all"]
    return shlex.join(map(str, flags))
