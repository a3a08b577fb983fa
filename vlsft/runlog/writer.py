"""The record of a run in progress: logging.jsonl, the terminal, the trackers and the final plots."""

import heapq
import math
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from tqdm import tqdm

from vlsft.console import say
from vlsft.errors import RunError
from vlsft.options.sft import SftOptions
from vlsft.options.sft_parts import steps_in
from vlsft.runlog.lines import LOG_NAME, MEMORY, SPEED, TOKEN_RATE, Line, line_of, ratio, rounded, strict
from vlsft.runlog.liveness import marked_alive
from vlsft.runlog.logfile import LogFile
from vlsft.runlog.record import SampleLoss, StepRecord
from vlsft.runlog.spikes import THRESHOLDS, SpikeDetector
from vlsft.runlog.table import HEADER, StepTable
from vlsft.runlog.tally import Tally
from vlsft.runlog.trackers import Trackers

WORST_SAMPLES = 5
ROWS_PER_HEADER = 40


class RunLog:
    """A context manager for rank 0. A checkpoint stores `state()` and `history`, and a resume hands both back.

    `peak_flops` is one device's.
    """

    def __init__(
        self,
        folder: Path,
        options: SftOptions,
        *,
        max_steps: int,
        ranks: int,
        peak_flops: float | None,
        resumed: Mapping[str, Any] | None = None,
        history: Sequence[Line] = (),
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.history = list(history)
        self._folder, self._options, self._clock = folder, options, clock
        self._max_steps, self._ranks, self._peak_flops = max_steps, ranks, peak_flops
        self._interval = steps_in(options.logging_steps, max_steps)
        state = deepcopy(resumed or {})
        self._resuming = bool(state)
        self._run_id: str = state.get("run_id") or uuid.uuid4().hex[:12]
        self._step = self._resumed_step = state.get("step", 0)
        self._epoch: float = state.get("epoch", 0.0)
        self._earlier_seconds: float = state.get("elapsed", 0.0)
        self._peak_memory: float = state.get("peak_memory", 0.0)
        self._total = Tally(**state.get("total", {}))
        self._unlogged = Tally(**state.get("unlogged", {}))
        self._spikes = {metric: SpikeDetector(metric, state.get(f"recent_{metric}", ())) for metric in THRESHOLDS}
        self._table = StepTable(max_steps, tokens_seen=self._total.tokens - self._unlogged.tokens)
        self._rows = 0
        self._finished = False

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(marked_alive(self._folder))
            self._file = LogFile(self._folder / LOG_NAME)
            stack.callback(self._file.close)
            if self._resuming:
                beside_checkpoint = Path(self._options.resume_from_checkpoint or "").absolute().parent / LOG_NAME
                self._file.rewind(self.history, self._max_steps, beside_checkpoint)
                for entry in self.history:
                    self._table.observe(entry)
            self._trackers = Trackers(self._folder, self._options, self._run_id, self._step + 1)
            stack.push(lambda kind, *_: self._trackers.close(failed=kind is not None))
            hidden = self._options.disable_tqdm or None  # None hides it in a file or a pipe
            self._bar = stack.enter_context(
                tqdm(desc="Train", total=self._max_steps, initial=self._step, dynamic_ncols=True, disable=hidden)
            )
            self._resources = stack.pop_all()
        self._started = self._clock()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, traceback: Any) -> None:
        try:
            if error is not None and not self._finished:
                # A follower waits for the summary record. On a full disk the first error is the one to report.
                with suppress(RunError):
                    self._log_steps()
                    self._file.append(self._summary(None, None, None, None, str(error) or type(error).__name__))
        finally:
            self._resources.__exit__(kind, error, traceback)

    def step(self, record: StepRecord) -> None:
        marks = self._marks(record)
        if marks:
            self._log_steps()  # so that the marked step has a line to itself
        self._step, self._epoch = record.step, record.epoch
        self._peak_memory = max(self._peak_memory, record.memory_gib)
        self._total.add(record)
        self._unlogged.add(record)
        self._bar.update()
        first = record.step == 1 and self._options.logging_first_step
        if marks or first or record.step % self._interval == 0 or record.step == self._max_steps:
            self._log_steps(marks, record.loss if marks else None)

    def evaluation(self, metrics: Mapping[str, float], step: int, epoch: float) -> None:
        scores = {key: _as_transformers_rounds(key, value) for key, value in metrics.items()}
        self._log({**scores, "epoch": epoch, "step": step})

    def state(self) -> dict[str, Any]:
        """Of constant size, however long the run."""
        return {
            "run_id": self._run_id,
            "step": self._step,
            "epoch": self._epoch,
            "elapsed": self._elapsed(),
            "peak_memory": self._peak_memory,
            "total": asdict(self._total),
            "unlogged": asdict(self._unlogged),
            **{f"recent_{metric}": list(detector.recent.values) for metric, detector in self._spikes.items()},
        }

    def finish(
        self,
        *,
        model_parameter_info: str,
        last_checkpoint: Path | str | None,
        best_checkpoint: Path | str | None,
        best_metric: float | None,
        stop_reason: str | None,
        completed: bool,
    ) -> None:
        """End the log. As in ms-swift, only a completed run gets the train line."""
        self._log_steps()
        if completed:
            self._log_totals()
        self._bar.close()
        summary = self._summary(model_parameter_info, last_checkpoint, best_checkpoint, best_metric, stop_reason)
        self._file.append(summary)
        self._finished = True
        say(self._table.row(summary))
        if completed:
            self._draw()

    def _elapsed(self) -> float:
        return self._earlier_seconds + (self._clock() - self._started)

    def _marks(self, record: StepRecord) -> Line:
        if not record.applied:
            return {"skipped_samples": [sample.id for sample in _worst(record.samples, len(record.samples))]}
        spiking = [metric for metric, detector in self._spikes.items() if detector.observe(getattr(record, metric))]
        if not spiking:
            return {}
        return {"spike": spiking, "worst_samples": [sample.id for sample in _worst(record.samples, WORST_SAMPLES)]}

    def _log_steps(self, marks: Line | None = None, marked_loss: float | None = None) -> None:
        steps = self._unlogged
        if not steps.steps:
            return
        self._unlogged = Tally()
        entry = {
            "loss": steps.loss if marked_loss is None else marked_loss,
            "token_acc": ratio(steps.correct_tokens, steps.label_tokens),
            "grad_norm": steps.grad_norm,
            "learning_rate": steps.learning_rate,
            MEMORY: round(self._peak_memory, 2),
            SPEED: round(ratio(self._step, self._elapsed()), 6),
            "epoch": self._epoch,
            "step": self._step,
        }
        device_seconds = steps.seconds * self._ranks
        several_datasets = len(self._options.dataset) > 1 or len(self._total.dataset_label_tokens) > 1
        more = {
            "tokens": steps.tokens,
            "label_tokens": steps.label_tokens,
            "computed_tokens": steps.computed_tokens,
            TOKEN_RATE: round(ratio(steps.tokens, device_seconds), 2),
            "mfu": ratio(steps.flops, device_seconds * (self._peak_flops or 0)),
            "data_wait_s": round(steps.data_wait_s, 4),
            **steps.extra_keys(),
            **(steps.dataset_keys() if several_datasets else {}),
            **(marks or {}),
        }
        self._log(entry, more)

    def _log_totals(self) -> None:
        runtime = self._elapsed()
        totals = {
            "train_runtime": runtime,
            "train_samples_per_second": ratio(self._total.samples, runtime),
            "train_steps_per_second": ratio(self._total.steps, runtime),
            "total_flos": float(self._total.flops),
            "train_loss": self._total.loss,
        }
        totals = {key: _as_transformers_rounds(key, value) for key, value in totals.items()}
        self._log({**totals, "epoch": self._epoch, "step": self._step})

    def _log(self, entry: Line, more: Line | None = None) -> None:
        """One line of the file, and one entry of the history, which leaves `more` out to stay small."""
        entry, step = strict(entry), entry["step"]
        elapsed = self._elapsed()
        # A resumed run may have other hardware, so its own steps predict best.
        own_steps = step - self._resumed_step
        pace = (elapsed - self._earlier_seconds) / own_steps if own_steps > 0 else elapsed / step if step else 0.0
        line = line_of(entry, self._max_steps, elapsed, pace * (self._max_steps - step)) | rounded(more or {})
        self._file.append(line)
        self.history.append(entry)
        header_due = self._rows == 0 or (self._rows % ROWS_PER_HEADER == 0 and not self._bar.disable)
        self._rows += 1
        # The unrounded rate shows its direction where 8 places would read 0.
        say((HEADER + "\n" if header_due else "") + self._table.row(line | entry))
        self._trackers.log(entry | (more or {}), step)

    def _summary(
        self, info: str | None, last: Path | str | None, best: Path | str | None, metric: float | None, why: str | None
    ) -> Line:
        summary = {
            "model_parameter_info": info,
            "last_model_checkpoint": str(Path(last).absolute()) if last else None,
            "best_model_checkpoint": str(Path(best).absolute()) if best else None,
            **rounded({"best_metric": metric}),
            "global_step": self._step,
            "log_history": self.history,
            "memory": self._peak_memory,
        }
        return summary | ({"stop_reason": why} if why else {})

    def _draw(self) -> None:
        try:
            from vlsft.runlog.plot import draw
            from vlsft.runlog.reader import read_run

            draw([read_run(self._file.path)], self._folder / "images" / "training.png")
        except Exception as error:  # the model is saved: a plot must not turn the run into a failure
            say(f"No plots were drawn: {error}")


def _as_transformers_rounds(key: str, value: float) -> float:
    return round(value, 4) if key.endswith("_runtime") else round(value, 3) if key.endswith("_per_second") else value


def _worst(samples: Sequence[SampleLoss], count: int) -> list[SampleLoss]:
    """By loss a labelled token, the non-finite first."""

    def badness(sample: SampleLoss) -> float:
        return sample.loss_sum / max(sample.label_tokens, 1) if math.isfinite(sample.loss_sum) else math.inf

    return heapq.nlargest(count, samples, key=badness)
