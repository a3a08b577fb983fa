"""What one optimizer step measured, over all ranks. Logs, guards and trackers read nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class SampleLoss:
    id: str
    dataset: str
    loss_sum: float
    label_tokens: int


@dataclass(frozen=True, slots=True)
class StepRecord:
    step: int  # counted from 1
    epoch: float
    loss: float  # mean cross-entropy of the labelled tokens; may be non-finite
    grad_norm: float  # before clipping; may be non-finite
    learning_rate: float  # the rate of the next step, which is what ms-swift logs
    applied: bool  # false where a non-finite loss or gradient skipped the update
    samples: Sequence[SampleLoss]
    correct_tokens: int
    label_tokens: int
    tokens: int  # of all rows, each counted whole
    computed_tokens: int  # a shared token counted once
    flops: float  # needed and done: no padding, no recomputation
    seconds: float  # this step alone, without evaluation and saving
    data_wait_s: float
    memory_gib: float  # peak: reserved on CUDA, resident on a CPU
    extras: Mapping[str, float] = field(default_factory=dict)  # such as z_loss and CUDA's memory keys
