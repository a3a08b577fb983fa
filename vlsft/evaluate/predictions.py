"""predictions.jsonl: the line of an outcome, and replies read back from such lines."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from vlsft.data.records import read_records
from vlsft.data.sample import Problem, Sample
from vlsft.errors import UserError
from vlsft.evaluate.outcome import Outcome, Response, answer_of
from vlsft.gui.actions_json import to_json

MAX_LISTED_PROBLEMS = 20


def json_line(value: Any) -> bytes:
    """Half of a character, which a server may send, is written as its JSON escape."""
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def record_of(outcome: Outcome, protocol: str) -> dict[str, Any]:
    sample, response, verdict = outcome.sample, outcome.response, outcome.verdicts.get(protocol)
    record: dict[str, Any] = {
        "id": sample.id,
        "response": response and response.text,
        "cut_off": response is not None and response.cut_off,
        "answer": answer_of(sample),
        "dataset": sample.dataset,
        "episode": outcome.episode,
    }
    if response and response.labels:
        record["labels"] = asdict(response.labels)
    if verdict is None or sample.target is None:
        return record | {"same_text": outcome.same_text}
    return record | {
        "protocol": protocol,
        "correct": verdict.correct,
        "cause": verdict.cause,
        "error": outcome.error,
        "verdicts": {name: verdict.correct for name, verdict in outcome.verdicts.items()},
        "actions": [to_json(action) for action in outcome.actions],
        "expected": [to_json(action) for action in sample.target.actions],
    }


def read_by_id(path: Path) -> dict[str, tuple[int, dict[str, Any]]]:
    """Each record with its number. Raises UserError for all that are broken, have no id or repeat one."""
    records: dict[str, tuple[int, dict[str, Any]]] = {}
    problems = []
    for item in read_records(path):
        if isinstance(item, Problem):
            problems.append(item)
            continue
        origin, record = item
        key = record.get("id")
        if type(key) not in (str, int):
            cause = f"it needs an `id` that is text or a whole number, and has the keys {list(record)[:12]}"
            problems.append(Problem(origin.file, origin.record, cause))
        elif str(key) in records:
            cause = f"the id {key!r} repeats record {records[str(key)][0]}"
            problems.append(Problem(origin.file, origin.record, cause))
        else:
            records[str(key)] = origin.record, record
    refuse(problems)
    return records


def read_responses(path: Path, samples: Sequence[Sample]) -> dict[str, Response]:
    """A null `response` is a missing reply."""
    records = read_by_id(path)
    if not records:
        raise UserError(f"{path} holds no replies.")
    refuse(_faults(path, records, samples))
    return {
        key: Response(record["response"], record.get("cut_off") is True)
        for key, (_, record) in records.items()
        if record["response"] is not None
    }


def _faults(path: Path, records: dict[str, tuple[int, dict[str, Any]]], samples: Sequence[Sample]) -> Iterator[Problem]:
    known = {sample.id for sample in samples}
    for key, (number, record) in records.items():
        if key not in known:
            yield Problem(str(path), number, f"unknown id {key!r}; the dataset's look like {samples[0].id!r}")
        elif "response" not in record:
            yield Problem(str(path), number, f"it has no `response`, only the keys {list(record)[:12]}")
        elif not isinstance(record["response"], str | None):
            yield Problem(str(path), number, f"`response` must be text, not a {type(record['response']).__name__}")


def refuse(problems: Iterable[Problem]) -> None:
    if found := list(problems):
        more = [f"and {len(found) - MAX_LISTED_PROBLEMS} more"] if len(found) > MAX_LISTED_PROBLEMS else []
        lines = [*map(str, found[:MAX_LISTED_PROBLEMS]), *more]
        raise UserError("\n  ".join([f"{len(found)} record(s) cannot be used:", *lines]))
