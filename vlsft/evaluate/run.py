"""An evaluation from end to end, for each of the three sources of replies."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vlsft.console import progress_bar, say
from vlsft.data.sample import Sample
from vlsft.encoding.problems import write_skipped
from vlsft.evaluate.folder import Folder, open_folder
from vlsft.evaluate.job import Job
from vlsft.evaluate.outcome import Response, score, score_all
from vlsft.evaluate.predictions import json_line, read_responses, record_of
from vlsft.evaluate.report import render_report
from vlsft.evaluate.summary import Summary, summarise
from vlsft.gui.frames import FLAG_VALUES

# Drawing a screenshot takes as long as scoring hundreds of saved replies.
DRAWN_SCREENSHOTS = 200
DRAWN_FOR_SAVED_REPLIES = 24


@dataclass(frozen=True)
class Result:
    folder: Path
    summary: Summary
    unanswered: int


def evaluate_saved(job: Job) -> Result:
    path = Path(str(job.options.predictions)).expanduser()
    responses = read_responses(path, job.samples)
    with path.open("rb") as file:
        source = {"replies": hashlib.file_digest(file, "sha256").hexdigest()}
    with open_folder(job.options.output_dir, source | job.settings()) as folder:
        return conclude(job, folder, responses)


def evaluate_endpoint(job: Job) -> Result:
    from vlsft.evaluate.endpoint import Endpoint  # resampling imports torch

    assert job.encoder is not None
    options = job.options
    source = {
        "endpoint": options.endpoint,
        "model": options.served_model_name or options.model,
        "max_new_tokens": options.max_new_tokens,
    }
    with open_folder(options.output_dir, source | job.settings()) as folder:
        responses = folder.replies_so_far()
        waiting = still_waiting(job, responses)
        responses |= collect(job, folder, Endpoint(options, job.encoder).responses(waiting), len(waiting))
        return conclude(job, folder, responses)


def still_waiting(job: Job, responses: Mapping[str, Response]) -> list[Sample]:
    """Those of one episode or screenshot follow each other, so that what they share is computed once."""
    waiting = [sample for sample in job.samples if sample.id not in responses]
    if len(waiting) < len(job.samples):
        say(f"Continuing: {len(job.samples) - len(waiting):,} of {len(job.samples):,} replies are there already.")
    return [sample for group in by_group(waiting) for sample in group]


def by_group(samples: Iterable[Sample]) -> list[list[Sample]]:
    groups: dict[str, list[Sample]] = {}
    for sample in samples:
        groups.setdefault(sample.group, []).append(sample)
    return list(groups.values())


def collect(
    job: Job, folder: Folder, replies: Iterable[tuple[Sample, Response]], total: int, rank: int = 0
) -> dict[str, Response]:
    """Each reply is on disk before the next is awaited."""
    responses, protocol = {}, job.options.protocol
    for sample, response in progress_bar(replies, "Replies", total, delay=0):
        folder.append(json_line(record_of(score(sample, response, job.reader, protocol), protocol)), rank)
        responses[sample.id] = response
    return responses


def conclude(job: Job, folder: Folder, responses: Mapping[str, Response]) -> Result:
    options, samples = job.options, job.samples
    outcomes = score_all(samples, (responses.get(sample.id) for sample in samples), job.reader, options.protocol)
    summary = summarise(outcomes, options.protocol, job.reader)
    missing = [sample for sample in samples if sample.id not in responses]
    summary["notes"] += _missing_note(missing)
    summary |= {"skipped_rows": len(job.skipped), "setup": _setup(job)}
    write_skipped(job.skipped, folder.path)
    drawn = options.report_screenshots
    if drawn is None:
        drawn = DRAWN_FOR_SAVED_REPLIES if options.predictions else DRAWN_SCREENSHOTS
    lines = b"".join(json_line(record_of(outcome, options.protocol)) for outcome in outcomes)
    folder.finish(lines, render_report(summary, outcomes, drawn), summary)
    return Result(folder.path, summary, len(missing))


def _missing_note(missing: Sequence[Sample]) -> list[str]:
    examples = ", ".join(repr(sample.id) for sample in missing[:3])
    return [f"{len(missing):,} sample(s) have no reply and count as wrong, such as {examples}."] if missing else []


def _setup(job: Job) -> dict[str, Any]:
    options = job.options
    setup = {
        "model": options.model,
        "adapters": options.adapters,
        "endpoint": options.endpoint,
        "served_model_name": options.served_model_name,
        "predictions": options.predictions,
        "dataset": [*options.dataset, *options.val_dataset],
        "reply_coordinates": FLAG_VALUES[job.reader.frame],
        "dialect": job.reader.dialect,
        "max_pixels": job.encoder and job.encoder.limits.max_pixels,
        "max_new_tokens": None if options.predictions else options.max_new_tokens,
    }
    return {name: value for name, value in setup.items() if value}
