"""The groups of options that only training has. `options.sft` joins them."""

import math
import re
from importlib.util import find_spec
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, field_validator, model_validator

from vlsft.options.base import Count, JsonObject, Options, flag, read_json_object

ZERO_PRESETS = ("zero0", "zero1", "zero2", "zero3", "zero2_offload", "zero3_offload")


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"it is not a regular expression ({error})") from None
    return pattern


def _steps_or_share(value: float) -> float:
    if value >= 1 and not value.is_integer():
        raise ValueError("give a whole number of steps, or a share of the run below 1")
    return value


def _spread(value: Any) -> Any:
    """`16:80` and `16,80` stand for `16 80`."""
    if isinstance(value, list) and len(value) == 1:
        return re.split(r"[,:]|(?<=\d)-", str(value[0]))
    return value


Pattern = Annotated[str, AfterValidator(_compiles)]
Interval = Annotated[float, AfterValidator(_steps_or_share)]
Strategy = Literal["steps", "epoch", "no"]


def steps_in(interval: float, max_steps: int) -> int:
    """An interval below 1 is a share of the run."""
    return max(1, math.ceil(interval * max_steps)) if interval < 1 else int(interval)


class TuningOptions(Options):
    tuner_type: Literal["lora", "full"] = flag("lora", "Train LoRA adapters, or the weights themselves.")
    lora_rank: int = flag(8, "The rank of each adapter.", gt=0)
    lora_alpha: float = flag(32.0, "Adapters are scaled by alpha / rank.", gt=0)
    lora_dropout: float = flag(0.05, "Dropout on the adapters' inputs.", ge=0, lt=1)
    lora_bias: Literal["none", "all"] = flag("none", "Which biases train beside the adapters.")
    use_rslora: bool = flag(False, "Scale adapters by alpha / sqrt(rank).")
    use_dora: bool = flag(False, "Learn each adapted weight's magnitude apart from its direction.")
    target_modules: list[str] = flag(["all-linear"], "The layers that get adapters, within the unfrozen parts.")
    target_regex: Pattern | None = flag(None, "A pattern of layer names, in place of --target_modules.")
    modules_to_save: list[str] = flag([], "Modules that train in full beside the adapters.")
    freeze_vit: bool = flag(True, "Freeze the vision tower.")
    freeze_aligner: bool = flag(True, "Freeze the merger between the tower and the decoder.")
    freeze_llm: bool = flag(False, "Freeze the decoder and its head.")
    freeze_parameters: list[str] = flag([], "Freeze parameters whose names start so.")
    freeze_parameters_regex: Pattern | None = flag(None, "Freeze parameters whose names match.")
    freeze_parameters_ratio: float = flag(0.0, "Freeze this share of the parameters, from the first.", ge=0, le=1)
    trainable_parameters: list[str] = flag([], "Train parameters whose names start so, even in a frozen part.")
    trainable_parameters_regex: Pattern | None = flag(None, "Train parameters whose names match.")


class OptimizerOptions(Options):
    optimizer: Literal["adamw", "muon"] = flag("adamw", "`muon` takes the decoder's matrices, and AdamW the rest.")
    learning_rate: float = flag(
        lambda above: 1e-5 if above.get("tuner_type") == "full" else 1e-4,
        "The peak rate. Default: 1e-5 for full tuning, 1e-4 for LoRA.",
        ge=0,
    )
    vit_lr: float | None = flag(None, "The tower's rate. Default: --learning_rate.", ge=0)
    aligner_lr: float | None = flag(None, "The merger's rate. Default: --learning_rate.", ge=0)
    muon_lr: float | None = flag(
        None, "Muon's rate; 0.02 is usual. Default: --learning_rate, with updates scaled to the size of AdamW's.", ge=0
    )
    muon_momentum: float = flag(0.95, "Muon's momentum.", ge=0, lt=1)
    weight_decay: float = flag(0.1, "Decoupled weight decay. Biases and the decoder's norms have none.", ge=0)
    adam_beta1: float = flag(0.9, "The decay of Adam's mean.", ge=0, lt=1)
    adam_beta2: float = flag(0.95, "The decay of Adam's variance.", ge=0, lt=1)
    adam_epsilon: float = flag(1e-8, "Added to Adam's denominator.", gt=0)
    max_grad_norm: float = flag(1.0, "Clip the gradient to this norm; 0 does not clip.", ge=0)
    z_loss: float = flag(0.0, "The weight of the squared log-partition in the loss.", ge=0)

    @field_validator("optimizer", mode="before")
    @classmethod
    def _adamw_spellings(cls, value: Any) -> Any:
        return "adamw" if value in ("default", "multimodal") else value


