"""Qwen3-VL: learned patch positions, no windows, and features from inside the tower (DeepStack)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers.vision_utils import get_vision_interpolation_indices_and_weights

from vlsft.encoding.row import Picture
from vlsft.model import recompute
from vlsft.model.attention import Kernel
from vlsft.model.devices import on_device
from vlsft.model.families.base import TowerWork
from vlsft.model.families.qwen import QwenFamily


class Qwen3VL(QwenFamily):
    aligner = ("model.visual.merger", "model.visual.deepstack_merger_list")

    def see(self, pixels: Sequence[Tensor], kernel: Kernel, recomputed: bool) -> Tensor:
        device, grids = pixels[0].device, self.grids(pixels)
        hidden = self.embed_patches(pixels)
        hidden = hidden + self._learned_positions(grids, device).to(hidden.dtype)
        angles = self.patch_angles(grids, hidden)
        wholes = grids.prod(dim=1).tolist()
        attend = kernel(wholes, wholes, False, device)
        mergers = dict(zip(self.config.deepstack_visual_indexes, self.visual.deepstack_merger_list, strict=True))
        deep = []
        for index, block in enumerate(self.visual.blocks):
            hidden = recompute.run(recomputed, self.block, block, hidden, angles, attend)
            if index in mergers:
                deep.append(mergers[index](hidden))
        return torch.stack([self.visual.merger(hidden), *deep], dim=1)

    def _learned_positions(self, grids: Tensor, device: torch.device) -> Tensor:
        visual = self.visual
        taps = get_vision_interpolation_indices_and_weights(
            grids,
            num_grid_per_side=visual.num_grid_per_side,
            mode=visual.interpolation_mode,
            align_corners=visual.interpolation_align_corners,
            spatial_merge_size=self.config.spatial_merge_size,
        )
        indices, weights = (on_device(tensor, device) for tensor in taps)
        return (visual.pos_embed(indices) * weights[:, :, None]).sum(dim=1)

    def tower_work(self, picture: Picture) -> TowerWork:
        patches = picture.size.area // self.config.patch_size**2
        return TowerWork(patches, self.config.depth * patches**2)
