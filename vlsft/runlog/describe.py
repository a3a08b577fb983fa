"""Summaries as text: one run in a list, several side by side."""

import json
from collections.abc import Mapping, Sequence

from vlsft.console import printable
from vlsft.runlog.lines import TOKEN_RATE, Line, format_time
from vlsft.runlog.table import cell, listed

_SHOWN_SPIKES = 10
_WIDEST_OPTION = 48
_UNSET = "(unset)"
# These differ between any two runs.
_PER_RUN_OPTIONS = {"output_dir", "logging_dir", "run_name"}


def describe(summary: Line) -> str:
    rows = [["log", summary["log"]], *map(list, _figures(summary).items())]
    rows[1][1] += f": {summary['status_reason']}"
    text = _aligned([row for row in rows if row[1] != "-"])
    for spike in summary["spikes"][:_SHOWN_SPIKES]:
        samples = f"; worst samples: {listed(spike['worst_samples'])}" if spike.get("worst_samples") else ""
        text += f"\n  step {spike['step']}: {spike['metric']} {cell(spike['value'], '.4g')}{samples}"
    if len(summary["spikes"]) > _SHOWN_SPIKES:
        text += "\n  --json lists them all"
    return text


def differing_options(options: Sequence[Line | None]) -> dict[str, list[object]]:
    """Options with more than one value, among the runs that have an args.json."""
    known = [each for each in options if each is not None]
    return {
        name: [None if each is None else each.get(name, _UNSET) for each in options]
        for name in sorted({name for each in known for name in each} - _PER_RUN_OPTIONS)
        # One that only some runs have comes from another trainer or version, and was not a choice.
        if any(each[name] != other[name] for each in known for other in known if name in each and name in other)
    }


def compare(names: Sequence[str], summaries: Sequence[Line], options: Sequence[Line | None]) -> str:
    figures = [_figures(summary) for summary in summaries]
    labels = dict.fromkeys(label for each in sorted(figures, key=len, reverse=True) for label in each)
    rows = [["", *names]]
    rows += [row for label in labels if set((row := [label, *(f.get(label, "-") for f in figures)])[1:]) != {"-"}]
    differing = differing_options(options)
    if differing:
        rows.append([""] * (len(names) + 1))
    for name, values in differing.items():
        cells = ["-" if each is None else _option(value) for each, value in zip(options, values, strict=True)]
        rows.append([f"--{name}", *_shortened(cells)])
    text = _aligned(rows)
    if unknown := [name for name, each in zip(names, options, strict=True) if each is None]:
        return f"{text}\n\nNo args.json, so options are not compared, for: {listed(unknown)}"
    return text if differing or len(names) == 1 else f"{text}\n\nNo option differs."


def _figures(summary: Line) -> dict[str, str]:
    speed: Mapping[str, float | None] = summary["throughput"]
    best = cell(summary["best_eval_loss"], lambda loss: f"{loss:.8g} at step {summary['best_eval_step']}")
    return {
        "status": summary["status"],
        "steps": f"{summary['steps']}" + (f" of {summary['max_steps']}" if summary["max_steps"] else ""),
        "time": cell(summary["elapsed_s"], format_time),
        "final loss": cell(summary["final_loss"], ".8g"),
        "final token_acc": cell(summary["final_token_acc"], ".4f"),
        "best eval loss": best,
        **{
            f"last {key}": cell(value, ".4f")
            for key, value in summary["last_eval"].items()
            if not key.endswith(("_runtime", "_per_second"))
        },
        **{
            f"median {key}, last {size}": f"{value:.4g}"
            for key, medians in summary["rolling_medians"].items()
            for size, value in medians.items()
        },
        "steps/s": cell(speed["steps_per_second"], ".4g"),
        "samples/s": cell(speed["samples_per_second"], ".4g"),
        "tokens/s per GPU": cell(speed[TOKEN_RATE], ",.0f"),
        "MFU": cell(speed["mfu"], ".1%"),
        "peak memory": cell(summary["peak_memory_gib"], lambda gib: f"{gib:.2f} GiB"),
        "non-finite steps": listed(summary["non_finite_steps"]) or "-",
        "spikes": str(len(summary["spikes"])),
    }


def _option(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _shortened(cells: list[str]) -> list[str]:
    """Long values, such as prompts, are shown from just before they part."""
    long = {text for text in cells if len(text) > _WIDEST_OPTION}
    parting = next((at for at, chars in enumerate(zip(*long, strict=False)) if len(set(chars)) > 1), None)
    if parting is None:
        parting = min(map(len, long)) if len(long) > 1 else 0
    start = max(parting - _WIDEST_OPTION // 4, 0)
    end = start + _WIDEST_OPTION
    return ["…" * (start > 0) + text[start:end] + "…" * (len(text) > end) if text in long else text for text in cells]


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    safe = [[printable(text) for text in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*safe, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in safe)
