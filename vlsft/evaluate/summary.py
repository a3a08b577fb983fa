"""The figures of summary.json."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from typing import Any

from vlsft.evaluate.intervals import accuracy_interval, totals_by_episode
from vlsft.evaluate.outcome import Outcome, ReplyReader
from vlsft.gui.actions import Action, Target
from vlsft.gui.dialects import detect_dialect
from vlsft.gui.scoring import PROTOCOLS
from vlsft.gui.scoring.frame_fit import Tap, fit_frame
from vlsft.gui.scoring.matching import aims, canonical, type_name
from vlsft.gui.scoring.verdict import Cause, Judged

NO_ACTION = "(none)"
DIALECT_PROBES = 200

Summary = dict[str, Any]


def share(flags: Iterable[bool | None]) -> float | None:
    """Of the flags that apply, and None where none does."""
    known = [flag for flag in flags if flag is not None]
    return sum(known) / len(known) if known else None


def target_of(outcome: Outcome) -> Target:
    assert outcome.sample.target is not None, "only outcomes with verdicts have a target"
    return outcome.sample.target


def step_type(actions: Sequence[Action]) -> str:
    """Such as `click` or `click+type`. Longer runs are cut, so that an endless reply makes no endless name."""
    names = [type_name(action) for action in canonical(actions)]
    return "+".join(names if len(names) <= 2 else [names[0], "more"]) or NO_ACTION


def tally(outcomes: Sequence[Outcome], protocol: str) -> Summary:
    """The headline figures, over the outcomes that `protocol` judged."""
    outcomes = [outcome for outcome in outcomes if protocol in outcome.verdicts]
    verdicts = [outcome.verdicts[protocol] for outcome in outcomes]
    episodes = totals_by_episode((outcome.episode, outcome.verdicts[protocol].correct) for outcome in outcomes)
    return {
        "protocol": protocol,
        "samples": len(outcomes),
        "correct": sum(verdict.correct for verdict in verdicts),
        "step_accuracy": share(verdict.correct for verdict in verdicts),
        "step_accuracy_interval": accuracy_interval(episodes) if episodes else None,
        "type_accuracy": share(verdict.type_right for verdict in verdicts),
        "grounding_samples": sum(verdict.grounded is not None for verdict in verdicts),
        "grounding_accuracy": share(verdict.grounded for verdict in verdicts),
        "episodes": len(episodes),
        "episode_success": share(correct == steps for correct, steps in episodes),
        "parse_failures": sum(outcome.error is not None for outcome in outcomes),
        "missing": sum(outcome.response is None for outcome in outcomes),
        "cut_off": sum(outcome.response is not None and outcome.response.cut_off for outcome in outcomes),
    }


def protocols_in(outcomes: Iterable[Outcome]) -> list[str]:
    return list(dict.fromkeys(name for outcome in outcomes for name in outcome.verdicts))


def summarise(outcomes: Sequence[Outcome], protocol: str, reader: ReplyReader) -> Summary:
    steps = [outcome for outcome in outcomes if outcome.verdicts]
    causes = Counter(outcome.verdicts[protocol].cause for outcome in steps)
    group_names = sorted({name for outcome in steps for name in target_of(outcome).groups})
    fit = fit_frame(_taps(steps, reader), reader.frame, reader.resize)
    return {
        **tally(steps, protocol),
        **_text_figures(outcomes),
        **_label_figures(outcomes),
        "causes": {cause.value: causes[cause] for cause in Cause if cause is not Cause.CORRECT},
        "frame_fit": fit and asdict(fit),
        "notes": ([fit.message] if fit else []) + _dialect_notes(steps, reader) + _box_notes(steps),
        "protocols": {name: _under(steps, name) for name in protocols_in(steps)},
        "by_dataset": {
            name: tally(members, protocol) | _text_figures(members) | _label_figures(members)
            for name, members in _split(outcomes, lambda outcome: outcome.sample.dataset).items()
        },
        "by_action": _tallies(steps, protocol, lambda outcome: step_type(target_of(outcome).actions)),
        "by_group": {name: _tallies(steps, protocol, _group_value(name)) for name in group_names},
        "confusion": {
            truth: dict(Counter(step_type(outcome.actions) for outcome in members).most_common())
            for truth, members in _split(steps, lambda outcome: step_type(target_of(outcome).actions)).items()
        },
    }


def _group_value(name: str) -> Callable[[Outcome], str | None]:
    return lambda outcome: target_of(outcome).groups.get(name)


def _split(outcomes: Iterable[Outcome], key: Callable[[Outcome], str | None]) -> dict[str, list[Outcome]]:
    parts = defaultdict(list)
    for outcome in outcomes:
        if (value := key(outcome)) is not None:
            parts[value].append(outcome)
    return dict(sorted(parts.items()))


def _tallies(steps: Sequence[Outcome], protocol: str, key: Callable[[Outcome], str | None]) -> Summary:
    return {value: tally(members, protocol) for value, members in _split(steps, key).items()}


def _text_figures(outcomes: Sequence[Outcome]) -> Summary:
    """Answers that are no action, such as captions, are compared as text and kept out of step accuracy."""
    matches = [outcome.same_text for outcome in outcomes if not outcome.verdicts]
    return {"text_samples": len(matches), "text_accuracy": share(matches)}


def _label_figures(outcomes: Sequence[Outcome]) -> Summary:
    sums = [outcome.response.labels for outcome in outcomes if outcome.response and outcome.response.labels]
    if not (tokens := sum(labels.tokens for labels in sums)):
        return {}
    return {
        "eval_loss": sum(labels.loss for labels in sums) / tokens,
        "eval_token_acc": sum(labels.correct for labels in sums) / tokens,
    }


def _under(steps: Sequence[Outcome], name: str) -> Summary:
    protocol = PROTOCOLS[name]
    judged = [
        Judged(outcome.episode, target_of(outcome).groups, outcome.verdicts[name])
        for outcome in steps
        if name in outcome.verdicts
    ]
    return {**tally(steps, name), "rule": protocol.rule, "figures": protocol.figures(judged)}


def _taps(steps: Sequence[Outcome], reader: ReplyReader) -> list[Tap]:
    taps = []
    for outcome in steps:
        target = target_of(outcome)
        if outcome.actions and target.actions:
            point, true_point = aims(outcome.actions[0])[0], aims(target.actions[0])[0]
            if point and true_point:
                taps.append(Tap(point, true_point, target, reader.scale(target.screen)))
    return taps


def _box_notes(steps: Sequence[Outcome]) -> list[str]:
    boxless = Counter(name for outcome in steps if not target_of(outcome).boxes for name in outcome.verdicts)
    return [
        f"{count:,} sample(s) have no target box, and so are wrong under {name} whatever the reply."
        for name, count in boxless.items()
        if PROTOCOLS[name].needs_box
    ]


def _dialect_notes(steps: Sequence[Outcome], reader: ReplyReader) -> list[str]:
    texts = [outcome.response.text for outcome in steps if outcome.response and outcome.error][:DIALECT_PROBES]
    others = Counter(found.name for found in map(detect_dialect, texts) if found and found.name != reader.dialect)
    return [
        f"Most of the replies that could not be read as {reader.dialect} look like {name}: try --dialect {name}."
        for name, count in others.most_common(1)
        if reader.dialect and count > len(texts) / 2
    ]
