"""`vlsft data check`: what a dataset holds, and every row that training would refuse."""

import dataclasses
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from vlsft.batching.tree import grow_tree
from vlsft.cli.data.common import open_model_if_named
from vlsft.cli.data.without_images import read_without_images
from vlsft.console import printable, say
from vlsft.data.load import Loaded
from vlsft.encoding.encoder import Encoder
from vlsft.encoding.prepare import Prepared, examine_samples, require_samples
from vlsft.encoding.problems import count_causes
from vlsft.errors import UserError
from vlsft.options.data_commands import CheckOptions
from vlsft.options.parse import parse_options
from vlsft.options.sft_parts import BatchOptions
from vlsft.train.order import Order

STEP_SAMPLES = 128  # sharing is estimated on steps of this size
_ESTIMATED_STEPS = 4
_GROUP_SIZES = (1, 8)
_LISTED_SIZES = 6


def run(argv: list[str]) -> int:
    options = parse_options(CheckOptions, argv, prog="vlsft data check")
    encoder, convention = open_model_if_named(options)
    prepared = examine_samples(options.dataset, options, encoder, convention)
    if not prepared.problems:
        require_samples(prepared, options.dataset)
    report = summarise(prepared)
    if prepared.problems and not report["images"] and (annotated := read_without_images(options, convention)):
        say("No screenshot was found, so the counts are of what the annotations hold.")
        report = summarise(annotated) | {"images": 0, "image_sizes": {}}
        listed = set(prepared.problems)
        hidden = [problem for problem in annotated.problems if problem not in listed]
        prepared = dataclasses.replace(prepared, problems=prepared.problems + hidden)
    if encoder and prepared.samples:
        report["tokens"] = _tokens(prepared, encoder, options.data_seed)
    if options.json_output:
        print(json.dumps(report | {"problems": list(map(dataclasses.asdict, prepared.problems))}, indent=2))
    else:
        print("\n".join(map(printable, _describe(report, prepared))))
    return UserError.exit_status if prepared.problems else 0


def summarise(prepared: Prepared | Loaded) -> dict[str, Any]:
    samples = prepared.samples
    screenshots = {screenshot for sample in samples for screenshot in sample.screenshots}
    actions = Counter(action.kind.value for sample in samples if sample.target for action in sample.target.actions)
    return {
        "episodes": prepared.episodes,
        "samples": len(samples),
        "datasets": dict(Counter(sample.dataset for sample in samples)),
        "actions": dict(actions.most_common()),
        "images": len(screenshots),
        "image_sizes": _ranked(Counter(screenshot.size for screenshot in screenshots)),
    }


def _ranked(counts: Counter[Any]) -> dict[str, int]:
    return {str(key): count for key, count in sorted(counts.items(), key=lambda item: (-item[1], item[0]))}


def _tokens(prepared: Prepared, encoder: Encoder, seed: int) -> dict[str, Any]:
    lengths = prepared.lengths
    screenshots = {screenshot for sample in prepared.samples for screenshot in sample.screenshots}
    resized: Counter[Any] = Counter()
    for size, count in Counter(screenshot.size for screenshot in screenshots).items():
        resized[encoder.resize(size)] += count
    low, median, high, most = np.percentile(lengths, (0, 50, 95, 100), method="nearest").tolist()
    return {
        "total": int(lengths.sum()),
        "min": low,
        "median": median,
        "p95": high,
        "max": most,
        "resized_sizes": _ranked(resized),
        "shared_by_group_size": {str(size): _shared(prepared, encoder, size, seed) for size in _GROUP_SIZES},
    }


def _shared(prepared: Prepared, encoder: Encoder, group_size: int, seed: int) -> float:
    """The share of tokens that repeat another row's start in the same step, and so need no computing."""
    samples, batches = prepared.samples, BatchOptions(group_size=group_size)
    order = Order(samples, prepared.lengths, batches, items_a_step=STEP_SAMPLES, seed=seed)
    tokens = computed = 0
    for step in range(1, min(order.steps_an_epoch, _ESTIMATED_STEPS) + 1):
        rows = [encoder.encode(samples[index]) for index in order.samples(step)]
        tokens += sum(map(len, rows))
        computed += grow_tree(rows).computed_tokens
    return round(1 - computed / tokens, 4)


def _describe(report: dict[str, Any], prepared: Prepared) -> Iterator[str]:
    facts = {"episodes": f"{report['episodes']:,}", "samples": f"{report['samples']:,}"}
    if len(report["datasets"]) > 1:
        facts["samples"] += f": {_counts(report['datasets'])}"
    facts["actions"] = _counts(report["actions"]) or "none found in the answers"
    facts["images"] = f"{report['images']:,}: {_counts(report['image_sizes'], _LISTED_SIZES)}".removesuffix(": ")
    if tokens := report.get("tokens"):
        facts["seen at"] = _counts(tokens["resized_sizes"], _LISTED_SIZES)
        spread = ", ".join(f"{name} {tokens[name]:,}" for name in ("min", "median", "p95", "max"))
        facts["tokens"] = f"{tokens['total']:,}; a sample: {spread}"
        shares = ", ".join(
            f"{part:.0%} at --group_size {size}" for size, part in tokens["shared_by_group_size"].items()
        )
        facts["shared"] = f"{shares}, in steps of {min(STEP_SAMPLES, report['samples'])}"
    facts["problems"] = f"{len(prepared.problems):,}"
    yield from (f"{name:<9} {text}" for name, text in facts.items() if text)
    yield from (f"  {problem}" for problem in prepared.problems)
    causes = count_causes(prepared.problems)
    if len(causes) < len(prepared.problems):
        yield "by cause"
        yield from (f"  {count:,} like this: {cause}" for cause, count in causes)


def _counts(counts: Mapping[str, int], most: int | None = None) -> str:
    listed = [f"{name} ({count:,})" for name, count in list(counts.items())[:most]]
    return ", ".join(listed + [f"{len(counts) - len(listed):,} others"] * (len(counts) > len(listed)))
