"""Choose what trains: the freeze flags for full tuning, and where LoRA goes."""

import re
from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from torch import nn
from transformers import PreTrainedModel

from vlsft.console import say
from vlsft.errors import UserError
from vlsft.model.families import family_of
from vlsft.model.load import PEFT_PREFIX, attach_adapters, merge_adapters
from vlsft.model.weights import full_shape
from vlsft.options.sft import SftOptions

Part = Literal["vit", "aligner", "llm"]


def part_of(name: str, model_type: str) -> Part:
    """The part that a module or parameter belongs to, spelled as in the flags. The head counts as `llm`."""
    family = family_of(model_type)
    dotted = name.removeprefix(PEFT_PREFIX) + "."
    if any(dotted.startswith(prefix + ".") for prefix in family.aligner):
        return "aligner"
    return "vit" if dotted.startswith(family.tower + ".") else "llm"


def apply_tuning(
    model: PreTrainedModel, options: SftOptions, adapters: Sequence[Path] = ()
) -> PreTrainedModel | PeftModel:
    """Under LoRA the last of `adapters` trains on. Under full tuning they are merged first."""
    if options.tuner_type == "lora" and adapters:
        say(f"Training on from the adapter {adapters[-1]}, which sets LoRA's modules, rank, alpha and dropout.")
        return attach_adapters(model, list(adapters), trainable=True)
    if options.tuner_type == "lora":
        return _add_lora(model, options)
    model = merge_adapters(model, list(adapters))
    trainable = _unfrozen(model, options) | _forced_trainable(model, options)
    if not trainable:
        raise UserError("the freeze flags leave nothing to train")
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(name in trainable)
    return model


def parameter_info(model: nn.Module) -> str:
    """The line that ms-swift puts in its summary record."""
    total = sum(full_shape(parameter).numel() for parameter in model.parameters())
    trainable = sum(full_shape(parameter).numel() for parameter in model.parameters() if parameter.requires_grad)
    buffers = sum(buffer.numel() for buffer in model.buffers())
    return (
        f"{type(model).__name__}: {total / 1e6:.4f}M Params ({trainable / 1e6:.4f}M Trainable "
        f"[{100 * trainable / total:.4f}%]), {buffers / 1e6:.4f}M Buffers."
    )


def _unfrozen(model: PreTrainedModel, options: SftOptions) -> set[str]:
    sizes = {name: parameter.numel() for name, parameter in model.named_parameters()}
    frozen_parts = {"vit": options.freeze_vit, "aligner": options.freeze_aligner, "llm": options.freeze_llm}
    frozen = {name for name in sizes if frozen_parts[part_of(name, model.config.model_type)]}
    frozen |= _named(model, "--freeze_parameters", options.freeze_parameters, options.freeze_parameters_regex)
    leading = options.freeze_parameters_ratio * sum(sizes.values())
    frozen |= {name for name, end in zip(sizes, accumulate(sizes.values()), strict=True) if end <= leading}
    return set(sizes) - frozen


def _forced_trainable(model: PreTrainedModel, options: SftOptions) -> set[str]:
    return _named(model, "--trainable_parameters", options.trainable_parameters, options.trainable_parameters_regex)


def _named(model: PreTrainedModel, flag: str, prefixes: Iterable[str], regex: str | None) -> set[str]:
    """The parameters that a flag names. A tied one answers to either name."""
    first_names = {id(parameter): name for name, parameter in model.named_parameters()}
    names = {name: first_names[id(parameter)] for name, parameter in model.named_parameters(remove_duplicate=False)}
    patterns = {f"{flag} {prefix}": "^" + re.escape(prefix) for prefix in prefixes}
    if regex:
        patterns[f"{flag}_regex {regex}"] = regex
    chosen: set[str] = set()
    for given, pattern in patterns.items():
        matches = {first for name, first in names.items() if re.search(pattern, name)}
        if not matches:
            roots = dict.fromkeys(".".join(name.split(".")[:-1][:2]) for name in names)
            raise UserError(f"{given} matches no parameter. Their names start with {', '.join(roots)}")
        chosen |= matches
    return chosen


def _add_lora(model: PreTrainedModel, options: SftOptions) -> PeftModel:
    whole = _trained_whole(model, options)
    unfrozen = _unfrozen(model, options)
    frozen = [parameter for name, parameter in model.named_parameters() if name not in unfrozen]
    linears = [
        name
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear)
        and module is not model.get_output_embeddings()
        and f"{name}.weight" in unfrozen
        and name not in whole
    ]
    alpha: Any = int(options.lora_alpha) if options.lora_alpha.is_integer() else options.lora_alpha  # as peft types it
    config = LoraConfig(
        r=options.lora_rank,
        lora_alpha=alpha,
        lora_dropout=options.lora_dropout,
        bias=options.lora_bias,
        use_rslora=options.use_rslora,
        use_dora=options.use_dora,
        target_modules=_lora_targets(linears, options),
        modules_to_save=whole or None,
    )
    with torch.random.fork_rng(devices=[]):  # the same start at any number of ranks, whatever ran before
        torch.default_generator.manual_seed(options.seed)
        tuned = get_peft_model(model, config, autocast_adapter_dtype=False)
    for parameter in frozen:  # peft's `bias="all"` knows nothing of the freeze flags
        parameter.requires_grad_(False)
    return tuned


def _trained_whole(model: PreTrainedModel, options: SftOptions) -> list[str]:
    """The innermost modules that train beside LoRA. Their weights are stored in the adapter."""
    owners = dict.fromkeys(name.rpartition(".")[0] for name, _ in model.named_parameters(remove_duplicate=False))
    whole = {name.rpartition(".")[0] for name in _forced_trainable(model, options)}
    for ending in options.modules_to_save:
        matches = {name for name in owners if f".{ending}." in f".{name}."}
        if not matches:
            raise UserError(f"--modules_to_save {ending} matches no module that has weights")
        whole |= matches
    return sorted(whole)


def _lora_targets(linears: list[str], options: SftOptions) -> list[str]:
    if options.target_regex:
        patterns = {f"--target_regex {options.target_regex}": options.target_regex}
    else:
        patterns = {
            f"--target_modules {ending}": ".*" if ending == "all-linear" else rf"(.*\.)?{re.escape(ending)}"
            for ending in options.target_modules
        }
    targets: set[str] = set()
    for given, pattern in patterns.items():
        matches = {name for name in linears if re.fullmatch(pattern, name)}
        if not matches:
            endings = ", ".join(dict.fromkeys(name.rpartition(".")[2] for name in linears)) or "none"
            raise UserError(
                f"{given} matches no linear layer of an unfrozen part (there: {endings}). See --freeze_vit, "
                "--freeze_aligner and --freeze_llm. The head and the embeddings train through --modules_to_save"
            )
        targets |= matches
    return sorted(targets)
