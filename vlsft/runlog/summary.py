"""What a run came to, as plain data."""

import time

import numpy as np

from vlsft.runlog.lines import MEMORY, SPEED, TOKEN_RATE, Line, number, parse_time, rounded
from vlsft.runlog.reader import Run
from vlsft.runlog.spikes import THRESHOLDS, SpikeDetector
from vlsft.runlog.status import status_of

MEDIAN_WINDOWS = (16, 64, 256, 1024)


def summarise(run: Run) -> Line:
    status, evidence = status_of(run, time.time())
    best_step, best_loss = min(run.evaluated("eval_loss"), key=lambda point: point[1], default=(None, None))
    totals = run.totals or {}
    last_line = run.recent_lines[-1] if run.recent_lines else {}
    last_scores = run.evaluations[-1][1] if run.evaluations else {}
    memory = run.known(MEMORY)[1]
    return {
        "log": str(run.path),
        "status": status,
        "status_reason": evidence,
        "steps": run.steps,
        "max_steps": run.max_steps,
        "elapsed_s": number(totals.get("train_runtime")) or parse_time(last_line.get("elapsed_time")),
        "final_loss": _last(run, "loss"),
        "final_token_acc": _last(run, "token_acc"),
        "best_eval_loss": best_loss,
        "best_eval_step": best_step,
        "last_eval": {key: number(value) for key, value in last_scores.items() if key.startswith("eval_")},
        "rolling_medians": {key: _rolling_medians(run, key) for key in ("loss", "token_acc", "grad_norm")},
        "throughput": rounded(
            {
                "steps_per_second": _last(run, SPEED) or number(totals.get("train_steps_per_second")),
                "samples_per_second": number(totals.get("train_samples_per_second")),
                TOKEN_RATE: _median(run, TOKEN_RATE),
                "mfu": _median(run, "mfu"),
            }
        ),
        "peak_memory_gib": float(memory.max()) if len(memory) else None,
        "spikes": find_spikes(run),
        "non_finite_steps": _non_finite_steps(run),
    }


def find_spikes(run: Run) -> list[Line]:
    """Those that the rule finds in the lines, and those marked in training, when every step was seen."""
    spikes: dict[tuple[int, str], Line] = {}
    for metric in THRESHOLDS:
        steps, values = run.known(metric)
        for index in np.flatnonzero(list(map(SpikeDetector(metric).observe, values.tolist()))):
            spikes[int(steps[index]), metric] = {"value": float(values[index])}
        for step, line in run.marked:
            if isinstance(line.get("spike"), list) and metric in line["spike"]:
                spikes[step, metric] = {"value": number(line.get(metric)), "worst_samples": line.get("worst_samples")}
    return [{"step": step, "metric": metric, **spikes[step, metric]} for step, metric in sorted(spikes)]


def _non_finite_steps(run: Run) -> list[int]:
    faulty = ~np.isfinite(run.columns["loss"])
    if np.isfinite(norms := run.columns["grad_norm"]).any():  # some trainers log no norm at all
        faulty |= ~np.isfinite(norms)
    skipped = {step for step, line in run.marked if "skipped_samples" in line}
    return sorted(skipped.union(run.columns["step"][faulty].astype(int).tolist()))


def _last(run: Run, key: str) -> float | None:
    return number(float(run.columns[key][-1])) if len(run.columns[key]) else None


def _median(run: Run, key: str) -> float | None:
    values = run.known(key)[1]
    return float(np.median(values)) if len(values) else None


def _rolling_medians(run: Run, key: str) -> Line:
    """Over the last N lines, for each N that the log fills. A shorter log gives the median of what it has."""
    values = run.known(key)[1]
    sizes = [size for size in MEDIAN_WINDOWS if size <= len(values)] or [len(values)]
    return rounded({str(size): float(np.median(values[-size:])) for size in sizes if size})
