"""SmolVLM: a screenshot is stretched over whole square tiles, which a global view follows."""

import math
from dataclasses import dataclass
from typing import Any

from tokenizers import Tokenizer, pre_tokenizers

from vlsft.encoding.families.base import ModelSpec, PixelLimits
from vlsft.encoding.files import read_json
from vlsft.errors import UserError
from vlsft.gui.geometry import Size
from vlsft.gui.resize import ResizeRule

_MAX_TILES_A_SIDE = 6  # the vocabulary names no further row or column
_AROUND = "<fake_token_around_image>"
_GLOBAL = "<global-img>"


def _tile_name(row: int, column: int) -> str:
    return f"<row_{row + 1}_col_{column + 1}>"


@dataclass(frozen=True, slots=True)
class Tiles:
    """The processor's rule: scale the longer side to `longest_edge`, then round both sides up to whole tiles."""

    side: int
    longest_edge: int

    def __call__(self, source: Size) -> Size:
        # Each truncation is the processor's: one pixel more can be a whole row of tiles.
        short = self._short_side(source, self.longest_edge)
        short = max(1, short + short % 2)
        scaled = Size(self.longest_edge, short) if source.width >= source.height else Size(short, self.longest_edge)
        long = self._whole_tiles(max(scaled))
        short = self._whole_tiles(self._short_side(scaled, long))
        if not short:
            raise ValueError(f"it is {source}, too thin for the model's processor")
        return Size(long, short) if scaled.width >= scaled.height else Size(short, long)

    @staticmethod
    def _short_side(size: Size, long: int) -> int:
        ratio = size.width / size.height
        return int(long / ratio if size.width >= size.height else long * ratio)

    def _whole_tiles(self, length: int) -> int:
        return math.ceil(length / self.side) * self.side


class SmolVLM(ModelSpec):
    model_type = "idefics3"
    title = "SmolVLM"
    frame = "norm1000"
    structure_tokens = frozenset(
        ["<|im_start|>", "<|im_end|>", "<|endoftext|>", "<end_of_utterance>", "<image>", _AROUND, _GLOBAL]
        + [_tile_name(row, column) for row in range(_MAX_TILES_A_SIDE) for column in range(_MAX_TILES_A_SIDE)]
    )

    @property
    def tile_side(self) -> int:
        return self.config["vision_config"]["image_size"]

    @property
    def token_side(self) -> int:
        return self.config["vision_config"]["patch_size"] * self.config["scale_factor"]

    def read_limits(self) -> PixelLimits:
        splits = self.image_config.get("do_image_splitting", True)
        edge = self.image_config["size"]["longest_edge"] if splits else self.tile_side
        return PixelLimits(min(edge, self.tile_side) ** 2, edge**2)

    def resize_rule(self, limits: PixelLimits) -> ResizeRule:
        if limits.min_pixels > self.tile_side**2:
            raise UserError("SmolVLM has no --min_pixels: it enlarges every screenshot as far as --max_pixels allows")
        return Tiles(self.tile_side, self._longest_edge(limits))

    def set_limits(self, image_config: dict[str, Any], limits: PixelLimits) -> None:
        if limits.max_pixels != self.own_limits.max_pixels:
            image_config.update(size={"longest_edge": self._longest_edge(limits)}, do_image_splitting=True)

    def _longest_edge(self, limits: PixelLimits) -> int:
        """The processor bounds only the longer side, so a square screenshot decides what `max_pixels` allows."""
        edge = math.isqrt(limits.max_pixels)
        if limits.max_pixels == self.own_limits.max_pixels:
            return edge
        return min(max(edge // self.tile_side, 1), _MAX_TILES_A_SIDE) * self.tile_side

    def image_layout(self, size: Size) -> list[str | int]:
        tokens = (self.tile_side // self.token_side) ** 2
        columns, rows = (side // self.tile_side for side in size)
        layout: list[str | int] = []
        if rows * columns > 1:
            for row in range(rows):
                for column in range(columns):
                    layout += [_AROUND + _tile_name(row, column), tokens]
                layout.append("\n" if row < rows - 1 else "\n\n")
        return [*layout, _AROUND + _GLOBAL, tokens, _AROUND]

    def build_tokenizer(self) -> Tokenizer:
        """GPT2Tokenizer sets up its own split into words, without the file's rule for digits."""
        tokenizer = super().build_tokenizer()
        if str(read_json(self.folder / "tokenizer_config.json").get("tokenizer_class")).startswith("GPT2"):
            tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        return tokenizer
