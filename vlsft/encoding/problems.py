"""What becomes of bad rows: they stop the run, all listed, or are skipped, counted and written down."""

import dataclasses
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import jsonlines

from vlsft.console import printable, say
from vlsft.data.sample import Problem
from vlsft.errors import RunError, UserError

SKIPPED_FILE = "skipped_rows.jsonl"

# Quotations, file names and numbers: what differs between rows that are bad for one reason.
_PARTICULARS = re.compile(
    r"""(?<!\w)'[^']*'|"[^"]*"|[^\s/\\]*[/\\]\S*[^\s:,]|\b[\w-]+\.\w{3,4}\b|-?\d(?:[\dx]|[.,]\d)*"""
)


def count_causes(problems: Sequence[Problem]) -> list[tuple[str, int]]:
    """For each kind of cause, commonest first: its first example, and how many there are."""
    examples: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for problem in problems:
        kind = _PARTICULARS.sub("", problem.cause[:300])
        counts[examples.setdefault(kind, problem.cause)] += 1
    return counts.most_common()


def settle_problems(problems: Sequence[Problem], kept: int, *, skip: bool) -> None:
    """Stop with every problem listed; or, with `skip` and something left to go on with, say what is skipped."""
    if not problems:
        return
    if skip and kept:
        causes = [f"  {count:,} like this: {printable(cause)}" for cause, count in count_causes(problems)]
        say("\n".join([f"Kept {kept:,} samples and skipped {len(problems):,} bad rows:", *causes]))
        return
    found = f"{len(problems):,} bad row{'s' * (len(problems) > 1)}"
    way_out = f"Mend them, or go on with the other {kept:,} with --skip_bad_rows true." if kept else "No row is left."
    raise UserError("\n".join([f"{found}:", *(f"  {printable(problem)}" for problem in problems), way_out]))


def write_skipped(problems: Sequence[Problem], folder: Path) -> Path | None:
    """Write `file`, `record` and `cause` of each skipped row into `folder`. No file is made where there are none."""
    if not problems:
        return None
    path = folder / SKIPPED_FILE
    try:
        with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
            jsonlines.Writer(file).write_all(map(dataclasses.asdict, problems))
    except OSError as error:
        raise RunError(f"{path} cannot be written: {error.strerror}") from None
    return path
