"""What the towers of Qwen2.5-VL and Qwen3-VL have in common."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.vision_utils import get_vision_position_ids

from vlsft.batching.pixels import resample
from vlsft.encoding.row import Picture
from vlsft.model.attention import Attend
from vlsft.model.devices import on_device
from vlsft.model.families.base import Family
from vlsft.model.fused import Angles, rotate
from vlsft.model.lora import project


class QwenFamily(Family):
    tower = "model.visual"
    decoder = "model.language_model"

    def read_pixels(self, picture: Picture) -> Tensor:
        return torch.from_numpy(np.array(resample(picture.screenshot, picture.size)))

    def blank_pixels(self) -> Tensor:
        side = self.config.patch_size * self.config.spatial_merge_size
        return torch.zeros(side, side, 3, dtype=torch.uint8)

    def rotary_positions(self, positions: Tensor) -> Tensor:
        return positions[:, None].expand(3, -1, -1)

    def grids(self, pixels: Sequence[Tensor]) -> Tensor:
        """Frames, rows and columns of patches. It stays on the host, where transformers loops over it."""
        patch = self.config.patch_size
        return torch.tensor([[1, image.shape[0] // patch, image.shape[1] // patch] for image in pixels])

    def embed_patches(self, pixels: Sequence[Tensor]) -> Tensor:
        """[P, width], the patches of one token next to each other."""
        patch, merge = self.config.patch_size, self.config.spatial_merge_size
        cut = [
            image.view(len(image) // patch // merge, merge, patch, -1, merge, patch, 3)
            .permute(0, 3, 1, 4, 2, 5, 6)
            .reshape(-1, patch, patch, 3)
            for image in pixels
        ]
        still = self.normalised(torch.cat(cut)).permute(0, 3, 1, 2).contiguous()
        return self.visual.patch_embed(torch.stack([still] * self.config.temporal_patch_size, dim=2).flatten(1))

    def patch_angles(self, grids: Tensor, hidden: Tensor) -> Angles:
        positions = get_vision_position_ids(grids, self.config.spatial_merge_size)
        rotary = getattr(self.visual, "rotary_emb", None) or self.visual.rotary_pos_emb  # its name in transformers 5.17
        return Angles.of(*rotary(hidden, on_device(positions, hidden.device)))

    def block(self, block: Any, hidden: Tensor, angles: Angles, attend: Attend) -> Tensor:
        heads = project(block.attn.qkv, block.norm1(hidden)).unflatten(-1, (3 * self.config.num_heads, -1))
        turned, value = heads.split(2 * self.config.num_heads, dim=1)
        query, key = rotate(turned, angles).chunk(2, dim=1)
        hidden = hidden + project(block.attn.proj, attend(query, key, value).flatten(1))
        return hidden + self.feed_forward(block.mlp, block.norm2(hidden))

    def feed_forward(self, mlp: Any, hidden: Tensor) -> Tensor:
        return mlp(hidden)
