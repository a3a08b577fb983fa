"""Sums over a stretch of steps: those since the last line, or the whole run."""

from dataclasses import dataclass, field

from vlsft.runlog.lines import Line, number, ratio
from vlsft.runlog.record import StepRecord


@dataclass
class Tally:
    steps: int = 0
    applied_steps: int = 0
    loss_sum: float = 0.0  # of the applied steps
    samples: int = 0
    correct_tokens: int = 0
    label_tokens: int = 0
    tokens: int = 0
    computed_tokens: int = 0
    flops: float = 0.0
    seconds: float = 0.0
    data_wait_s: float = 0.0
    grad_norm: float | None = None  # this and the next two are the last step's
    learning_rate: float = 0.0
    memory_readings: dict[str, float] = field(default_factory=dict)
    extra_sums: dict[str, float] = field(default_factory=dict)
    dataset_loss_sums: dict[str, float] = field(default_factory=dict)
    dataset_label_tokens: dict[str, int] = field(default_factory=dict)

    def add(self, record: StepRecord) -> None:
        self.steps += 1
        self.samples += len(record.samples)
        self.correct_tokens += record.correct_tokens
        self.label_tokens += record.label_tokens
        self.tokens += record.tokens
        self.computed_tokens += record.computed_tokens
        self.flops += record.flops
        self.seconds += record.seconds
        self.data_wait_s += record.data_wait_s
        self.grad_norm, self.learning_rate = number(record.grad_norm), record.learning_rate
        self.memory_readings = {key: value for key, value in record.extras.items() if key.startswith("memory/")}
        if not record.applied:
            return
        self.applied_steps += 1
        self.loss_sum += record.loss
        for key, value in record.extras.items():
            if key not in self.memory_readings:
                self.extra_sums[key] = self.extra_sums.get(key, 0.0) + value
        for sample in record.samples:
            name = sample.dataset
            self.dataset_loss_sums[name] = self.dataset_loss_sums.get(name, 0.0) + sample.loss_sum
            self.dataset_label_tokens[name] = self.dataset_label_tokens.get(name, 0) + sample.label_tokens

    @property
    def loss(self) -> float:
        return ratio(self.loss_sum, self.applied_steps)

    def extra_keys(self) -> Line:
        return {key: total / self.applied_steps for key, total in self.extra_sums.items()} | self.memory_readings

    def dataset_keys(self) -> Line:
        keys: Line = {}
        for name, label_tokens in sorted(self.dataset_label_tokens.items()):
            keys[f"loss_{name}"] = ratio(self.dataset_loss_sums[name], label_tokens)
            keys[f"label_tokens_{name}"] = label_tokens
        return keys
