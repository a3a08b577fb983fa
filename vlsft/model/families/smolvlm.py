"""SmolVLM: a SigLIP tower sees square tiles one by one, and then the whole screenshot as one more."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import AutoImageProcessor

from vlsft.data.images import open_screenshot
from vlsft.encoding.row import Picture
from vlsft.encoding.spec import ModelSpec
from vlsft.model import recompute
from vlsft.model.attention import Attend, Kernel
from vlsft.model.families.base import Family, TowerWork


class SmolVLM(Family):
    tower = "model.vision_model"
    aligner = ("model.connector",)
    decoder = "model.text_model"

    def __init__(self, model: Any, spec: ModelSpec):
        super().__init__(model, spec)
        self.processor = AutoImageProcessor.from_pretrained(spec.folder)  # its backend depends on the versions

    def read_pixels(self, picture: Picture) -> Tensor:
        # The processor resamples twice on its way to the tiles, and the weights were trained on the result.
        own_edge = self.processor.size["longest_edge"]
        edge = own_edge if 0 <= max(picture.size) - own_edge < self.config.image_size else max(picture.size)
        tiles = self.processor(
            images=[open_screenshot(picture.screenshot)],
            size={"longest_edge": edge},
            do_image_splitting=self.processor.do_image_splitting or edge > self.config.image_size,
            do_rescale=False,
            do_normalize=False,
            return_tensors="pt",
        )["pixel_values"][0]
        return tiles.to(torch.uint8).permute(0, 2, 3, 1)

    def blank_pixels(self) -> Tensor:
        return torch.zeros(1, self.config.image_size, self.config.image_size, 3, dtype=torch.uint8)

    def see(self, pixels: Sequence[Tensor], kernel: Kernel, recomputed: bool) -> Tensor:
        tiles = self.normalised(torch.cat(list(pixels))).permute(0, 3, 1, 2)
        side = self.config.image_size // self.config.patch_size
        every_patch = torch.ones(len(tiles), side, side, dtype=torch.bool, device=tiles.device)
        hidden = self.visual.embeddings(tiles, every_patch).flatten(0, 1)
        patches = [side**2] * len(tiles)
        attend = kernel(patches, patches, False, tiles.device)
        for block in self.visual.encoder.layers:
            hidden = recompute.run(recomputed, self._block, block, hidden, attend)
        hidden = self.visual.post_layernorm(hidden).unflatten(0, (len(tiles), -1))
        return self.model.model.connector(hidden).flatten(0, 1)[:, None]

    @staticmethod
    def _block(block: Any, hidden: Tensor, attend: Attend) -> Tensor:
        attention, normed = block.self_attn, block.layer_norm1(hidden)
        projections = attention.q_proj, attention.k_proj, attention.v_proj
        mixed = attend(*(project(normed).unflatten(-1, (-1, attention.head_dim)) for project in projections))
        hidden = hidden + attention.out_proj(mixed.flatten(1))
        return hidden + block.mlp(block.layer_norm2(hidden))

    def tower_work(self, picture: Picture) -> TowerWork:
        patches = picture.tokens * self.model.config.scale_factor**2
        a_tile = (self.config.image_size // self.config.patch_size) ** 2
        return TowerWork(patches, self.config.num_hidden_layers * patches * a_tile)
