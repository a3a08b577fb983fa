"""Two evaluations of the same samples, side by side."""

from pathlib import Path
from typing import Any

from vlsft.errors import UserError
from vlsft.evaluate.folder import PREDICTIONS, RUN, SUMMARY
from vlsft.evaluate.intervals import difference_interval, totals_by_episode
from vlsft.evaluate.predictions import read_by_id


def compare(first: Path, second: Path, protocol: str | None = None) -> dict[str, Any]:
    """B's step accuracy less A's, over the samples that both scored."""
    a, b = _scored(first), _scored(second)
    protocol = protocol or _common_protocol(a, b)
    a, b = _under(a, protocol, first), _under(b, protocol, second)
    shared = [key for key in a if key in b]
    if not shared:
        raise UserError(f"{first} and {second} have no sample in common. Evaluate both on the same dataset.")
    if other := next((key for key in shared if a[key].get("expected") != b[key].get("expected")), None):
        raise UserError(
            f"The sample {other!r} has one true action in {first} and another in {second}: the data differs."
        )
    right_a, right_b = ({key: run[key]["verdicts"][protocol] is True for key in shared} for run in (a, b))
    changes = {key: right_b[key] - right_a[key] for key in shared}
    episodes = totals_by_episode((str(a[key].get("episode", key)), change) for key, change in changes.items())
    return {
        "protocol": protocol,
        "samples": len(shared),
        "episodes": len(episodes),
        "only_in_a": len(a) - len(shared),
        "only_in_b": len(b) - len(shared),
        "step_accuracy_a": sum(right_a.values()) / len(shared),
        "step_accuracy_b": sum(right_b.values()) / len(shared),
        "difference": sum(changes.values()) / len(shared),
        "difference_interval": difference_interval(episodes),
        "fixed": [{"id": key, "cause_in_a": a[key].get("cause")} for key in shared if changes[key] > 0],
        "broken": [{"id": key, "cause_in_b": b[key].get("cause")} for key in shared if changes[key] < 0],
    }


def _scored(path: Path) -> dict[str, dict[str, Any]]:
    file = path / PREDICTIONS if path.is_dir() else path
    if path.name == SUMMARY:
        file = path.with_name(PREDICTIONS)
    if not file.is_file():
        raise UserError(f"{file} does not exist. Name the --output_dir of a `vlsft eval` run.")
    if file.name == PREDICTIONS and file.with_name(RUN).exists() and not file.with_name(SUMMARY).exists():
        raise UserError(f"The evaluation in {file.parent} is unfinished. Run its command again to finish it.")
    scored = {key: record for key, (_, record) in read_by_id(file).items() if isinstance(record.get("verdicts"), dict)}
    if not scored:
        raise UserError(f"{file} holds no scored actions. Score saved replies first, with `vlsft eval --predictions`.")
    return scored


def _common_protocol(*runs: dict[str, dict[str, Any]]) -> str:
    """The one that both were asked for, else strict, which every run has."""
    names = {str(record.get("protocol")) for run in runs for record in run.values()}
    return names.pop() if len(names) == 1 else "strict"


def _under(run: dict[str, dict[str, Any]], protocol: str, path: Path) -> dict[str, dict[str, Any]]:
    judged = {key: record for key, record in run.items() if protocol in record["verdicts"]}
    if not judged:
        raise UserError(f"{path} was not scored under {protocol}. Run its command again with --protocol {protocol}.")
    return judged
