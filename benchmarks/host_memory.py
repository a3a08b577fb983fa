"""Resident memory and open files over a long run on distinct screenshots, with regular saves.

python -m benchmarks.host_memory [STEPS]
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import psutil

from tests.support.checkpoints import command, write_rows
from vlsft.demo.tiny_model import build_model

WINDOWS = 10


def main(steps: int = 2000) -> None:
    readings = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model, rows = build_model(folder / "model"), write_rows(folder / "rows", 2 * steps)
        flags = ["--tuner_type", "full", "--gradient_accumulation_steps", 2, "--max_steps", steps]
        flags += ["--save_steps", steps // 20, "--save_total_limit", 2]
        words, log = command(model, rows, folder / "run", *flags), folder / "run/logging.jsonl"
        with psutil.Popen([sys.executable, "-m", "vlsft", *words], stderr=subprocess.DEVNULL) as run:
            while run.poll() is None:
                step = log.read_bytes().count(b"\n") if log.exists() else 0
                if 0 < step < steps:
                    readings[step * WINDOWS // steps].append((run.memory_info().rss / 2**20, run.num_fds()))
                time.sleep(0.2)
        assert run.returncode == 0
    print("| steps | resident MiB (median) | open files |\n|---|---|---|")
    for window, samples in readings.items():
        memory, files = map(statistics.median, zip(*samples, strict=True))
        print(f"| to {(window + 1) * steps // WINDOWS} | {memory:.1f} | {files:.0f} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
