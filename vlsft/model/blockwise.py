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

_CAUSAL_QUERIES = 256  # a smaller block skips more of the masked half, and makes less of each product
_SCORES_A_HEAD = 2**20


class _Run(NamedTuple):
    """`batch` neighbouring sequences of one shape. Each block is a range of their queries, and the keys it sees."""

    queries: slice
    keys: slice
    batch: int
    blocks: list[tuple[int, int, int]]


def _runs(query_counts: Sequence[int], key_counts: Sequence[int], causal: bool) -> Iterator[_Run]:
    query_at = key_at = 0
    for (queries, keys), equals in itertools.groupby(zip(query_counts, key_counts, strict=True)):
        most = max(1, min(_SCORES_A_HEAD // keys, _CAUSAL_QUERIES if causal else queries))
        step = -(-queries // -(-queries // most))
        bounds = itertools.pairwise([*range(0, queries, step), queries])
        blocks = [(start, end, keys - causal * (queries - end)) for start, end in bounds]
        left = len(list(equals))
        while left:
            batch = min(left, max(1, _SCORES_A_HEAD // (step * keys)))
            query_end, key_end = query_at + batch * queries, key_at + batch * keys
            yield _Run(slice(query_at, query_end), slice(key_at, key_end), batch, blocks)
            query_at, key_at, left = query_end, key_end, left - batch


class BlockwiseAttention:
    def __init__(self, query_counts: Sequence[int], key_counts: Sequence[int], causal: bool, device: torch.device):
        self.runs = list(_runs(query_counts, key_counts, causal))
        self.causal = causal

    def __call__(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return _Attention.apply(query, key, value, self)


def _by_key_head(heads: Tensor, batch: int, key_heads: int) -> Tensor:
    """A view of [tokens, heads, size] as [batch, key heads, tokens, group, size]."""
    return heads.view(batch, -1, key_heads, heads.shape[1] // key_heads, heads.shape[2]).transpose(1, 2)


def _matrices(heads: Tensor) -> Tensor:
    """The view above as [batch x key heads, tokens x group, size]. oneDNN takes only dense matrices."""
    return heads.contiguous().view(heads.shape[0] * heads.shape[1], -1, heads.shape[-1])


@functools.lru_cache(8)
def _future(group: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    mask = torch.full((_CAUSAL_QUERIES, _CAUSAL_QUERIES), -torch.inf, dtype=dtype, device=device).triu_(1)
    return mask.repeat_interleave(group, dim=0)


def _weights(query: Tensor, key: Tensor, count: int, causal: bool) -> Tensor:
    scores = torch.bmm(query, key.mT)
    if causal and count > 1:
        rows = query.shape[1]
        scores[..., -count:].add_(_future(rows // count, scores.dtype, scores.device)[:rows, :count])
    return torch.softmax(scores, dim=-1, out=scores)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, plan: BlockwiseAttention) -> Tensor:
        ctx.plan, ctx.scale = plan, query.shape[-1] ** -0.5
        query, key_heads = query * ctx.scale, key.shape[1]
        ctx.save_for_backward(query, key, value)
        mixed = query.new_empty(query.shape)
        for queries, keys, batch, blocks in plan.runs:
            own_query, own_mixed = (_by_key_head(heads[queries], batch, key_heads) for heads in (query, mixed))
            own_key, own_value = (_matrices(_by_key_head(heads[keys], batch, key_heads)) for heads in (key, value))
            for start, end, seen in blocks:
                weights = _weights(_matrices(own_query[:, :, start:end]), own_key[:, :seen], end - start, plan.causal)
                _put(own_mixed[:, :, start:end], torch.bmm(weights, own_value[:, :seen]))
        return mixed

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        query, key, value = ctx.saved_tensors
        key_heads = key.shape[1]
        grad_query, grad_key, grad_value = (heads.new_empty(heads.shape) for heads in (query, key, value))
        for queries, keys, batch, blocks in ctx.plan.runs:
            by_query = [_by_key_head(heads[queries], batch, key_heads) for heads in (query, grad, grad_query)]
            own_key, own_value = (_matrices(_by_key_head(heads[keys], batch, key_heads)) for heads in (key, value))
            key_sum, value_sum = own_key.new_zeros((2, *own_key.shape), dtype=torch.float32)
            for start, end, seen in blocks:
                own_query, own_grad, own_grad_query = (heads[:, :, start:end] for heads in by_query)
                own_query, own_grad, seen_key = _matrices(own_query), _matrices(own_grad), own_key[:, :seen]
                weights = _weights(own_query, seen_key, end - start, ctx.plan.causal)
                grad_weights = torch.bmm(own_grad, own_value[:, :seen].mT)
                grad_scores = torch._softmax_backward_data(grad_weights, weights, -1, weights.dtype)
                _put(own_grad_query, torch.bmm(grad_scores, seen_key))
                key_sum[:, :seen].add_(torch.bmm(grad_scores.mT, own_query))
                value_sum[:, :seen].add_(torch.bmm(weights.mT, own_grad))
            _put(_by_key_head(grad_key[keys], batch, key_heads), key_sum)
            _put(_by_key_head(grad_value[keys], batch, key_heads), value_sum)
        return grad_query.mul_(ctx.scale), grad_key, grad_value, None


def _put(view: Tensor, matrices: Tensor) -> None:
    view.copy_(matrices.view(view.shape))
