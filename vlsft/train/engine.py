"""The model, its optimizer and DeepSpeed, behind the few calls that the loop and checkpoints need."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from vlsft.console import say
from vlsft.encoding.spec import ModelSpec
from vlsft.errors import UserError
from vlsft.model.load import adapter_folders, load_base, weights_dtype
from vlsft.model.ranks import Ranks
from vlsft.model.tuning import apply_tuning
from vlsft.options.sft import SftOptions
from vlsft.train.optimizer import ShardedOptimizer
from vlsft.train.zero_config import ZeroSettings, engine_config, zero_settings
from vlsft.train.zero_internals import Zero


def start_engine(spec: ModelSpec, options: SftOptions, ranks: Ranks, wrap: Callable[[Any], nn.Module]) -> "Engine":
    """`wrap` makes the module whose forward pass trains, from the Hugging Face or peft model."""
    settings = zero_settings(options)
    if settings.ignored:
        say(f"These DeepSpeed settings have nothing to do here: {', '.join(settings.ignored)}.")
    dtype = training_dtype(spec, options)
    # ZeRO-3 takes the weights from their mapped files one by one, so no device ever holds them all.
    model: Any = load_base(spec, dtype, torch.device("cpu") if settings.stage == 3 else ranks.device)
    model = apply_tuning(model, options, adapter_folders(spec, options))
    for parameter in model.parameters():  # a loaded adapter may be fp32, and DeepSpeed takes one type
        parameter.data = parameter.data.to(dtype)
    return Engine(model, wrap(model).train(), options, settings, ranks)


def training_dtype(spec: ModelSpec, options: SftOptions) -> torch.dtype:
    """Of the working weights and activations. Masters, gradient sums and optimizer state are always fp32."""
    in_file = zero_settings(options).dtype
    if in_file and options.torch_dtype not in (None, in_file):
        raise UserError(f"bf16.enabled in --deepspeed asks for {in_file}, and --torch_dtype for {options.torch_dtype}")
    dtype = getattr(torch, in_file) if in_file else weights_dtype(spec, options)
    return torch.bfloat16 if dtype == torch.float16 else dtype


class Engine:
    """All ranks call each method together."""

    def __init__(self, model: Any, module: nn.Module, options: SftOptions, settings: ZeroSettings, ranks: Ranks):
        self.model = model
        self.module = module
        self.stage = settings.stage
        self.updates = 0  # steps that were not skipped
        self.optimizer = ShardedOptimizer(model, options)
        trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
        by_muon = {parameter for group in self.optimizer.param_groups if group["muon"] for parameter in group["params"]}
        config = engine_config(
            settings,
            ranks=ranks.size,
            bf16=trainable[0].dtype == torch.bfloat16,
            on_gpu=ranks.device.type == "cuda",
            max_grad_norm=options.max_grad_norm,
            trainable=sum(parameter.numel() for parameter in trainable),
        )
        self._zero = Zero(module, self.optimizer, config, ranks)
        self.shards = self._zero.shards()
        self.optimizer.adopt(self.shards, by_muon, ranks)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._zero.engine(*args, **kwargs)

    def backward(self, loss: Tensor) -> None:
        """Gradients are summed over calls and averaged over ranks."""
        self._zero.engine.backward(loss)

    def step(self, lr_factor: float, skip: bool = False) -> tuple[float, bool]:
        """The gradient's norm before clipping, and whether it was applied. A non-finite one never is."""
        for group in self.optimizer.param_groups:
            group["lr"] = group["initial_lr"] * lr_factor
        self.optimizer.paused = skip
        self._zero.engine.step()
        applied = self._zero.engine.was_step_applied() and not skip
        self.updates += applied
        return float(self._zero.engine.get_global_grad_norm()), applied

    def resume(self, updates: int) -> None:
        """Go on from masters and optimizer state that were filled from a checkpoint."""
        self.updates = updates
        self.optimizer.set_update_count(updates)
        self._zero.publish_masters()

    def whole_values(self, tensors: Iterable[Tensor]) -> Iterator[Tensor]:
        """The value of each of the model's tensors. Under ZeRO-3 only one is whole at a time."""
        self._zero.release_weights()
        for tensor in tensors:
            with self._zero.gathered(tensor) as value:
                yield value

    @contextmanager
    def plain_model(self) -> Iterator[Any]:
        """The Hugging Face model, ready for its own forward pass without gradients or dropout."""
        was_training = self.module.training
        self.module.eval()
        self._zero.begin_pass()
        try:
            with torch.no_grad():
                yield self.model
        finally:
            self.module.train(was_training)
        self._zero.release_weights()
