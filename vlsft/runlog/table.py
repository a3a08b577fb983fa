"""The step table: log lines in, plain rows out. Training and `vlsft logs tail` print the same one."""

import math
from collections.abc import Callable

from vlsft.console import printable
from vlsft.runlog.lines import TOKEN_RATE, Line, is_summary, number, planned_steps, step_of

_ROW = "{:1}{:>6} {:>6} │ {:>7} {:>6} {:>6} {:>7} │ {:>10} │ {:>6} {:>5} {:>6} │ {}"
HEADER = _ROW.format("", "step", "done", "loss", "ppl", "acc", "gnorm", "lr", "tok/s", "mfu", "seen", "left")
_SHOWN_IDS = 5


def compact(value: float) -> str:
    for size, suffix in ((1e15, ""), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "K")):
        if value >= size * 0.9995:
            return f"{value / size:.3g}{suffix}" if suffix else f"{value:.0e}"
    return f"{value:.3g}"


def cell(value: object, spell: str | Callable[[float], str]) -> str:
    if (known := number(value)) is None:
        return "-"
    return format(known, spell) if isinstance(spell, str) else spell(known)


def _perplexity(loss: float) -> str:
    return compact(math.exp(loss)) if loss < 100 else "inf"


def listed(ids: object) -> str:
    items = ids if isinstance(ids, list) else []
    more = f" and {len(items) - _SHOWN_IDS} more" if len(items) > _SHOWN_IDS else ""
    return ", ".join(map(printable, items[:_SHOWN_IDS])) + more


class StepTable:
    def __init__(self, max_steps: int | None = None, tokens_seen: float = 0) -> None:
        self.tokens_seen = tokens_seen
        self._max_steps = max_steps
        self._lowest: dict[str, float] = {}
        self._learning_rate: float | None = None
        self._mark = self._direction = " "

    def observe(self, line: Line) -> None:
        """Take a line into account for marks and totals."""
        self.tokens_seen += number(line.get("tokens")) or 0
        key = "loss" if "loss" in line else "eval_loss"
        loss = number(line.get(key))
        self._mark = " "
        if loss is not None and loss < self._lowest.get(key, math.inf):
            self._lowest[key], self._mark = loss, "*"
        if (rate := number(line.get("learning_rate"))) is not None:
            before = self._learning_rate
            self._direction = " " if before is None else "↑" if rate > before else "↓" if rate < before else "="
            self._learning_rate = rate

    def row(self, line: Line) -> str:
        self.observe(line)
        if is_summary(line):
            return self._ending(line)
        step = step_of(line)
        if "loss" not in line:
            return self._scores(line, step)
        planned = planned_steps(line) or self._max_steps
        row = _ROW.format(
            "!" if line.get("spike") or line.get("skipped_samples") else self._mark,
            step,
            f"{step / planned:.1%}" if planned else "-",
            cell(line["loss"], ".4f"),
            cell(line["loss"], _perplexity),
            cell(line.get("token_acc"), ".1%"),
            cell(line.get("grad_norm"), compact),
            f"{self._direction} {cell(line.get('learning_rate'), '.2e')}",
            cell(line.get(TOKEN_RATE), compact),
            cell(line.get("mfu"), ".1%"),
            cell(self.tokens_seen or None, compact),
            printable(line.get("remaining_time") or "-"),
        )
        if line.get("spike"):
            row += f"\n        spike in {listed(line['spike'])}; worst samples: {listed(line.get('worst_samples'))}"
        if line.get("skipped_samples"):
            row += f"\n        update skipped, not finite; samples: {listed(line['skipped_samples'])}"
        return row

    def _scores(self, line: Line, step: int) -> str:
        kind = "train" if "train_runtime" in line else "eval"
        scores = [
            f"{printable(key.removeprefix(kind + '_'))} {cell(value, '.1f' if key.endswith('runtime') else '.4f')}"
            + ("s" if key.endswith("runtime") else "")
            for key, value in line.items()
            if key.startswith(kind + "_") and not key.endswith(("_per_second", ")"))
        ]
        return f"{self._mark}{step:>6} {kind:>6} │  {', '.join(scores)}"

    @staticmethod
    def _ending(summary: Line) -> str:
        step, reason = summary.get("global_step"), summary.get("stop_reason")
        rows = [f"Stopped at step {step}: {reason}" if reason else f"Ended at step {step}."]
        for kind in ("last", "best"):
            if path := summary.get(f"{kind}_model_checkpoint"):
                rows.append(f"{kind.capitalize()} checkpoint: {path}")
        return "\n".join(map(printable, rows))
