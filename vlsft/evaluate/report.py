"""report.html: the summary's tables, every sample by cause, and screenshots of some."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from vlsft.data.page import Marks, render_page
from vlsft.data.sample import Screenshot
from vlsft.evaluate.outcome import Outcome, answer_of, prompt_of
from vlsft.evaluate.summary import Summary, target_of
from vlsft.gui.actions import Action
from vlsft.gui.actions_json import to_json
from vlsft.gui.scoring.matching import aims, smallest_box
from vlsft.gui.scoring.verdict import Cause

MAX_SHOWN_ACTIONS = 6


@dataclass(frozen=True)
class Section:
    name: str
    drawn: list[Outcome]
    listed: list[Outcome]


def render_report(summary: Summary, outcomes: Sequence[Outcome], screenshots: int) -> str:
    members: dict[str, list[Outcome]] = {name: [] for name in (*list(Cause)[1:], Cause.CORRECT, "text")}
    for outcome in outcomes:
        members[outcome.verdicts[summary["protocol"]].cause if outcome.verdicts else "text"].append(outcome)
    members = {name: group for name, group in members.items() if group}
    sections = {}
    # The rarest causes choose first, and leave what they do not need to the others.
    for left, name in zip(
        range(len(members), 0, -1), sorted(members, key=lambda name: len(members[name])), strict=True
    ):
        sections[name] = _section(name, members[name], screenshots // left)
        screenshots -= len(sections[name].drawn)
    confusion = summary["confusion"]
    return render_page(
        "vlsft.evaluate",
        "report.html",
        title="vlsft eval",
        summary=summary,
        sections=[sections[name] for name in members],
        predicted_types=list(dict.fromkeys([*confusion, *(name for row in confusion.values() for name in row)])),
        marks_of=_marks,
        screenshot_of=_screenshot,
        question_of=_question,
        answer_of=answer_of,
        spell=_spell,
    )


def _section(name: str, members: list[Outcome], room: int) -> Section:
    """Those drawn are spread evenly, so that they do not all come from the first episode."""
    drawable = [outcome for outcome in members if _screenshot(outcome)]
    room = min(room, len(drawable))
    drawn = [drawable[place * len(drawable) // room] for place in range(room)]
    taken = set(map(id, drawn))
    return Section(name, drawn, [outcome for outcome in members if id(outcome) not in taken])


def _screenshot(outcome: Outcome) -> Screenshot | None:
    return next(reversed(outcome.sample.screenshots), None)


def _marks(outcome: Outcome) -> list[Marks]:
    if not outcome.verdicts:
        return []
    target = target_of(outcome)
    points = [point for action in target.actions for point in aims(action) if point]
    boxes = [box for point in points if (box := smallest_box(target.boxes, point))]
    return [Marks("truth", target.actions, boxes), Marks("reply", outcome.actions[:MAX_SHOWN_ACTIONS])]


def _question(outcome: Outcome) -> str:
    asked = [message for message in prompt_of(outcome.sample) if message.role == "user"]
    return "".join(part for message in asked for part in message.parts if isinstance(part, str)).strip()


def _spell(actions: Sequence[Action]) -> str:
    """Such as `click [540, 1200]`."""
    words = []
    for action in actions[:MAX_SHOWN_ACTIONS]:
        fields = to_json(action)
        kind, finger = fields.pop("action"), fields.pop("finger", None)
        values = [json.dumps(value, ensure_ascii=False) for value in fields.values()]
        words.append(" ".join([kind, *values, *([f"(finger {finger})"] if finger else [])]))
    return "; ".join(words)
