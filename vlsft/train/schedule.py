"""The length of a run, its learning rate, and the steps at which it evaluates and saves."""

import math

from vlsft.encoding.prepare import TrainingData
from vlsft.options.sft import SftOptions
from vlsft.options.sft_parts import steps_in
from vlsft.train.order import Order


def order_of(options: SftOptions, data: TrainingData, ranks: int) -> Order:
    bin_tokens = options.packing_length or options.max_length or data.encoder.spec.max_length
    return Order(
        data.train,
        data.lengths,
        options,
        items_a_step=options.samples_per_step(ranks),
        seed=options.data_seed,
        packing_length=bin_tokens if options.packing else None,
    )


class Schedule:
    def __init__(self, options: SftOptions, order: Order):
        self._options, self._steps_an_epoch = options, order.steps_an_epoch
        limits = [options.max_steps] if options.max_steps > 0 else []
        if options.max_tokens:
            limits.append(order.steps_for(options.max_tokens))
        self.max_steps = min(limits, default=math.ceil(options.num_train_epochs * order.steps_an_epoch))
        self.last_step = min(self.max_steps, (options.max_epochs or self.max_steps) * order.steps_an_epoch)
        if options.warmup_tokens:
            self.warmup_steps = order.steps_for(options.warmup_tokens)
        else:
            self.warmup_steps = options.warmup_steps or math.ceil(self.max_steps * options.warmup_ratio)

    def rate_factor(self, steps_done: int) -> float:
        """As in transformers, the first step of a warm-up has a rate of 0, and `constant` has no warm-up."""
        kind, floor = self._options.lr_scheduler_type, self._options.min_lr_ratio
        if kind != "constant" and steps_done < self.warmup_steps:
            return steps_done / self.warmup_steps
        if kind.startswith("constant"):
            return 1.0
        progress = (steps_done - self.warmup_steps) / max(1, self.max_steps - self.warmup_steps)
        fall = 1 - progress if kind == "linear" else 0.5 * (1 + math.cos(math.pi * progress))
        return floor + (1 - floor) * fall

    def evaluates_at(self, step: int, stopping: bool) -> bool:
        return self._due(self._options.eval_strategy, self._options.eval_steps, step, stopping)

    def saves_at(self, step: int) -> bool:
        return self._due(self._options.save_strategy, self._options.save_steps, step, False)

    def _due(self, strategy: str, interval: float, step: int, stopping: bool) -> bool:
        every = self._steps_an_epoch if strategy == "epoch" else steps_in(interval, self.max_steps)
        return strategy != "no" and (stopping or step == self.last_step or step % every == 0)
