"""Samples as ms-swift chat rows, with a lasting file for each screenshot."""

import os
import shutil
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image

from vlsft.data.cache import cache_folder
from vlsft.data.images import open_screenshot
from vlsft.data.sample import Message, Sample, Screenshot

PLACEHOLDER = "<image>"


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
