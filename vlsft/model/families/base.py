"""What a family provides. P counts patches and N image tokens."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from vlsft.encoding.row import Picture
from vlsft.encoding.spec import ModelSpec
from vlsft.model.attention import Kernel
from vlsft.model.devices import on_device


class TowerWork(NamedTuple):
    patches: int
    attention_pairs: int  # query-key pairs, summed over the blocks


class Family(ABC):
    # Dotted names in the Hugging Face model. The aligner may lie inside the tower.
    tower: ClassVar[str]
    aligner: ClassVar[tuple[str, ...]]
    decoder: ClassVar[str]

    def __init__(self, model: Any, spec: ModelSpec):
        self.model = model
        self.visual = model.get_submodule(self.tower)
        self.config = model.config.vision_config
        self.image_config = spec.image_config

    @abstractmethod
    def read_pixels(self, picture: Picture) -> Tensor:
        """The resized picture as uint8, channels last. Runs in the loader's threads."""

    @abstractmethod
    def blank_pixels(self) -> Tensor:
        """The least that the tower takes, for a rank that has no picture but must keep in step."""

    @abstractmethod
    def see(self, pixels: Sequence[Tensor], kernel: Kernel, recomputed: bool) -> Tensor:
        """[N, levels, width]. Level 0 is the tokens' embedding; level i is added after decoder layer i - 1."""

    @abstractmethod
    def tower_work(self, picture: Picture) -> TowerWork: ...

    def rotary_positions(self, positions: Tensor) -> Tensor:
        """A pack's [axes, T] in the shape that the decoder's rotary module takes."""
        return positions

    def normalised(self, pixels: Tensor) -> Tensor:
        """From uint8, on the device, in the model's type."""
        mean, spread = self._statistics(pixels.device)
        return ((pixels - mean) / spread).to(self.model.dtype)

    def _statistics(self, device: torch.device) -> Tensor:
        values = torch.tensor([self.image_config["image_mean"], self.image_config["image_std"]])
        return on_device(values / self.image_config.get("rescale_factor", 1 / 255), device)
