"""The options of `vlsft sft`, and the rules that span their groups."""

from collections.abc import Mapping
from typing import ClassVar, Self

from pydantic import model_validator

from vlsft.options.base import flag
from vlsft.options.data import DataOptions
from vlsft.options.foreign import ForeignFlag
from vlsft.options.model import ModelOptions
from vlsft.options.sft_parts import (
    BatchOptions,
    EvaluationOptions,
    GuardOptions,
    LoggingOptions,
    MemoryOptions,
    OptimizerOptions,
    SavingOptions,
    ScheduleOptions,
    TuningOptions,
)
from vlsft.options.swift_flags import SWIFT_SFT_FLAGS


# pydantic orders fields from the last base to the first, and a computed default sees only the fields before it.
class SftOptions(
    GuardOptions,
    LoggingOptions,
    EvaluationOptions,
    SavingOptions,
    MemoryOptions,
    BatchOptions,
    ScheduleOptions,
    OptimizerOptions,
    TuningOptions,
    DataOptions,
    ModelOptions,
):
    """Fine-tune a model. ms-swift's `swift sft` flags keep their names and meanings."""

    aliases: ClassVar[Mapping[str, str]] = {
        "train_type": "tuner_type",
        "evaluation_strategy": "eval_strategy",
        "lr": "learning_rate",
    }
    foreign_flags: ClassVar[Mapping[str, ForeignFlag]] = SWIFT_SFT_FLAGS

    bf16: bool = flag(False, "Another spelling of --torch_dtype bfloat16.", exclude=True)

    @model_validator(mode="after")
    def _model_and_data_are_named(self) -> Self:
        if not (self.model or self.adapters):
            raise ValueError("--model is required: a folder, or a name on the Hugging Face hub")
        if not self.dataset:
            raise ValueError("--dataset is required: one or more data files")
        return self

    @model_validator(mode="after")
    def _precision_is_trainable(self) -> Self:
        if self.bf16:
            self.torch_dtype = "bfloat16"
        if self.torch_dtype == "float16":
            raise ValueError("--torch_dtype float16 is not supported for training: use bfloat16 or float32")
        return self

    @model_validator(mode="after")
    def _floor_comes_from_scheduler_kwargs(self) -> Self:
        for name, value in self.lr_scheduler_kwargs.items():
            if name not in ("min_lr", "min_lr_rate"):
                raise ValueError(f"--lr_scheduler_kwargs: {name} is not supported, only min_lr or min_lr_rate")
            peak = self.learning_rate if name == "min_lr" else 1
            if not (isinstance(value, int | float) and peak and 0 <= value <= peak):
                raise ValueError(f"--lr_scheduler_kwargs: {name} must be a number from 0 to {peak}")
            self.min_lr_ratio = value / peak
        if self.min_lr_ratio and self.lr_scheduler_type.startswith("constant"):
            raise ValueError("a constant schedule has no floor: remove it, or use --lr_scheduler_type cosine")
        return self

    @model_validator(mode="after")
    def _each_dataset_has_a_weight(self) -> Self:
        if self.interleave_prob and len(self.interleave_prob) != len(self.dataset):
            raise ValueError(
                f"--interleave_prob has {len(self.interleave_prob)} weights for {len(self.dataset)} datasets"
            )
        return self

    @model_validator(mode="after")
    def _rows_are_held_out_only_to_be_evaluated(self) -> Self:
        if self.eval_strategy == "no" and not self.eval_on_start:
            self.split_dataset_ratio = 0.0
        if self.early_stop_interval and not (
            self.eval_strategy != "no" and (self.val_dataset or self.split_dataset_ratio)
        ):
            raise ValueError("--early_stop_interval needs evaluations: give --eval_strategy steps and validation data")
        return self


# A resume refuses a change in these. The data and the samples a step are compared by what they come to, not by flag.
RESULT_OPTIONS = tuple(
    name
    for name in (
        *TuningOptions.model_fields,
        *OptimizerOptions.model_fields,
        *ScheduleOptions.model_fields,
        *BatchOptions.model_fields,
        "torch_dtype",
        "data_seed",
        "loss_scale",
    )
    if name not in ("per_device_train_batch_size", "gradient_accumulation_steps", "max_epochs", "lr_scheduler_kwargs")
)
