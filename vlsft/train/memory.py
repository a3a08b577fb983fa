"""An estimate of one rank's memory, and from it the size of a pack and what is recomputed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from vlsft.encoding.row import Row
from vlsft.model.cuda_kernels import varlen_groups_heads
from vlsft.model.devices import GIB, PACK_TOKENS
from vlsft.model.families.base import Family
from vlsft.model.lora import is_plain_lora
from vlsft.model.loss import LABELS_A_CHUNK
from vlsft.model.recompute import Recompute
from vlsft.model.sight import PATCHES_A_CALL
from vlsft.model.weights import full_shape
from vlsft.model.work import Work, trains
from vlsft.options.sft import SftOptions
from vlsft.train.zero_config import bucket_elements, zero_settings

_USABLE = 0.9  # the rest is lost to fragments and to error in the estimate
_RUNTIME_BYTES = {"cuda": 1.5 * GIB, "cpu": 1.8 * GIB}  # libraries, their buffers, and a CPU's mapped files
_FP32 = 4
_LIVE_WEIGHTS = 1e9  # elements that ZeRO-3 may keep whole
_BYTES_A_LOGIT = 14  # in 16 and 32 bits, with the gradients of both


@dataclass(frozen=True)
class Footprint:
    """In bytes."""

    weights: float
    gradients: float
    optimizer: float
    activations: float
    runtime: float

    @property
    def total(self) -> float:
        return sum(vars(self).values())


class MemoryPlan:
    """`rows` are a sample of the data, and `longest` is the length of its longest row."""

    def __init__(
        self,
        family: Family,
        options: SftOptions,
        rows: Sequence[Row],
        longest: int,
        *,
        ranks: int,
        device_type: str,
        capacity: float,
    ):
        self.capacity = capacity
        self._options, self._device_type = options, device_type
        model, text, vision = family.model, family.model.config.text_config, family.config
        self._bytes = size = model.dtype.itemsize
        self._layers, self._vocabulary = text.num_hidden_layers, text.vocab_size
        self._tower_trains = Work(family).tower_trains
        self._count_states(model, ranks)

        sharded = zero_settings(options).stage == 3  # its linear layers keep their inputs, frozen or not

        def adapter_bytes(module: nn.Module) -> int:
            return _adapter_bytes(module, size, 1 if device_type == "cuda" else size, sharded)

        # What autograd keeps for one token of one layer, and for one patch of one block.
        layer = model.get_submodule(family.decoder).layers[0]
        repeats_keys = device_type == "cuda" and not varlen_groups_heads()
        key_heads = text.num_attention_heads if repeats_keys else text.num_key_value_heads
        heads = 2 * layer.self_attn.head_dim * (text.num_attention_heads + key_heads)
        self._layer_input, self._product = size * text.hidden_size, size * text.intermediate_size
        self._kept_product = self._product * (sharded or trains(layer.mlp.down_proj))
        self._layer = 4 * self._layer_input + size * heads + 2 * self._product + self._kept_product
        self._layer += adapter_bytes(layer)
        self._block_input = size * vision.hidden_size
        self._blocks = getattr(vision, "depth", None) or vision.num_hidden_layers
        self._block = 8 * self._block_input + 3 * size * vision.intermediate_size
        self._block += adapter_bytes(family.visual) // self._blocks

        patches = {picture: family.tower_work(picture).patches for row in rows for picture in row.pictures}
        # Where the text is shared, nearly all of a pack's tokens are image tokens.
        self._patches_a_token = max((count / picture.tokens for picture, count in patches.items()), default=0)
        self._patches_a_call = max([PATCHES_A_CALL[device_type], *patches.values()])
        self._labels_a_token = sum(int(row.labelled.sum()) for row in rows) / sum(map(len, rows))

        self.max_pack_tokens = options.max_pack_tokens or self._choose_pack_tokens(longest, ranks)
        self.largest_pack = max(self.max_pack_tokens, longest)

    def recompute_for(self, tokens: int) -> Recompute:
        """The least that lets a pack of this size fit, or else the most that the options allow."""
        choices = list(self._choices())
        return next((choice for choice in choices if self.fits(tokens, choice)), choices[-1])

    def fits(self, tokens: int, recompute: Recompute) -> bool:
        return self.footprint(tokens, recompute).total <= _USABLE * self.capacity

    def footprint(self, tokens: int, recompute: Recompute) -> Footprint:
        kept_layers = max(0, self._layers - 1 - recompute.layers)  # the last one runs on labels alone
        a_token = kept_layers * (self._layer - self._kept_product * recompute.products)
        a_token += (recompute.layers + 2) * self._layer_input
        backward = tokens * (3 * self._product + (self._layer if recompute.layers else 0))
        head = min(LABELS_A_CHUNK, tokens * self._labels_a_token) * self._vocabulary * _BYTES_A_LOGIT
        patches = tokens * self._patches_a_token
        if not self._tower_trains:
            tower_kept, tower_working = 0.0, min(patches, self._patches_a_call) * self._block
        else:
            tower_kept = patches * self._blocks * (self._block_input if recompute.tower else self._block)
            tower_working = patches * self._block
        activations = tower_kept + max(tower_working, tokens * a_token + max(backward, head))
        return Footprint(
            self._weights, self._gradients, self._optimizer, activations, _RUNTIME_BYTES[self._device_type]
        )

    def _count_states(self, model: nn.Module, ranks: int) -> None:
        zero = zero_settings(self._options)
        on_gpu = self._device_type == "cuda"
        total = sum(full_shape(parameter).numel() for parameter in model.parameters())
        trainable = sum(full_shape(p).numel() for p in model.parameters() if p.requires_grad)
        self._weights = float(self._bytes * total)
        if zero.stage == 3:
            own = 0 if zero.offload_param and on_gpu else total / ranks
            self._weights = self._bytes * (
                own + min(total, zero.tuning.get("stage3_max_live_parameters", _LIVE_WEIGHTS))
            )
        own = 0 if zero.offload_optimizer and on_gpu else trainable / ranks
        self._optimizer = 3 * _FP32 * own  # the masters and two moments
        # From stage 2 a rank keeps its share of the sum, a copy of it during the update, and one bucket.
        # Only stage 3 offloads the sum.
        summed = own if zero.stage == 3 else trainable / ranks
        bucket = bucket_elements(zero, trainable, on_gpu) * (self._bytes + _FP32)
        self._gradients = _FP32 * trainable if zero.stage == 1 else _FP32 * (summed + own) + bucket

    def _choices(self) -> Iterator[Recompute]:
        """From the cheapest in time to the smallest in memory."""
        options = self._options
        allowed = options.vit_gradient_checkpointing
        tower = self._tower_trains and (options.gradient_checkpointing if allowed is None else allowed)
        if options.recompute_layers != "auto":
            layers = self._layers if options.recompute_layers == "all" else min(options.recompute_layers, self._layers)
            yield Recompute(False, tower and layers > 0, layers)
            return
        yield Recompute()
        yield Recompute(options.gradient_checkpointing)
        for layers in range(self._layers + 1 if options.gradient_checkpointing else 1):
            yield Recompute(options.gradient_checkpointing, tower, layers)

    def _choose_pack_tokens(self, longest: int, ranks: int) -> int:
        least, most = PACK_TOKENS[self._device_type]
        if ranks > 1 and zero_settings(self._options).stage > 1:
            most *= 2  # every pack then costs a reduction of all gradients
        choices = list(self._choices())
        for tokens in range(most, 0, -256):
            # Large packs are worth the cheap recomputation only.
            if self.fits(tokens, choices[-1] if tokens <= least else choices[min(1, len(choices) - 1)]):
                return tokens
        return min(least, longest)


def _adapter_bytes(module: nn.Module, size: int, mask_size: int, sharded: bool) -> int:
    """What LoRA keeps for a token beyond the inputs: dropout's masks, and more where peft's own forward pass runs."""
    total = 0
    adapted: list[Any] = [layer for layer in module.modules() if hasattr(layer, "lora_dropout")]
    for layer in adapted:
        if any(isinstance(dropout, nn.Dropout) for dropout in layer.lora_dropout.values()):
            total += layer.in_features * (mask_size + size * (sharded or not is_plain_lora(layer)))
        if layer.lora_variant:
            total += 2 * size * layer.out_features
    return total
