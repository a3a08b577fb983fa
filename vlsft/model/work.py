"""The arithmetic that a pack needs: its matrix products, with no padding and no recomputation."""

import math
from collections.abc import Iterable
from typing import Any

from torch import nn

from vlsft.batching.pack import Pack
from vlsft.encoding.row import Picture
from vlsft.model.families.base import Family
from vlsft.model.weights import full_shape

# Attention's arithmetic takes this many times as long as a linear layer's: 250 against 700 GFLOP/s on a CPU, and
# flash-attn 2's published 290 against about 700 TFLOP/s on an H100.
_ATTENTION_SLOWNESS = 2.5


def trains(*modules: nn.Module) -> bool:
    return any(parameter.requires_grad for module in modules for parameter in module.parameters())


def _flops_a_row(modules: Iterable[Any], passes_gradient: bool) -> int:
    """One product forward, one for the input's gradient, and one for the weight's if it trains."""
    return sum(
        2 * full_shape(weight).numel() * (1 + passes_gradient + weight.requires_grad)
        for module in modules
        if not isinstance(module, nn.Embedding)
        and (weight := dict(module.named_parameters(recurse=False)).get("weight")) is not None
        and len(full_shape(weight)) > 1
    )


class Work:
    """FLOPs of a forward and backward pass."""

    def __init__(self, family: Family, attention_weight: float = 1):
        self._family = family
        model = family.model
        decoder, text = model.get_submodule(family.decoder), model.config.text_config
        aligner = [module for name in family.aligner for module in model.get_submodule(name).modules()]
        tower = [module for module in family.visual.modules() if module not in aligner]
        self.tower_trains = any(p.requires_grad for module in tower for p in module.parameters(recurse=False))
        deep = self.tower_trains or trains(*aligner, decoder)

        last = decoder.layers[-1]
        last_keys = _flops_a_row([*last.self_attn.k_proj.modules(), *last.self_attn.v_proj.modules()], deep)
        last_rest = _flops_a_row(last.modules(), deep) - last_keys
        self._a_token = _flops_a_row(decoder.layers.modules(), deep) - last_rest
        self._a_label = last_rest + _flops_a_row(model.lm_head.modules(), deep)
        self._a_pair = attention_weight * 4 * text.num_attention_heads * last.self_attn.head_dim * (3 if deep else 1)
        self._layers = len(decoder.layers)
        entry = next(index for index, module in enumerate(tower) if _flops_a_row([module], False))
        # Pixels need no gradient.
        self._a_patch = _flops_a_row([tower.pop(entry)], False) + _flops_a_row(tower, self.tower_trains)
        self._a_patch_pair = attention_weight * 4 * family.config.hidden_size * (3 if self.tower_trains else 1)
        self._an_image_token = _flops_a_row(aligner, self.tower_trains or trains(*aligner))

    def of_tokens(self, shared: int, length: int) -> float:
        pairs = math.comb(length + 1, 2) - math.comb(shared + 1, 2)
        return (length - shared) * self._a_token + (self._layers - 1) * pairs * self._a_pair

    def of_picture(self, picture: Picture) -> float:
        patches, pairs = self._family.tower_work(picture)
        return patches * self._a_patch + pairs * self._a_patch_pair + picture.tokens * self._an_image_token

    def of_pack(self, pack: Pack, seen: Iterable[Picture]) -> float:
        """`seen` are the pictures that met the tower, and did not come from its cache."""
        rows = pack.tree.rows
        last_layer_pairs = sum(int(row.labelled.nonzero()[0].sum()) for row in rows)
        return (
            sum(map(self.of_tokens, pack.tree.shared, map(len, rows)))
            + sum(map(self.of_picture, seen))
            + len(pack.targets) * self._a_label
            + last_layer_pairs * self._a_pair
        )


def costs_of(family: Family) -> Work:
    """In proportion to time, for sharing a step among ranks."""
    return Work(family, _ATTENTION_SLOWNESS)