class ScheduleOptions(Options):
    num_train_epochs: float = flag(3.0, "Passes over the data.", gt=0)
    max_steps: Count = flag(-1, "Optimizer steps, in place of --num_train_epochs; -1 for none.", ge=-1)
    max_tokens: Count | None = flag(None, "A budget of tokens, in place of --num_train_epochs.", gt=0)
    max_epochs: int | None = flag(None, "Stop and save at the end of this epoch, wherever the schedule is.", gt=0)
    lr_scheduler_type: Literal["cosine", "linear", "constant", "constant_with_warmup"] = flag(
        "cosine", "How the rate falls. `cosine_with_min_lr` is `cosine` with a floor."
    )
    min_lr_ratio: float = flag(0.0, "The floor of the schedule, as a share of the peak rate.", ge=0, le=1)
    lr_scheduler_kwargs: JsonObject = flag({}, 'The floor, as {"min_lr": X} or {"min_lr_rate": X}.', exclude=True)
    warmup_ratio: float = flag(0.0, "Warm-up, as a share of the steps.", ge=0, le=1)
    warmup_steps: Count = flag(0, "Warm-up, in steps.", ge=0)
    warmup_tokens: Count | None = flag(None, "Warm-up, in tokens.", gt=0)

    @model_validator(mode="before")
    @classmethod
    def _transformers_spellings(cls, values: dict[str, Any]) -> dict[str, Any]:
        values = dict(values)
        if values.get("lr_scheduler_type") == "cosine_with_min_lr":
            if not (values.get("lr_scheduler_kwargs") or values.get("min_lr_ratio")):
                raise ValueError("--lr_scheduler_type cosine_with_min_lr needs a floor: give --min_lr_ratio")
            values["lr_scheduler_type"] = "cosine"
        if re.fullmatch(r"0?\.\d*[1-9]\d*", str(values.get("warmup_steps"))):
            values["warmup_ratio"] = values.pop("warmup_steps")
        return values

    @model_validator(mode="after")
    def _one_warm_up(self) -> Self:
        given = [name for name in ("warmup_tokens", "warmup_steps", "warmup_ratio") if getattr(self, name)]
        if len(given) > 1:
            raise ValueError(f"--{given[0]} and --{given[1]} both set the warm-up: keep one, and set the other to 0")
        if self.max_steps == 0:
            raise ValueError("--max_steps 0 would train nothing: give a positive number, or -1 to count epochs")
        return self


class BatchOptions(Options):
    per_device_train_batch_size: int = flag(1, "A step has batch size x accumulation x ranks samples.", gt=0)
    gradient_accumulation_steps: int | None = flag(None, "Default: enough for 16 samples a step.", gt=0)
    group_size: int = flag(1, "Keep up to this many samples of one episode or screenshot in the same step.", gt=0)
    packing: bool = flag(False, "Fill a step by tokens: the batch flags then count bins of --packing_length tokens.")
    packing_length: Count | None = flag(None, "Tokens in one bin of --packing. Default: --max_length.", gt=0)
    interleave_prob: list[Annotated[float, Field(gt=0)]] | None = flag(
        None, "Draw from the datasets with these weights, one for each, instead of joining them."
    )
    stopping_strategy: Literal["first_exhausted", "all_exhausted"] = flag(
        "first_exhausted", "When an epoch of interleaved datasets ends."
    )
    dataset_shuffle: bool = flag(True, "Shuffle the data once, when it is loaded.")
    train_dataloader_shuffle: bool = flag(True, "Shuffle the samples at each epoch.")
    dataloader_drop_last: bool = flag(False, "Leave out the last, short step of each epoch.")
    seed: int = flag(42, "Seeds new weights and dropout. --data_seed seeds the order.", ge=0, lt=2**32)

    def accumulation(self, ranks: int) -> int:
        return self.gradient_accumulation_steps or math.ceil(16 / (self.per_device_train_batch_size * ranks))

    def samples_per_step(self, ranks: int) -> int:
        """With --packing, these are bins and not samples."""
        return self.per_device_train_batch_size * self.accumulation(ranks) * ranks


class MemoryOptions(Options):
    deepspeed: str | dict[str, Any] | None = flag(
        None, f"{', '.join(ZERO_PRESETS)}, or a DeepSpeed config as JSON or a file."
    )
    gradient_checkpointing: bool = flag(True, "Recompute as many layers as memory demands.")
    vit_gradient_checkpointing: bool | None = flag(None, "The same for a tower that trains. Default: as the decoder.")
    recompute_layers: Literal["auto", "all"] | Annotated[int, Field(ge=0)] = flag(
        "auto", "How many decoder layers are recomputed: auto, all or a number."
    )
    tower_cache_gb: float | None = flag(
        None, "Memory for a frozen tower's features, in GiB; 0 turns the cache off. Default: 2.", ge=0
    )
    dataloader_num_workers: int | None = flag(None, "Threads that decode images ahead of the step.", ge=0)
    dry_run: bool = flag(False, "Print the plan and the memory estimate, with no weights and no GPU, and stop.")
    gpu_memory: float | None = flag(None, "The GiB of one GPU, for the estimate. Default: this machine's.", gt=0)
    profile_steps: Annotated[tuple[int, int] | None, BeforeValidator(_spread)] = flag(
        None, "Write a torch.profiler trace from the first of these steps to the last."
    )

    @field_validator("deepspeed", mode="before")
    @classmethod
    def _preset_or_config(cls, value: Any) -> Any:
        try:
            return value if value in ZERO_PRESETS else read_json_object(value)
        except ValueError as error:
            raise ValueError(f"{error}; the presets are {', '.join(ZERO_PRESETS)}") from None

    @field_validator("profile_steps")
    @classmethod
    def _window_is_ordered(cls, window: tuple[int, int] | None) -> tuple[int, int] | None:
        if window and not 1 <= window[0] <= window[1]:
            raise ValueError("give the first step and then the last, counting from 1")
        return window


