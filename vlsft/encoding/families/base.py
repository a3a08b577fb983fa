"""What every family says about its models, from their config files alone."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from vlsft.encoding import files
from vlsft.errors import UserError
from vlsft.gui.frames import Frame
from vlsft.gui.geometry import Size
from vlsft.gui.resize import ResizeRule

if TYPE_CHECKING:
    from vlsft.data.convention import Convention


class PixelLimits(NamedTuple):
    min_pixels: int
    max_pixels: int

    def changed(self, min_pixels: int | None, max_pixels: int | None) -> "PixelLimits":
        """A limit that is not given stays, unless it would cross the one that is."""
        most = max_pixels or max(self.max_pixels, min_pixels or 0)
        least = min_pixels or min(self.min_pixels, most)
        if least > most:
            raise UserError(f"--min_pixels {least} is above --max_pixels {most}")
        return PixelLimits(least, most)


class ModelSpec(ABC):
    model_type: ClassVar[str]
    title: ClassVar[str]
    frame: ClassVar[Frame]  # what the flag value `model` stands for
    structure_tokens: ClassVar[frozenset[str]]  # they open and close turns and images, so text cannot spell them

    def __init__(self, name: str, folder: Path, config: dict[str, Any], adapter: Path | None = None):
        self.name = name  # the hub name or the absolute path; of the base, where an adapter was named
        self.folder = folder  # a hub model's weights are there only after `fetch_weights`
        self.adapter = adapter  # the adapter folder that led here, if one did
        self.config = config
        self.processor_config = files.read_json(folder / "processor_config.json")
        # As in transformers, the newer file wins.
        self.image_config: dict[str, Any] = self.processor_config.get("image_processor") or files.read_json(
            folder / "preprocessor_config.json"
        )
        if not self.image_config:
            raise UserError(f"{folder} has no preprocessor_config.json: copy it from the base model")
        text_config = {**config, **(config.get("text_config") or {})}
        self.image_token_id: int = config["image_token_id"]
        self.max_length: int = text_config["max_position_embeddings"]
        ends = files.read_json(folder / "generation_config.json").get("eos_token_id", text_config.get("eos_token_id"))
        self.stop_token_ids: tuple[int, ...] = () if ends is None else tuple(np.atleast_1d(ends).tolist())
        self.own_limits = self.read_limits()

    @property
    @abstractmethod
    def token_side(self) -> int:
        """One image token stands for a square of so many pixels a side."""

    @abstractmethod
    def read_limits(self) -> PixelLimits:
        """The limits in the model's processor files."""

    @abstractmethod
    def resize_rule(self, limits: PixelLimits) -> ResizeRule:
        """Raises UserError for limits that the family cannot keep."""

    @abstractmethod
    def set_limits(self, image_config: dict[str, Any], limits: PixelLimits) -> None:
        """Change an image processor's settings so that it resizes as `resize_rule(limits)` does."""

    @abstractmethod
    def image_layout(self, size: Size) -> list[str | int]:
        """What the processor puts in place of the template's image token: markup, and counts of image tokens."""

    def positions(self, is_image: NDArray[np.bool_], sizes: Sequence[Size]) -> NDArray[np.int64]:
        return np.arange(len(is_image), dtype=np.int64)[None]

    def build_tokenizer(self) -> Tokenizer:
        """The model's tokenizer, as transformers sets it up."""
        path = self.folder / "tokenizer.json"
        if not path.exists():
            raise UserError(f"{self.folder} has no tokenizer.json: copy it from the base model")
        return Tokenizer.from_file(str(path))

    def limits(self, min_pixels: int | None = None, max_pixels: int | None = None) -> PixelLimits:
        return self.own_limits.changed(min_pixels, max_pixels)

    def fetch_weights(self) -> Path:
        """`folder`, with the weights in it. A hub model's come from the commit that its config came from."""
        if files.is_hub_name(self.name):
            files.download(self.name, self.folder.name, files.WEIGHT_FILES)
        return self.folder

    def write_processor(self, folder: Path, convention: "Convention") -> None:
        """Copy the tokenizer, chat template and processor into `folder`, changing only the pixel limits."""
        limits = self.limits(convention.min_pixels, convention.max_pixels)
        for name in files.PROCESSOR_FILES:
            if (self.folder / name).exists():
                shutil.copyfile(self.folder / name, folder / name)
        tokenizer_config = files.read_json(self.folder / "tokenizer_config.json")
        if isinstance(tokenizer_config.get("extra_special_tokens"), list):  # transformers 4 fails on this spelling
            tokenizer_config["additional_special_tokens"] = tokenizer_config.pop("extra_special_tokens")
            files.write_json(folder / "tokenizer_config.json", tokenizer_config)
        image_config = dict(self.image_config)
        self.set_limits(image_config, limits)
        # transformers 4 and vLLM read the first file; transformers 5 prefers the second.
        files.write_json(folder / "preprocessor_config.json", image_config)
        if "image_processor" in self.processor_config:
            files.write_json(
                folder / "processor_config.json", {**self.processor_config, "image_processor": image_config}
            )
