"""The Python API: load a model once, and ask it for one action after another."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch
from PIL import Image, ImageOps

from vlsft.data.images import probe
from vlsft.data.prompt import Earlier, render_request
from vlsft.data.sample import Screenshot
from vlsft.encoding.prepare import open_model
from vlsft.errors import RunError, UserError
from vlsft.evaluate.local import LocalModel
from vlsft.evaluate.outcome import reply_reader
from vlsft.gui.actions import Action, Reply
from vlsft.gui.dialects import ParseError
from vlsft.model.generate import Question
from vlsft.model.ranks import Ranks
from vlsft.options.eval import GenerationOptions
from vlsft.options.parse import parse_options

Picture = str | os.PathLike[str] | Image.Image


class PastStep(NamedTuple):
    """A step of the history with what was on the screen, for prompts that show earlier screenshots."""

    actions: Sequence[Action]
    screenshot: Picture | None = None
    instruction: str | None = None


History = Sequence[Action | PastStep | str]


class NoAction(RunError):
    """The model replied, but not with an action."""

    def __init__(self, text: str, cause: str) -> None:
        super().__init__(f"the model's reply is no action ({cause}): {text[:1000]!r}")
        self.text = text


class Agent:
    """Prompt, dialect, frame and pixel limits are the checkpoint's. Keywords are the flags of `vlsft infer`."""

    def __init__(self, model: str | os.PathLike[str] | GenerationOptions | None = None, **flags: object) -> None:
        self._options = model if isinstance(model, GenerationOptions) else _parsed({"model": model, **flags})
        self._encoder, self._convention = open_model(self._options)
        self._reader = reply_reader(self._convention, self._encoder.resize)
        on_gpu = torch.cuda.is_available() and not self._options.use_cpu
        device = torch.device("cuda", torch.cuda.current_device()) if on_gpu else torch.device("cpu")
        self._model = LocalModel(self._options, self._encoder, Ranks(0, 1, device))

    def act(self, screenshot: Picture, goal: str, history: History = (), instruction: str | None = None) -> Action:
        """The next action, with its points in the screenshot's own pixels. Of several in one reply, the first."""
        return self.reply(screenshot, goal, history, instruction).actions[0]

    def reply(self, screenshot: Picture, goal: str, history: History = (), instruction: str | None = None) -> Reply:
        """All actions of the reply, and its thought. Raises UserError for a bad input, and NoAction."""
        if isinstance(history, str):
            raise UserError("`history` is a list of steps, not one string")
        with _checked_inputs() as folder:
            current = _on_disk(screenshot, folder / "now.png")
            earlier = [_earlier(step, folder / f"{place}.png") for place, step in enumerate(history)]
            messages = render_request(current, goal, earlier, self._convention, self._encoder.resize, instruction)
            row = self._encoder.encode_prompt(messages)
            if len(row) > (limit := self._options.max_length or self._encoder.spec.max_length):
                raise UserError(f"the request is {len(row)} tokens long, over --max_length {limit}: lower --max_pixels")
            ((_, response),) = self._model.generate([Question(row)])
        try:
            return self._reader.read(response.text, current.size)
        except ParseError as error:
            cause = f"it was cut off at --max_new_tokens {self._options.max_new_tokens}" if response.cut_off else error
            raise NoAction(response.text, str(cause)) from None


def _parsed(flags: dict[str, object]) -> GenerationOptions:
    """As on the command line, so that `system` may name a file, and a wrong keyword is a UserError."""
    words = []
    for name, value in flags.items():
        if isinstance(value, list | tuple):
            words += [f"--{name}", *map(str, value)] if value else []
        elif value is not None:
            words.append(f"--{name}={value}")
    return parse_options(GenerationOptions, words, prog="vlsft infer")


@contextmanager
def _checked_inputs() -> Iterator[Path]:
    """A folder for pictures that were given in memory, which leave nothing behind."""
    with TemporaryDirectory(prefix="vlsft-") as folder:
        try:
            yield Path(folder)
        except ValueError as error:
            raise UserError(str(error)) from None


def _earlier(step: Action | PastStep | str, spare: Path) -> Action | Earlier | str:
    if not isinstance(step, PastStep):
        return step
    screenshot = None if step.screenshot is None else _on_disk(step.screenshot, spare)
    return Earlier(tuple(step.actions), screenshot, step.instruction)


def _on_disk(picture: Picture, spare: Path) -> Screenshot:
    if not isinstance(picture, Image.Image):
        return probe(os.path.expanduser(picture))
    upright = ImageOps.exif_transpose(picture)
    (upright.convert("RGB") if upright.mode in ("CMYK", "YCbCr") else upright).save(spare, compress_level=0)
    return probe(spare)
