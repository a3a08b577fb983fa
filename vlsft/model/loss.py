"""Loss and token accuracy of the labelled places, a chunk at a time, so that a pack's logits never exist."""

import math

import torch
from torch import Tensor, nn

from vlsft.model import recompute

LABELS_A_CHUNK = 1024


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
