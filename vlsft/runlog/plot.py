"""Six panels for one run or several."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from numpy.lib.stride_tricks import sliding_window_view

from vlsft.console import printable
from vlsft.runlog.lines import MEMORY, SPEED, TOKEN_RATE
from vlsft.runlog.reader import Column, Run, run_names
from vlsft.runlog.summary import find_spikes
from vlsft.runlog.table import compact

_MOST_POINTS = 2000
_SMOOTHED_FROM = 50
_NOISY = ("loss", "token_acc", "grad_norm", TOKEN_RATE)
_MOST_SPIKES = 200
_ROUND_STEPS = (1, 2, 5, 10)


def draw(runs: Sequence[Run], output: Path) -> None:
    by_tokens = all(len(run.known(TOKEN_RATE)[0]) for run in runs) or not any(len(run.known(SPEED)[0]) for run in runs)
    speed = {TOKEN_RATE: "Tokens a second per GPU"} if by_tokens else {SPEED: "Steps a second, since the start"}
    titles = {
        "loss": "Loss",
        "token_acc": "Token accuracy",
        "grad_norm": "Gradient norm",
        "learning_rate": "Learning rate",
        **speed,
        MEMORY: "Peak memory (GiB)",
    }
    # Fixed margins and few ticks: automatic layout would draw everything twice.
    figure = Figure(figsize=(12, 6.4))
    margins = {"left": 0.05, "right": 0.985, "bottom": 0.08, "top": 0.88, "wspace": 0.2, "hspace": 0.3}
    panels = dict(zip(titles, figure.subplots(2, 3, gridspec_kw=margins).flat, strict=True))
    for index, (run, name) in enumerate(zip(runs, run_names(runs), strict=True)):
        colour = f"C{index % 10}"
        for key, axes in panels.items():
            _curve(axes, run, key, colour)
        for spike in find_spikes(run)[:_MOST_SPIKES]:
            panels[spike["metric"]].plot(spike["step"], spike["value"], "x", color="C3", label="spike")
        # The space keeps a name such as _old in the legend, and the backslash keeps it from being read as TeX.
        panels["loss"].plot([], [], color=colour, label=" " + printable(name).replace("$", r"\$"))
    for index, (key, axes) in enumerate(panels.items()):
        _dress(axes, key, titles[key], [run.known(key)[1] for run in runs], bottom_row=index >= 3)
    legend = {line.get_label(): line for axes in panels.values() for line in axes.lines}
    labels = sorted((str(label) for label in legend if not str(label).startswith("_")), key=lambda text: text[0] != " ")
    figure.legend([legend[label] for label in labels], labels, loc="upper center", ncols=4, frameon=False)
    output.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(output, dpi=100)


def _curve(axes: Axes, run: Run, key: str, colour: str) -> None:
    steps, values = run.known(key)
    if key in _NOISY and len(values) >= _SMOOTHED_FROM:
        axes.plot(*_outline(steps, values), color=colour, alpha=0.3, linewidth=0.8)
        axes.plot(*_smoothed(steps, values), color=colour)
    elif len(values):
        axes.plot(*_outline(steps, values), color=colour, marker="." if len(values) == 1 else "")
    if points := run.evaluated(f"eval_{key}"):
        axes.plot(*zip(*points, strict=True), "o", color=colour, markeredgecolor="black", label="evaluation")


def _outline(steps: Column, values: Column) -> tuple[Column, Column]:
    """The lowest and highest of each stretch, so that thinning a long run hides no spike."""
    if len(values) <= _MOST_POINTS:
        return steps, values
    starts = np.arange(0, len(values), 2 * len(values) // _MOST_POINTS)
    extremes = np.stack([np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)], axis=1)
    return steps[starts].repeat(2), extremes.ravel()


def _smoothed(steps: Column, values: Column) -> tuple[Column, Column]:
    """A centred rolling median, which does not lag."""
    half = max(len(values) // 100, 2)
    stride = max(half // 4, 1)
    windows = sliding_window_view(values, 2 * half + 1)[::stride]
    return steps[half:-half:stride], np.median(windows, axis=1)


def _dress(axes: Axes, key: str, title: str, columns: list[Column], bottom_row: bool) -> None:
    axes.set_title(title, loc="left", y=1.0)
    axes.set_xlabel("step" if bottom_row else "")
    axes.spines[["top", "right"]].set_visible(False)
    values = np.concatenate(columns)
    if not len(values):
        axes.set(xticks=[], yticks=[])
        axes.text(0.5, 0.5, "not logged", ha="center", color="grey", transform=axes.transAxes)
        return
    axes.grid(alpha=0.25)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=_ROUND_STEPS, integer=True))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda step, _: f"{step:,.0f}"))
    if key in ("loss", "grad_norm") and 0 < values.min() < values.max() / 30:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(numticks=6))
        axes.yaxis.set_minor_locator(NullLocator())
    else:
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=_ROUND_STEPS))
        if key not in ("loss", "token_acc"):
            axes.set_ylim(0, values.max() * 1.08 or 1)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}" if value < 1e4 else compact(value)))
