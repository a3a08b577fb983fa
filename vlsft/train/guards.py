"""Reasons to stop a run early. Every rank sees the same records, so all reach the same verdict."""

import math
from collections.abc import Mapping
from typing import Any

from vlsft.options.sft import SftOptions
from vlsft.runlog.record import StepRecord
from vlsft.runlog.spikes import RecentValues

CALM_WINDOW = 32
PLATEAU_WINDOW = 64
CURVE_STEPS = 5


class Guards:
    def __init__(self, options: SftOptions, resumed: Mapping[str, Any] | None = None) -> None:
        state = resumed or {}
        self._options = options
        self._calm = RecentValues(CALM_WINDOW, state.get("calm", ()))
        self._spiking_steps: int = state.get("spiking_steps", 0)
        self._recent = RecentValues(min(PLATEAU_WINDOW, options.stop_plateau_steps), state.get("recent", ()))
        self._lowest: float | None = state.get("lowest")
        self._flat_steps: int = state.get("flat_steps", 0)
        self._steps_over_curve: int = state.get("steps_over_curve", 0)
        self._idle_evaluations: int = state.get("idle_evaluations", 0)

    def after_step(self, record: StepRecord) -> str | None:
        if not math.isfinite(record.loss):
            return None  # --max_skipped_steps covers these
        reasons = (self._spike(record.loss), self._plateau(record.loss), self._above_curve(record.loss, record.step))
        return next(filter(None, reasons), None)

    def after_evaluation(self, improved: bool) -> str | None:
        self._idle_evaluations = 0 if improved else self._idle_evaluations + 1
        patience = self._options.early_stop_interval
        if not patience or self._idle_evaluations < patience:
            return None
        return f"no gain in the last {self._idle_evaluations} evaluations (--early_stop_interval {patience})"

    def state(self) -> dict[str, Any]:
        return {
            "calm": list(self._calm.values),
            "spiking_steps": self._spiking_steps,
            "recent": list(self._recent.values),
            "lowest": self._lowest,
            "flat_steps": self._flat_steps,
            "steps_over_curve": self._steps_over_curve,
            "idle_evaluations": self._idle_evaluations,
        }

    def _spike(self, loss: float) -> str | None:
        size = self._options.stop_spike_size
        if size is None:
            return None
        # Steps inside a spike stay out of the median, or a long spike would become the norm.
        if not self._calm.values or loss <= size * self._calm.median():
            self._calm.add(loss)
            self._spiking_steps = 0
            return None
        self._spiking_steps += 1
        if self._spiking_steps < self._options.stop_spike_steps:
            return None
        return (
            f"loss spike: {loss:.4g} is over {size:g} times the median of {self._calm.median():.4g}, "
            f"for {self._spiking_steps} steps in a row (--stop_spike_size, --stop_spike_steps)"
        )

    def _plateau(self, loss: float) -> str | None:
        change = self._options.stop_plateau_change
        if change is None:
            return None
        self._recent.add(loss)
        if not self._recent.full:
            return None
        level = self._recent.median()
        if self._lowest is None or level < self._lowest * (1 - change):
            self._lowest, self._flat_steps = level, 0
            return None
        self._flat_steps += 1
        if self._flat_steps < self._options.stop_plateau_steps:
            return None
        return (
            f"loss plateau: the median has not fallen {change * 100:g}% below {self._lowest:.4g} "
            f"in {self._flat_steps} steps (--stop_plateau_change, --stop_plateau_steps)"
        )

    def _above_curve(self, loss: float, step: int) -> str | None:
        if self._options.stop_expected_loss is None:
            return None
        scale, exponent, offset = self._options.stop_expected_loss
        margin = self._options.stop_expected_margin
        expected = scale * step**exponent + offset
        self._steps_over_curve = self._steps_over_curve + 1 if loss > expected * (1 + margin) else 0
        if self._steps_over_curve < CURVE_STEPS:
            return None
        return (
            f"loss above the expected curve: {loss:.4g} against {expected:.4g}, and over {margin * 100:g}% above it "
            f"for {self._steps_over_curve} steps in a row (--stop_expected_loss, --stop_expected_margin)"
        )
