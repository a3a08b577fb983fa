"""Loss and token accuracy of the labelled places, a chunk at a time, so that a pack's logits never exist."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from vlsft.batching.pack import Pack
from vlsft.model import recompute

LABELS_A_CHUNK = 1024


@dataclass(frozen=True)
class Tally:
    """Sums over labelled tokens."""

    loss_sum: float = 0.0
    z_loss_sum: float = 0.0
    correct: int = 0
    label_tokens: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(own + more for own, more in zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def loss(self) -> float:
        return self.loss_sum / self.label_tokens

    @property
    def token_acc(self) -> float:
        return self.correct / self.label_tokens


def tally_rows(pack: Pack, scores: Tensor) -> list[Tally]:
    """One for each row of the pack. The host waits for the device here."""
    sums = np.zeros((len(pack.tree.rows), 3))
    np.add.at(sums, pack.target_rows, scores.detach().cpu().numpy())
    counts = np.bincount(pack.target_rows, minlength=len(sums)).tolist()
    return [Tally(loss, z, round(hits), count) for (loss, z, hits), count in zip(sums.tolist(), counts, strict=True)]


def score_labels(head: nn.Module, hidden: Tensor, targets: Tensor, most_labels: int) -> Tensor:
    """[L, 3]: each label's cross-entropy, its squared log-normaliser (z-loss), and 1 where it is the top token.

    `most_labels` is the largest count on any rank: under ZeRO-3 all ranks must call the head equally often.
    """
    chunks = max(1, math.ceil(most_labels / LABELS_A_CHUNK))
    pieces = zip(hidden.tensor_split(chunks), targets.tensor_split(chunks), strict=True)
    return torch.cat([recompute.run(chunks > 1, _score_chunk, head, *piece) for piece in pieces])


def _score_chunk(head: nn.Module, hidden: Tensor, targets: Tensor) -> Tensor:
    logits = head(hidden).float()
    normaliser = logits.logsumexp(dim=-1)
    losses = normaliser - logits.gather(1, targets[:, None])[:, 0]
    return torch.stack([losses, normaliser.square(), (logits.argmax(dim=-1) == targets).float()], dim=1)
