"""The training loop."""

import math
from dataclasses import dataclass

from vlsft.console import say
from vlsft.errors import RunError
from vlsft.model.tuning import parameter_info
from vlsft.runlog.record import StepRecord
from vlsft.runlog.writer import RunLog
from vlsft.train.checkpoint import Checkpoints, Progress
from vlsft.train.guards import Guards
from vlsft.train.signals import StopRequests, exit_status
from vlsft.train.step import Stepper
from vlsft.train.trace import Trace
from vlsft.train.validation import Validation


@dataclass
class Loop:
    stepper: Stepper
    validation: Validation
    checkpoints: Checkpoints
    progress: Progress
    guards: Guards
    trace: Trace
    log: RunLog | None  # on the first rank

    def run(self, stop: StopRequests) -> int:
        """Returns the exit status."""
        options, schedule, progress = self.stepper.options, self.stepper.schedule, self.progress
        if options.eval_on_start and progress.step == 0:
            self._evaluate()
        reason = signal = None
        skipped = 0
        while progress.step < schedule.last_step and not (reason or signal):
            with self.trace.around(progress.step + 1):
                record, signal = self.stepper.take(stop)
            self._note(record)
            skipped = 0 if record.applied else skipped + 1
            if skipped >= options.max_skipped_steps:
                raise RunError(_non_finite(record, skipped))
            reason = self.guards.after_step(record)
            metric = self._evaluate() if schedule.evaluates_at(record.step, stopping=bool(reason)) else None
            if metric is not None:
                reason = self._judge(metric) or reason
            if schedule.saves_at(record.step) or reason or signal:
                self._save(metric)
        interrupted = signal if progress.step < schedule.last_step and not reason else None
        if self.log:
            self.log.finish(
                model_parameter_info=parameter_info(self.stepper.engine.model),
                last_checkpoint=self.checkpoints.last,
                best_checkpoint=self.checkpoints.best,
                best_metric=progress.best_metric if self.checkpoints.best else progress.best_evaluated,
                stop_reason=reason or interrupted,
                completed=not interrupted,
            )
        return exit_status(interrupted) if interrupted else 0

    def _note(self, record: StepRecord) -> None:
        progress = self.progress
        progress.step, progress.epoch = record.step, record.epoch
        progress.tokens += record.tokens
        progress.flops += record.flops
        for sample in record.samples:
            progress.label_tokens[sample.dataset] = progress.label_tokens.get(sample.dataset, 0) + sample.label_tokens
        if self.log:
            self.log.step(record)

    def _evaluate(self) -> float | None:
        """Returns the metric that picks the best checkpoint, unless there is nothing to validate."""
        if not self.stepper.data.validation:
            return None
        self.stepper.packed.eval()
        metrics = self.validation.run(self.stepper.runner)
        self.stepper.packed.train()
        if self.log:
            self.log.evaluation(metrics, self.progress.step, self.progress.epoch)
        return metrics.get(self.validation.best_key, math.nan)

    def _judge(self, metric: float) -> str | None:
        """Returns a guard's reason to stop."""
        improved = self.validation.beats(metric, self.progress.best_evaluated)
        if improved:
            self.progress.best_evaluated = metric
        return self.guards.after_evaluation(improved)

    def _save(self, metric: float | None) -> None:
        if metric is not None and self.validation.beats(metric, self.progress.best_metric):
            self.progress.best_metric, self.progress.best_step = metric, self.progress.step
        self.progress.guard_state = self.guards.state()
        if self.log:
            self.progress.log_state, self.progress.log_history = self.log.state(), self.log.history
        say(f"Saved {self.checkpoints.save(self.stepper.engine, self.progress)}")


def _non_finite(record: StepRecord, steps: int) -> str:
    return (
        f"the loss or its gradient was not finite for {steps} steps in a row, up to step {record.step}, and none of "
        "them was applied. logging.jsonl lists their samples. Try a lower --learning_rate"
    )
