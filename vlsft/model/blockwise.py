"""Exact attention from matrix products, a block of queries at a time, where no flash kernel runs.

On a CPU, PyTorch's fused kernel multiplies in fp32 whatever the type, and is a third as fast as this in bf16.
Heads that share a key head are stacked as further queries, so keys are never repeated. The backward pass
computes the weights again, so memory stays linear in the length.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

_CAUSAL_QUERIES = 192  # a smaller block skips more of the masked half, and makes less of each product
_SCORES_A_HEAD = 2**20


class _Block(NamedTuple):
    """`batch` neighbouring sequences of one shape, or some queries of a single one."""

    queries: slice
    keys: slice
    batch: int


def _blocks(query_counts: Sequence[int], key_counts: Sequence[int], causal: bool) -> Iterator[_Block]:
    query_at = key_at = 0
    for (queries, keys), run in itertools.groupby(zip(query_counts, key_counts, strict=True)):
        most = max(1, min(_SCORES_A_HEAD // keys, _CAUSAL_QUERIES if causal else queries))
        left = len(list(run))
        while left:
            batch = min(left, max(1, _SCORES_A_HEAD // (queries * keys))) if queries <= most else 1
            step = -(-queries // -(-queries // most))
            for start in range(0, queries, step):
                end = min(start + step, queries)
                unseen = queries - end if causal else 0
                yield _Block(
                    slice(query_at + start, query_at + batch * end),
                    slice(key_at, key_at + batch * keys - unseen),
                    batch,
                )
            query_at, key_at, left = query_at + batch * queries, key_at + batch * keys, left - batch


class BlockwiseAttention:
    def __init__(self, query_counts: Sequence[int], key_counts: Sequence[int], causal: bool, device: torch.device):
        self.blocks = list(_blocks(query_counts, key_counts, causal))
        self.causal = causal

    def __call__(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return _Attention.apply(query, key, value, self)


def _by_key_head(heads: Tensor, key_heads: int) -> Tensor:
    """[tokens, heads, size] as [key heads, tokens, group, size]."""
    return heads.unflatten(1, (key_heads, -1)).transpose(0, 1).contiguous()


def _by_token(heads: Tensor) -> Tensor:
    return heads.transpose(0, 1).flatten(1, 2)


def _part(heads: Tensor, tokens: slice, batch: int) -> Tensor:
    """A view as [key heads, batch, rows, size]."""
    return heads[:, tokens].view(len(heads), batch, -1, heads.shape[-1])


@functools.lru_cache(8)
def _future(group: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    mask = torch.full((_CAUSAL_QUERIES, _CAUSAL_QUERIES), -torch.inf, dtype=dtype, device=device).triu_(1)
    return mask.repeat_interleave(group, dim=0)


def _weights(query: Tensor, key: Tensor, group: int, causal: bool) -> Tensor:
    scores = query @ key.mT
    count = query.shape[-2] // group
    if causal and count > 1:
        scores[..., -count:].add_(_future(group, scores.dtype, scores.device)[: count * group, :count])
    return torch.softmax(scores, dim=-1, out=scores)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, plan: BlockwiseAttention) -> Tensor:
        ctx.plan, ctx.scale = plan, query.shape[-1] ** -0.5
        query, key, value = (_by_key_head(heads, key.shape[1]) for heads in (query * ctx.scale, key, value))
        ctx.save_for_backward(query, key, value)
        mixed = torch.empty_like(query)
        for queries, keys, batch in plan.blocks:
            weights = _weights(_part(query, queries, batch), _part(key, keys, batch), query.shape[2], plan.causal)
            _part(mixed, queries, batch).copy_(weights @ _part(value, keys, batch))
        return _by_token(mixed)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        query, key, value = ctx.saved_tensors
        grad = _by_key_head(grad, len(key))
        grad_query = torch.empty_like(query)
        grad_key, grad_value = (torch.zeros_like(key, dtype=torch.float32) for _ in range(2))
        for queries, keys, batch in ctx.plan.blocks:
            own_query, own_key, own_grad = (
                _part(query, queries, batch),
                _part(key, keys, batch),
                _part(grad, queries, batch),
            )
            weights = _weights(own_query, own_key, query.shape[2], ctx.plan.causal)
            grad_weights = own_grad @ _part(value, keys, batch).mT
            grad_scores = torch._softmax_backward_data(grad_weights, weights, -1, weights.dtype)
            _part(grad_query, queries, batch).copy_(grad_scores @ own_key)
            _part(grad_key, keys, batch).add_(grad_scores.mT @ own_query)
            _part(grad_value, keys, batch).add_(weights.mT @ own_grad)
        grads = grad_query.mul_(ctx.scale), grad_key.to(key.dtype), grad_value.to(key.dtype)
        return _by_token(grads[0]), _by_token(grads[1]), _by_token(grads[2]), None
