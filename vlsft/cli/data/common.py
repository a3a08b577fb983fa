"""What the `data` commands share: the model, where one is named, and a file that is written whole."""

import contextlib
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from vlsft.data.convention import Convention
from vlsft.encoding.encoder import Encoder
from vlsft.encoding.prepare import choose_convention, open_for_training
from vlsft.errors import UserError
from vlsft.options.data_commands import DataCommandOptions


def open_model_if_named(options: DataCommandOptions) -> tuple[Encoder | None, Convention]:
    """Without a model, points are written in source pixels unless a flag says otherwise."""
    if options.names_model:
        return open_for_training(options)
    convention = choose_convention(options, Convention(frame="pixels"), "resized")
    if convention.frame == "resized" or options.coordinates == "model":
        raise UserError("points in the model's own frame depend on how it resizes screenshots: pass --model")
    return None, convention


@contextlib.contextmanager
def whole_file(path: Path) -> Iterator[TextIO]:
    """The file appears complete, or not at all."""
    if path.exists() and not path.is_file():
        raise UserError(f"--output {path} must name a file")
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
            yield file
        partial.replace(path)
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
