"""A rank's share of a trainable parameter: at every ZeRO stage, one run of its flattened elements."""

from dataclasses import dataclass

from torch import Tensor, nn


@dataclass(frozen=True, eq=False)
class Shard:
    parameter: nn.Parameter
    start: int  # in the flattened parameter
    size: int  # 0 where other ranks hold all of it
    partition: Tensor  # the flat fp32 masters that the optimizer sees as one parameter
    offset: int  # in the partition

    def of(self, like_partition: Tensor) -> Tensor:
        """This shard's elements in the partition, or in its gradient or optimizer state."""
        return like_partition.detach().narrow(0, self.offset, self.size)
