"""Parameter groups, and the optimizer that updates the flat partitions that ZeRO makes of them."""

import re
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from vlsft.console import say
from vlsft.model.ranks import Ranks
from vlsft.model.tuning import part_of
from vlsft.options.sft import SftOptions
from vlsft.train.muon import Muon
from vlsft.train.shards import Shard

# The rule of transformers' Trainer, which ms-swift trains with. The tower's `norm1` and `ln_q` do decay under it.
_NO_DECAY = re.compile(r"bias|layernorm|rmsnorm|(^|[._])norm(\.|$)", re.IGNORECASE)


class ShardedOptimizer(torch.optim.AdamW):
    """Fused AdamW, which hands the groups marked `muon` to Muon."""

    def __init__(self, model: Any, options: SftOptions):
        betas = (options.adam_beta1, options.adam_beta2)
        super().__init__(parameter_groups(model, options), betas=betas, eps=options.adam_epsilon, fused=True)
        self.paused = False  # DeepSpeed then still clears its gradients, so a skipped step leaves no trace
        self._muon_momentum = options.muon_momentum
        self._muons: dict[Tensor, Muon] = {}

    def adopt(self, shards: list[Shard], by_muon: set[nn.Parameter], ranks: Ranks) -> None:
        """Make all state now, so that a checkpoint can fill it and memory is the same from the first step."""
        members: dict[Tensor, list[Shard]] = defaultdict(list)
        for shard in shards:
            members[shard.partition].append(shard)
        for partition, own in members.items():
            if own[0].parameter in by_muon:
                self._muons[partition] = Muon(own, self._muon_momentum, ranks)
                self.state[partition] = {"momentum_buffer": torch.zeros_like(partition)}
            else:
                moments = {key: torch.zeros_like(partition) for key in ("exp_avg", "exp_avg_sq")}
                self.state[partition] = {"step": partition.new_zeros(()), **moments}

    def tensors_of(self, shard: Shard) -> dict[str, Tensor]:
        """Views of everything that is kept for a shard."""
        state = {key: shard.of(value) for key, value in self.state[shard.partition].items() if key != "step"}
        return {"master": shard.of(shard.partition), **state}

    def set_update_count(self, updates: int) -> None:
        for state in self.state.values():
            if "step" in state:
                state["step"].fill_(updates)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        if self.paused:
            return
        groups = self.param_groups  # DeepSpeed narrows these, or their members, to what one call is for
        for group in groups:
            for partition in group["params"] if group["muon"] else ():
                momentum = self.state[partition]["momentum_buffer"]
                self._muons[partition].update(momentum, group["lr"], group["weight_decay"], group["like_adamw"])
        self.param_groups = [group for group in groups if not group["muon"]]
        super().step()
        self.param_groups = groups


def parameter_groups(model: Any, options: SftOptions) -> list[dict[str, Any]]:
    """One group for each rate, decay and rule in use. `initial_lr` is what the schedule scales."""
    own_rates = {"vit": options.vit_lr, "aligner": options.aligner_lr}
    undecayed = {p for module in model.modules() if isinstance(module, nn.LayerNorm) for p in module.parameters()}
    tables = {*model.get_input_embeddings().parameters(), *model.get_output_embeddings().parameters()}
    members: dict[tuple[float, float, bool], list[nn.Parameter]] = defaultdict(list)
    trained_parts: set[str] = set()
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        part = part_of(name, model.config.model_type)
        trained_parts.add(part)
        muon = options.optimizer == "muon" and part == "llm" and parameter.ndim == 2 and parameter not in tables
        rate = options.muon_lr if muon else own_rates.get(part)
        decay = 0.0 if parameter in undecayed or _NO_DECAY.search(name) else options.weight_decay
        members[options.learning_rate if rate is None else rate, decay, muon].append(parameter)
    for name, rate in own_rates.items():
        if rate is not None and name not in trained_parts:
            say(f"--{name}_lr {rate:g} has nothing to act on: that part is frozen. --freeze_{name} false trains it.")
    like_adamw = options.muon_lr is None
    return [
        {"params": params, "lr": lr, "initial_lr": lr, "weight_decay": decay, "muon": muon, "like_adamw": like_adamw}
        for (lr, decay, muon), params in members.items()
    ]