def _default_output_dir(above: dict[str, Any]) -> str:
    return f"output/{PurePath(above.get('model') or 'model').name}"


class SavingOptions(Options):
    output_dir: str = flag(_default_output_dir, "Where runs are written. Default: output/MODEL_NAME.", min_length=1)
    add_version: bool = flag(True, "Write into a new vN-DATE-TIME folder under --output_dir.")
    save_strategy: Strategy = flag("steps", "When to save. Unless `no`, the last step is saved too.")
    save_steps: Interval = flag(500, "Steps between saves, or a share of the run.", gt=0)
    save_total_limit: int | None = flag(None, "Checkpoints to keep. The best and the last always stay.", ge=0)
    save_only_model: bool = flag(False, "Leave out the optimizer. Such a checkpoint cannot be resumed exactly.")
    max_shard_size: ByteSize = flag(ByteSize(5 * 10**9), "The largest weight file, in bytes or as `5GB`.", gt=0)
    create_checkpoint_symlink: bool = flag(False, "Keep the links `last` and `best` in the run's folder.")
    resume_from_checkpoint: str | None = flag(None, "A checkpoint, or `latest` for the newest under --output_dir.")
    resume_only_model: bool = flag(False, "Resume the weights and the step, with a fresh optimizer.")
    ignore_data_skip: bool = flag(False, "With --resume_only_model, start again at step 0.")


class EvaluationOptions(Options):
    eval_strategy: Strategy = flag(
        lambda above: above.get("save_strategy"), "When to evaluate. Default: --save_strategy."
    )
    eval_steps: Interval = flag(
        lambda above: above.get("save_steps"), "Steps between evaluations. Default: --save_steps.", gt=0
    )
    eval_on_start: bool = flag(False, "Evaluate before the first step too.")
    predict_with_generate: bool = flag(False, "Also generate the validation replies, and score their actions.")
    max_new_tokens: int = flag(256, "The longest reply that validation generates.", gt=0)
    per_device_eval_batch_size: int | None = flag(None, "Replies that validation generates at once.", gt=0)
    metric_for_best_model: str = flag("loss", "What picks the best checkpoint: loss, token_acc, step_acc and kin.")
    greater_is_better: bool = flag(
        lambda above: "loss" not in above.get("metric_for_best_model", "loss"),
        "Whether that metric should rise. Default: true, unless it is a loss.",
    )


class LoggingOptions(Options):
    logging_steps: Interval = flag(1, "Steps between lines of logging.jsonl, or a share of the run.", gt=0)
    logging_first_step: bool = flag(True, "Log step 1 whatever --logging_steps is.")
    report_to: list[Literal["tensorboard", "wandb"]] = flag(
        lambda: ["tensorboard"] if find_spec("tensorboard") else [],
        "Trackers, or `none`. Default: tensorboard, where it is installed.",
    )
    run_name: str | None = flag(None, "The run's name in trackers. Default: its folder.")
    logging_dir: str | None = flag(None, "Where TensorBoard's events go. Default: `runs` in the run's folder.")
    disable_tqdm: bool = flag(False, "Hide the progress bar.")

    @field_validator("report_to", mode="before")
    @classmethod
    def _none_and_all(cls, names: Any) -> Any:
        if names == ["all"]:
            return [name for name in ("tensorboard", "wandb") if find_spec(name)]
        return [] if names in (["none"], ["None"]) else names


class GuardOptions(Options):
    max_skipped_steps: int = flag(5, "Stop after this many non-finite steps in a row.", gt=0)
    stop_spike_size: float | None = flag(None, "Stop when the loss stays at this multiple of its recent level.", gt=1)
    stop_spike_steps: int = flag(24, "Stop at this many such steps in a row.", gt=0)
    stop_plateau_change: float | None = flag(None, "Stop when the loss falls by less than this share.", gt=0, lt=1)
    stop_plateau_steps: int = flag(100, "How many steps the loss may go without such a fall.", gt=1)
    stop_expected_loss: Annotated[tuple[float, float, float] | None, BeforeValidator(_spread)] = flag(
        None, "SCALE EXPONENT OFFSET: stop when the loss is above offset + scale * step ** exponent."
    )
    stop_expected_margin: float = flag(0.1, "The share by which the loss may exceed that curve.", ge=0)
    early_stop_interval: int | None = flag(None, "Stop after this many evaluations with no gain.", gt=0)
