"""Let a failure on one rank end all of them with its own message, not with a timeout."""

from collections.abc import Callable
from typing import TypeVar

from vlsft.errors import RunError, VlsftError
from vlsft.model.ranks import Ranks

T = TypeVar("T")


def on_each(ranks: Ranks, work: Callable[[], T], doing: str) -> list[T]:
    """Every rank's result, on every rank. `doing` completes "cannot ..." for an error of the file system."""
    outcome: T | VlsftError
    try:
        outcome = work()
    except VlsftError as error:
        outcome = error
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        outcome = RunError(f"cannot {doing}: {error.strerror or error}{where}")
    results = []
    for result in ranks.gather(outcome):
        if isinstance(result, VlsftError):
            raise result
        results.append(result)
    return results


def on_first(ranks: Ranks, work: Callable[[], T], doing: str) -> T:
    """The first rank's result, on every rank."""
    return on_each(ranks, lambda: [work()] if ranks.is_first else [], doing)[0][0]
