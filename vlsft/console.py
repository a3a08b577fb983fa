"""Messages for the person at the terminal. They go to stderr, so that stdout holds results only."""

import os
import sys
from typing import Any


def is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


def say(message: str, every_rank: bool = False) -> None:
    """Print once however many ranks run, without tearing a progress bar."""
    if every_rank or is_first_rank():
        from tqdm import tqdm

        tqdm.write(message, file=sys.stderr)


def progress_bar(items: Any, title: str, total: int | None = None, delay: float = 1, **style: Any) -> Any:
    """A tqdm bar that leaves no trace, shown only by the first rank, on a terminal, after `delay` seconds."""
    from tqdm import tqdm

    return tqdm(items, title, total, leave=False, delay=delay, disable=None if is_first_rank() else True, **style)


def printable(value: object) -> str:
    """Text from a user's file, safe for one line of a terminal."""
    text = str(value)
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
