"""Kill a run's ranks with SIGKILL at seeded moments, and start it again with the same command line."""

import os
import random
import signal
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support.ranks import run_ranks
from vlsft.cli.main import main
from vlsft.model.ranks import join_ranks

POLL_S = 0.002


@dataclass
class Kills:
    total: int = 0
    during_save: int = 0


def run_with_kills(words, run: Path, ranks, most, chance: random.Random):
    """Run `words` to the end, killed up to `most` times. Every other kill aims at a save."""
    kills, words = Kills(), [*words, "--resume_from_checkpoint", "latest"]
    while True:
        in_save = kills.total % 2 == 0
        moment = (in_save, chance.randint(1, 2), chance.uniform(0, 0.1 if in_save else 0.5))
        stale = _staged(run)
        try:
            assert run_ranks(_train, ranks, words, run, moment if kills.total < most else None) == [0] * ranks
        except EOFError:
            assert kills.total < most, "a rank died by itself"
            kills.total += 1
            kills.during_save += bool(_staged(run) - stale)
        else:
            return kills


def _train(words, run, moment):
    ranks = join_ranks()
    processes = ranks.gather(os.getpid())
    if moment and ranks.is_first:
        threading.Thread(target=_kill_at, args=(processes, run, *moment), daemon=True).start()
    return main(words)


def _kill_at(processes, run, in_save, count, delay_s):
    """The delay counts from the start of save number `count`, or from that many writes to the log."""

    def events():
        return _staged(run) if in_save else {(_changed_at(run / "logging.jsonl"), 0)}

    stale, seen = events(), set()
    while len(seen) < count:
        time.sleep(POLL_S)
        seen |= {event for event, _ in events() - stale}
    time.sleep(delay_s)
    for process in reversed(processes):  # this one last
        os.kill(process, signal.SIGKILL)


def _staged(run):
    return {(path.name, changed) for path in run.glob(".checkpoint-*") if (changed := _changed_at(path))}


def _changed_at(path):
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:
        return 0
