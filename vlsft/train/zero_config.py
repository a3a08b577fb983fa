"""From `--deepspeed`, a preset or a JSON file, to the configuration that DeepSpeed is given."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from vlsft.errors import UserError
from vlsft.options.sft import SftOptions


@dataclass(frozen=True)
class ZeroSettings:
    stage: int
    offload_optimizer: bool = False
    offload_param: bool = False
    tuning: dict[str, Any] = field(default_factory=dict)  # a file's keys that change speed and memory only
    ignored: tuple[str, ...] = ()  # a file's keys that have nothing to do here
    dtype: str | None = None  # where a file insists on one


# Stage 1 serves `zero0`: stage 0 can neither accumulate in fp32 nor give up its state.
PRESETS = {
    "zero0": ZeroSettings(1),
    "zero1": ZeroSettings(1),
    "zero2": ZeroSettings(2),
    "zero3": ZeroSettings(3),
    "zero2_offload": ZeroSettings(2, offload_optimizer=True),
    "zero3_offload": ZeroSettings(3, offload_optimizer=True, offload_param=True),
}


_ZERO = "zero_optimization."
_SIZES = (
    "allgather_bucket_size",
    "reduce_bucket_size",
    "sub_group_size",
    "stage3_prefetch_bucket_size",
    "stage3_param_persistence_threshold",
    "stage3_max_live_parameters",
    "stage3_max_reuse_distance",
)
_WITHOUT_EFFECT = (
    *("steps_per_print", "wall_clock_breakdown", "memory_breakdown", "dump_state", "flops_profiler", "comms_logger"),
    *("tensorboard", "wandb", "csv_monitor", "activation_checkpointing", "aio", "checkpoint"),
    *("zero_allow_untested_optimizer", "zero_force_ds_cpu_optimizer", "prescale_gradients"),
    *("communication_data_type", "data_types.grad_accum_dtype", "optimizer.params.torch_adam"),
    *(f"fp16.{key}" for key in ("loss_scale", "loss_scale_window", "initial_scale_power", "hysteresis")),
    *("fp16.min_loss_scale", "fp16.consecutive_hysteresis", "fp16.auto_cast"),
    *(f"{_ZERO}{key}" for key in ("allgather_partitions", "contiguous_gradients", "reduce_scatter")),
    *(f"{_ZERO}{key}" for key in ("zero_hpz_partition_size", "memory_efficient_linear", "ignore_unused_parameters")),
    *(f"{_ZERO}{key}" for key in ("round_robin_gradients", "stage3_gather_16bit_weights_on_model_save")),
    *(f"{_ZERO}offload_{part}.{key}" for part in ("optimizer", "param") for key in ("pin_memory", "ratio")),
)
_DEFAULT_ONLY = ("zero_quantized_weights", "zero_quantized_gradients", "zero_quantized_nontrainable_weights")


def zero_settings(options: SftOptions) -> ZeroSettings:
    given = options.deepspeed or "zero1"
    return PRESETS[given] if isinstance(given, str) else _read_settings(given, options)


def bucket_elements(settings: ZeroSettings, trainable: int, on_gpu: bool) -> int:
    """How many gradients are reduced at once. ZeRO copies them several times, so a CPU wants them in its cache."""
    return settings.tuning.get("reduce_bucket_size", min(trainable, 200_000_000 if on_gpu else 4_000_000))


def engine_config(
    settings: ZeroSettings, *, ranks: int, bf16: bool, on_gpu: bool, max_grad_norm: float, trainable: int
) -> dict[str, Any]:
    zero: dict[str, Any] = {
        "stage": settings.stage,
        "overlap_comm": False,
        "reduce_bucket_size": bucket_elements(settings, trainable, on_gpu),
        "stage3_param_persistence_threshold": 0,
        **settings.tuning,
    }
    if settings.stage == 1:
        zero["overlap_comm"] = False  # there is one reduction a step, and nothing for it to overlap
    for key, wanted in (("offload_optimizer", settings.offload_optimizer), ("offload_param", settings.offload_param)):
        if wanted:
            zero[key] = {"device": "cpu", "pin_memory": on_gpu}
    return {
        "zero_optimization": zero,
        # The loop decides how many passes make a step, so DeepSpeed's own batch arithmetic is set to one.
        "managed_gradient_accumulation": False,
        "gradient_accumulation_steps": 1,
        "train_micro_batch_size_per_gpu": 1,
        "train_batch_size": ranks,
        "gradient_clipping": max_grad_norm,
        # An immediate update frees each bf16 gradient once it is added to the fp32 sum.
        "bf16": {"enabled": bf16, "immediate_grad_update": True},
        "data_types": {"grad_accum_dtype": "fp32"},
        "communication_data_type": "fp32",
        "timers": {"throughput": {"enabled": False}},  # it would wait for the device before every pass
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,  # that one must be compiled
    }


def _read_settings(content: dict[str, Any], options: SftOptions) -> ZeroSettings:
    given = {key: value for key, value in _leaves(content) if value not in ("auto", None)}
    stage = given.pop(f"{_ZERO}stage", 0)
    if stage not in (0, 1, 2, 3):
        raise UserError(f"--deepspeed: {_ZERO}stage must be 0, 1, 2 or 3, not {json.dumps(stage)}")
    offloads = {part: given.pop(f"{_ZERO}offload_{part}.device", "none") for part in ("optimizer", "param")}
    for part, device in offloads.items():
        if device not in ("none", "cpu"):
            raise UserError(
                f'--deepspeed: offload_{part}.device must be "cpu" or "none", not {json.dumps(device)}. '
                "NVMe offload needs DeepSpeed's compiled async_io operator, and is not supported"
            )
    switches = {key: given.pop(key) for key in ("bf16.enabled", f"{_ZERO}overlap_comm") if key in given}
    sizes = {_ZERO + key: given.pop(_ZERO + key) for key in _SIZES if _ZERO + key in given}
    for key, value in (switches | sizes).items():
        if not (type(value) is bool if key in switches else type(value) in (int, float) and 0 <= value < 2**63):
            raise UserError(f"--deepspeed: {key} cannot be {json.dumps(value)}")
    bf16 = switches.pop("bf16.enabled", None)
    tuning = switches | {key: int(value) for key, value in sizes.items()}
    ignored = tuple(key for key in given if any(f"{key}.".startswith(f"{known}.") for known in _WITHOUT_EFFECT))
    _refuse_the_rest({key: value for key, value in given.items() if key not in ignored}, options)
    return ZeroSettings(
        max(int(stage), 1),
        offloads["optimizer"] == "cpu",
        offloads["param"] == "cpu" and stage == 3,
        {key.removeprefix(_ZERO): value for key, value in tuning.items()},
        ignored,
        None if bf16 is None else "bfloat16" if bf16 else "float32",
    )


def _refuse_the_rest(given: dict[str, Any], options: SftOptions) -> None:
    """A key that sets what a flag sets must agree with the flag. Any other could change the result unseen."""
    agreed: dict[str, tuple[Any, str]] = {
        "gradient_clipping": (options.max_grad_norm, "--max_grad_norm"),
        "train_micro_batch_size_per_gpu": (options.per_device_train_batch_size, "--per_device_train_batch_size"),
        "gradient_accumulation_steps": (options.gradient_accumulation_steps, "--gradient_accumulation_steps"),
        "train_batch_size": (None, "--per_device_train_batch_size and --gradient_accumulation_steps"),
        "optimizer.type": ("AdamW" if options.optimizer == "adamw" else None, "--optimizer"),
        "optimizer.params.lr": (options.learning_rate, "--learning_rate"),
        "optimizer.params.betas": ([options.adam_beta1, options.adam_beta2], "--adam_beta1 and --adam_beta2"),
        "optimizer.params.eps": (options.adam_epsilon, "--adam_epsilon"),
        "optimizer.params.weight_decay": (options.weight_decay, "--weight_decay"),
        "scheduler.type": (None, "--lr_scheduler_type"),
    }
    off = {"fp16.enabled", "optimizer.params.amsgrad", *(_ZERO + key for key in _DEFAULT_ONLY)}
    known = [*agreed, *_WITHOUT_EFFECT, *(_ZERO + key for key in ("stage", "overlap_comm", *_SIZES))]
    faults = []
    for key, value in given.items():
        if key in agreed:
            if value != agreed[key][0]:
                faults.append(f"{key} is {json.dumps(value)}: remove it, and set this with {agreed[key][1]}")
        elif key not in off or value is not False:
            nearest = "".join(f" (did you mean {name}?)" for name in get_close_matches(key, known, 1, 0.93))
            faults.append(f"{key}: {json.dumps(value)} is not supported{nearest}")
    if faults:
        raise UserError("--deepspeed has settings that would change the result:\n  " + "\n  ".join(faults))


def _leaves(content: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in content.items():
        if isinstance(value, dict) and prefix.count(".") < 2:
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
