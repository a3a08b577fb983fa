"""Qwen2.5-VL: most of the tower's blocks attend within small windows."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.vision_utils import get_vision_window_index

from vlsft.encoding.row import Picture
from vlsft.model import recompute
from vlsft.model.attention import Kernel
from vlsft.model.devices import on_device
from vlsft.model.families.base import TowerWork
from vlsft.model.families.qwen import QwenFamily
from vlsft.model.fused import gated_mlp


class Qwen25VL(QwenFamily):
    aligner = ("model.visual.merger",)

    def see(self, pixels: Sequence[Tensor], kernel: Kernel, recomputed: bool) -> Tensor:
        device, grids = pixels[0].device, self.grids(pixels)
        patches_a_token = self.config.spatial_merge_size**2
        token_order, windows = self._windows(grids)
        order = (token_order[:, None] * patches_a_token + torch.arange(patches_a_token)).flatten()
        order = on_device(order, device)
        hidden = self.embed_patches(pixels).index_select(0, order)
        angles = self.patch_angles(grids, hidden).at(order)
        wholes = grids.prod(dim=1).tolist()
        in_window, in_picture = kernel(windows, windows, False, device), kernel(wholes, wholes, False, device)
        for index, block in enumerate(self.visual.blocks):
            attend = in_picture if index in self.config.fullatt_block_indexes else in_window
            hidden = recompute.run(recomputed, self.block, block, hidden, angles, attend)
        return self.visual.merger(hidden).index_select(0, on_device(token_order.argsort(), device))[:, None]

    def _windows(self, grids: Tensor) -> tuple[Tensor, list[int]]:
        """The tokens window by window, and each window's patches. Windows of one size are neighbours, to be batched."""
        config = self.config
        order, bounds = get_vision_window_index(grids, config.spatial_merge_size, config.window_size, config.patch_size)
        patches = bounds.diff().long()
        picture = torch.bucketize(bounds[:-1], grids.prod(dim=1).cumsum(0), right=True)
        rank = picture * (patches.max() + 1) + patches
        token_rank = rank.repeat_interleave(patches // config.spatial_merge_size**2)
        return order[token_rank.argsort(stable=True)], patches[rank.argsort(stable=True)].tolist()

    def feed_forward(self, mlp: Any, hidden: Tensor) -> Tensor:
        return gated_mlp(mlp, hidden)

    def tower_work(self, picture: Picture) -> TowerWork:
        window = self.config.window_size // self.config.patch_size
        columns, rows = (side // self.config.patch_size for side in picture.size)
        across, down = (side // window * window**2 + (side % window) ** 2 for side in (columns, rows))
        whole_blocks = len(self.config.fullatt_block_indexes)
        pairs = whole_blocks * (rows * columns) ** 2 + (self.config.depth - whole_blocks) * across * down
        return TowerWork(rows * columns, pairs)
