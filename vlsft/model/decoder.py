"""The decoder layer that all families share, run over the Hugging Face layer's own submodules."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from vlsft.model.attention import Attend
from vlsft.model.fused import Angles, gated_mlp, rotate
from vlsft.model.lora import project


@dataclass(frozen=True)
class Narrowing:
    """Nothing reads the last layer's output but the head, so it is computed only where the head looks."""

    queries: Tensor  # places in the pack
    wanted: Tensor  # among `queries`


def decoder_layer(
    layer: Any, hidden: Tensor, angles: Angles, attend: Attend, narrowing: Narrowing | None, keep_product: bool
) -> Tensor:
    attention = layer.self_attn
    normed = layer.input_layernorm(hidden)
    key = rotate(_heads(attention, "k", normed), angles)
    value = _heads(attention, "v", normed)
    if narrowing:
        hidden, normed, angles = hidden[narrowing.queries], normed[narrowing.queries], angles.at(narrowing.queries)
    mixed = attend(rotate(_heads(attention, "q", normed), angles), key, value).flatten(1)
    if narrowing:
        hidden, mixed = hidden.index_select(0, narrowing.wanted), mixed.index_select(0, narrowing.wanted)
    hidden = hidden + project(attention.o_proj, mixed)
    return hidden + gated_mlp(layer.mlp, layer.post_attention_layernorm(hidden), keep_product)


def _heads(attention: Any, letter: str, normed: Tensor) -> Tensor:
    heads = project(getattr(attention, f"{letter}_proj"), normed).unflatten(-1, (-1, attention.head_dim))
    norm = getattr(attention, f"{letter}_norm", None)
    return heads if norm is None else norm(heads)
