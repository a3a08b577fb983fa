"""`vlsft eval` and `vlsft eval compare`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vlsft.console import printable
from vlsft.errors import RunError
from vlsft.options.eval import CompareOptions, EvalOptions
from vlsft.options.parse import parse_options

if TYPE_CHECKING:
    from vlsft.evaluate.job import Job
    from vlsft.evaluate.run import Result

LISTED_CHANGES = 20


def run(argv: list[str]) -> int:
    if argv[:1] == ["compare"]:
        return _compare(parse_options(CompareOptions, argv[1:], prog="vlsft eval compare"))
    options = parse_options(EvalOptions, argv, prog="vlsft eval")
    from vlsft.evaluate.job import open_job
    from vlsft.evaluate.run import evaluate_endpoint, evaluate_saved

    if options.predictions:
        return _show(evaluate_saved(open_job(options)))
    if options.endpoint:
        result = evaluate_endpoint(open_job(options))
        _show(result)
        if result.unanswered:
            raise RunError(f"{result.unanswered:,} request(s) failed. The same command asks for those again.")
        return 0
    from vlsft.cli.launch import prepare_then_run_on_ranks

    return prepare_then_run_on_ranks(
        ["eval", *argv], lambda: open_job(options), _on_rank, timeout_s=options.ddp_timeout
    )


def _on_rank(job: "Job") -> int:
    from vlsft.evaluate.local import evaluate_local

    result = evaluate_local(job)
    return _show(result) if result else 0


def _show(result: "Result") -> int:
    _print(_summary_lines(result.summary, result.folder))
    return 0


def _print(lines: Iterator[str]) -> None:
    print(*map(printable, lines), sep="\n")


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _accuracy(tally: dict[str, Any]) -> str:
    low, high = tally["step_accuracy_interval"]
    return (
        f"step accuracy {tally['step_accuracy']:.1%} ({tally['correct']:,} of {tally['samples']:,}; "
        f"95% interval {low:.1%} to {high:.1%})"
    )


def _summary_lines(summary: dict[str, Any], folder: Path) -> Iterator[str]:
    from vlsft.evaluate.folder import REPORT

    for name, under in summary["protocols"].items():
        yield f"{name}: {_accuracy(under)}"
        shares = {key: under[key] for key in ("type_accuracy", "grounding_accuracy", "episode_success")}
        shares |= {key: value for key, value in under["figures"].items() if not isinstance(value, dict)}
        yield "  " + ", ".join(f"{key.replace('_', ' ')} {_percent(value)}" for key, value in shares.items())
    if len(summary["by_dataset"]) > 1:
        for name, tally in summary["by_dataset"].items():
            if tally["samples"]:
                yield f"{name}, {tally['protocol']}: {_accuracy(tally)}"
    if causes := [f"{cause.replace('_', ' ')} {count:,}" for cause, count in summary["causes"].items() if count]:
        yield f"wrong under {summary['protocol']}: {', '.join(causes)}"
    if summary["text_samples"]:
        yield f"same text: {summary['text_accuracy']:.1%} of {summary['text_samples']:,} answers that are no action"
    if "eval_loss" in summary:
        yield f"eval_loss {summary['eval_loss']:.4f}, eval_token_acc {summary['eval_token_acc']:.4f}"
    yield from summary["notes"]
    yield f"report: {folder / REPORT}"


def _compare(options: CompareOptions) -> int:
    from vlsft.evaluate.compare import compare

    comparison = compare(Path(options.a).expanduser(), Path(options.b).expanduser(), options.protocol)
    if options.format == "json":
        print(json.dumps(comparison, indent=2))
    else:
        _print(_comparison_lines(comparison, options))
    return 0


def _comparison_lines(comparison: dict[str, Any], options: CompareOptions) -> Iterator[str]:
    low, high = comparison["difference_interval"]
    yield f"step accuracy under {comparison['protocol']}, on {comparison['samples']:,} samples"
    yield f"A {comparison['step_accuracy_a']:.1%}  {options.a}"
    yield f"B {comparison['step_accuracy_b']:.1%}  {options.b}"
    yield (
        f"difference {100 * comparison['difference']:+.1f} points (95% interval {100 * low:+.1f} to {100 * high:+.1f}, "
        f"over {comparison['episodes']:,} episodes){', which may be chance' if low <= 0 <= high else ''}"
    )
    if comparison["only_in_a"] or comparison["only_in_b"]:
        yield f"left out: {comparison['only_in_a']:,} samples only in A, and {comparison['only_in_b']:,} only in B"
    for name, cause in (("fixed", "cause_in_a"), ("broken", "cause_in_b")):
        yield f"{name}: {len(comparison[name]):,}"
        yield from (f"  {change['id']} ({change[cause]})" for change in comparison[name][:LISTED_CHANGES])
        if len(comparison[name]) > LISTED_CHANGES:
            yield "  ... --format json lists them all"
