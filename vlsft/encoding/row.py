"""One sample as the model reads it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vlsft.data.sample import Screenshot
from vlsft.gui.geometry import Size


@dataclass(frozen=True, slots=True)
class Picture:
    screenshot: Screenshot
    size: Size  # as the model sees it
    tokens: int  # how many image tokens stand for it


@dataclass(frozen=True, slots=True, eq=False)
class Row:
    ids: NDArray[np.int64]  # [T]
    labelled: NDArray[np.bool_]  # [T], true where the token is to be predicted from those before it
    positions: NDArray[np.int64]  # [3, T] for M-RoPE, else [1, T]
    is_image: NDArray[np.bool_]  # [T], the tokens that `pictures` fill, in order
    pictures: tuple[Picture, ...]

    def __len__(self) -> int:
        return len(self.ids)
