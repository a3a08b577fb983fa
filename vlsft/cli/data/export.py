"""`vlsft data export`: samples as ms-swift chat rows, which train to the same token ids."""

import json
import os
import shlex
import shutil
from collections import Counter
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image

from vlsft.cli.data.common import open_model_if_named, whole_file
from vlsft.console import progress_bar, say
from vlsft.data.cache import cache_folder
from vlsft.data.convention import Convention
from vlsft.data.groups import UNNAMED
from vlsft.data.images import open_screenshot
from vlsft.data.sample import Message, Sample, Screenshot
from vlsft.encoding.prepare import prepare_samples
from vlsft.errors import UserError
from vlsft.gui.frames import FLAG_VALUES
from vlsft.options.data_commands import DataExportOptions
from vlsft.options.parse import parse_options

PLACEHOLDER = "<image>"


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


class ImageFiles:
    """A lasting file for each screenshot, on which any trainer finds the points where the text puts them."""

    def __init__(self, folder: Path):
        self._folder = folder
        self._cache = os.path.join(cache_folder(), "")
        self._paths: dict[Screenshot, str] = {}

    def path_of(self, screenshot: Screenshot) -> str:
        if screenshot not in self._paths:
            self._paths[screenshot] = self._place(screenshot)
        return self._paths[screenshot]

    def _place(self, screenshot: Screenshot) -> str:
        source = os.path.abspath(screenshot.path)
        redraw = screenshot.crop is not None or _is_stored_turned(source)
        if not redraw and not source.startswith(self._cache):
            return source
        # Named by content, so a file that is there already is this very picture.
        name = "-".join(map(str, (screenshot.fingerprint, *(screenshot.crop or ()))))
        path = self._folder / (name + (".png" if redraw else Path(source).suffix))
        self._folder.mkdir(exist_ok=True)
        if redraw:
            open_screenshot(screenshot).save(path, compress_level=1)
        else:
            shutil.copyfile(source, path)
        return str(path)


def _is_stored_turned(path: str) -> bool:
    """ms-swift does not apply EXIF rotation, and the points are on the upright picture."""
    with Image.open(path) as image:
        # The PNG class would decode the whole picture to look for EXIF.
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1) != 1


def row_of(sample: Sample, images: ImageFiles) -> dict[str, Any]:
    # Where a user's text spells the placeholder, only content parts can say where the images are.
    as_parts = any(
        message.role == "user" and _text(message).count(PLACEHOLDER) != _image_count(message)
        for message in sample.messages
    )
    messages = []
    for message in sample.messages:
        written: dict[str, Any] = {"role": message.role, "content": _text(message)}
        if as_parts and message.role == "user":
            written["content"] = [
                {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"} for part in message.parts
            ]
        if message.role == "assistant" and not message.labelled:
            written["loss"] = False
        messages.append(written)
    return {"id": sample.id, "messages": messages, "images": list(map(images.path_of, sample.screenshots))}


def _text(message: Message) -> str:
    return "".join(part if isinstance(part, str) else PLACEHOLDER for part in message.parts)


def _image_count(message: Message) -> int:
    return sum(isinstance(part, Screenshot) for part in message.parts)
