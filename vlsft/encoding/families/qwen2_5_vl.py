"""Qwen2.5-VL: a token for each 28x28 pixels, M-RoPE, and points in pixels of the resized image."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from vlsft.encoding.families.base import ModelSpec, PixelLimits
from vlsft.errors import UserError
from vlsft.gui.frames import Frame
from vlsft.gui.geometry import Size
from vlsft.gui.resize import AreaLimits, ResizeRule

_CLASS_LIMITS = PixelLimits(56 * 56, 28 * 28 * 1280)  # Qwen2VLImageProcessor's, where the files give none
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


class Qwen25VL(ModelSpec):
    model_type = "qwen2_5_vl"
    title = "Qwen2.5-VL"
    frame: ClassVar[Frame] = "resized"
    structure_tokens = frozenset(
        f"<|{name}|>"
        for name in (
            *("im_start", "im_end", "endoftext"),
            *("vision_start", "vision_end", "vision_pad", "image_pad", "video_pad"),
        )
    )

    @property
    def token_side(self) -> int:
        vision = self.config["vision_config"]
        return vision["patch_size"] * vision["spatial_merge_size"]

    def read_limits(self) -> PixelLimits:
        size = self.image_config.get("size") or {}  # its "edges" are areas
        return PixelLimits(
            self.image_config.get("min_pixels") or size.get("shortest_edge") or _CLASS_LIMITS.min_pixels,
            self.image_config.get("max_pixels") or size.get("longest_edge") or _CLASS_LIMITS.max_pixels,
        )

    def resize_rule(self, limits: PixelLimits) -> ResizeRule:
        side = self.token_side
        if limits.max_pixels < side * side:
            raise UserError(f"--max_pixels {limits.max_pixels} is less than one image token, {side}x{side} pixels")
        return AreaLimits(side, *limits)

    def set_limits(self, image_config: dict[str, Any], limits: PixelLimits) -> None:
        size = {"shortest_edge": limits.min_pixels, "longest_edge": limits.max_pixels}
        image_config.update(limits._asdict(), size=size)

    def image_layout(self, size: Size) -> list[str | int]:
        return [size.area // self.token_side**2]

    def positions(self, is_image: NDArray[np.bool_], sizes: Sequence[Size]) -> NDArray[np.int64]:
        """An image that starts at s has (s, s + row, s + column), and text goes on after its longer side."""
        positions = np.empty((3, len(is_image)), dtype=np.int64)
        done = upcoming = 0
        for size in sizes:
            columns, rows = (side // self.token_side for side in size)
            start = done + int(is_image[done:].argmax())
            positions[:, done:start] = np.arange(upcoming, upcoming + start - done)
            upcoming += start - done
            done = start + rows * columns
            positions[:, start:done] = upcoming + np.indices((1, rows, columns)).reshape(3, -1)
            upcoming += max(rows, columns)
        positions[:, done:] = np.arange(upcoming, upcoming + len(is_image) - done)
        return positions

    def build_tokenizer(self) -> Tokenizer:
        """Qwen2Tokenizer takes only the vocabulary from the files, and sets up the rest itself."""
        vocabulary, merges = self.folder / "vocab.json", self.folder / "merges.txt"
        if vocabulary.exists() and merges.exists() and not (self.folder / "tokenizer.json").exists():
            tokenizer = Tokenizer(models.BPE.from_file(str(vocabulary), str(merges)))
        else:
            tokenizer = super().build_tokenizer()
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [
                pre_tokenizers.Split(Regex(_WORDS), behavior="isolated"),
                pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
            ]
        )
        tokenizer.decoder = decoders.ByteLevel()
        return tokenizer
