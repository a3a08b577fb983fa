"""The forward pass over a pack. The Hugging Face model holds the weights, and is never called whole."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from vlsft.batching.pack import Pack
from vlsft.encoding.spec import ModelSpec
from vlsft.model import recompute
from vlsft.model.attention import Attend, gather, over_branches
from vlsft.model.decoder import Narrowing, decoder_layer
from vlsft.model.devices import on_device
from vlsft.model.families import family_of
from vlsft.model.fused import Angles
from vlsft.model.kernel_choice import choose_kernel, heads_of, jobs_of
from vlsft.model.loss import score_labels
from vlsft.model.modules import use_faster_modules
from vlsft.model.recompute import Recompute
from vlsft.model.sight import Sight
from vlsft.model.work import Work, costs_of

# Takes a layer's number and its new keys and values, and gives those that the pack's branches refer to.
Remember = Callable[[int, Tensor, Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Pass:
    """How to run one pack. The first three must be the same on all ranks."""

    has_pictures: bool
    most_labels: int = 0
    recompute: Recompute = field(default_factory=Recompute)
    wants_logits: bool = False  # for the wanted places that have no label
    remember: Remember | None = None


class Output(NamedTuple):
    scores: Tensor  # [L, 3], as `score_labels` gives them
    logits: Tensor | None


class PackedModel(nn.Module):
    def __init__(
        self, model: Any, spec: ModelSpec, device: torch.device, attn_impl: str | None = None, training: bool = False
    ):
        super().__init__()
        use_faster_modules(model)
        self.model = model
        self.device = device
        plain = model.get_base_model() if hasattr(model, "get_base_model") else model
        self.family = family_of(spec.model_type)(plain, spec)
        self.work, self.costs = Work(self.family), costs_of(self.family)
        jobs = jobs_of(*heads_of(self.family, training, training and self.work.tower_trains))
        self.kernel, self.kernel_name = choose_kernel(jobs, device, plain.dtype, attn_impl, timed=training)
        self.sight = Sight(self.family, self.kernel)

    def forward(self, pack: Pack, how: Pass) -> Output:
        model = self.family.model
        decoder = model.get_submodule(self.family.decoder)
        put = functools.partial(on_device, device=self.device)

        features = self.sight(pack, self.device, how.has_pictures, how.recompute.tower)
        hidden = decoder.embed_tokens(put(pack.ids))
        levels: tuple[Tensor, ...] = ()
        if features is not None:
            # A blank picture joins here as well, with no rows: ZeRO-2 needs gradients in one order on all ranks.
            levels, image_places = gather(features, put(pack.image_features)).unbind(1), put(pack.image_places)
            hidden = hidden.index_copy(0, image_places, levels[0])

        angles = Angles.of(*decoder.rotary_emb(hidden, self.family.rotary_positions(put(pack.positions))))
        attend, narrowing = over_branches(self.kernel, pack.branches, self.device), None
        for index, layer in enumerate(decoder.layers):
            if 0 < index < len(levels):
                hidden = hidden.index_add(0, image_places, levels[index])
            if index == len(decoder.layers) - 1:
                queries, branches, wanted = pack.last_layer()
                attend, narrowing = (
                    over_branches(self.kernel, branches, self.device),
                    Narrowing(put(queries), put(wanted)),
                )
            whole = index < how.recompute.layers
            own_attend = functools.partial(_remembering, attend, how, index)
            keep_product = whole or not how.recompute.products
            hidden = recompute.run(whole, decoder_layer, layer, hidden, angles, own_attend, narrowing, keep_product)

        hidden, labels = decoder.norm(hidden), len(pack.targets)
        scores = score_labels(model.lm_head, hidden[:labels], put(pack.targets), how.most_labels)
        return Output(scores, model.lm_head(hidden[labels:]) if how.wants_logits else None)


def _remembering(attend: Attend, how: Pass, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    if how.remember:
        key, value = how.remember(layer, key, value)
    return attend(query, key, value)
