"""What logging costs a step, how soon `vlsft logs` starts, and how long a long log takes to summarise.

python benchmarks/logs.py [--lines 1000000] [--steps 100000]
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stderr
from pathlib import Path

import orjson

from vlsft.options.sft import SftOptions
from vlsft.runlog.lines import LOG_NAME, POSITION, encode
from vlsft.runlog.record import SampleLoss, StepRecord
from vlsft.runlog.writer import RunLog
from vlsft.train.guards import Guards

SAMPLES = [SampleLoss(f"episode-{index}", "phone", 15.0, 30) for index in range(128)]


def write_run(folder: Path, steps: int, timed: bool = False) -> None:
    """A completed run of 128 samples a step, with every guard on."""
    folder.mkdir()
    guarded = {"stop_spike_size": 3, "stop_plateau_change": 0.003, "stop_expected_loss": (2, -0.3, 1)}
    options = SftOptions(model="m", dataset=["d"], report_to=[], **guarded)
    guards, draw, marks = Guards(options), random.Random(0), [time.process_time()]
    with (
        open(os.devnull, "w") as silence,
        redirect_stderr(silence),
        RunLog(folder, options, max_steps=steps, ranks=8, peak_flops=1e15) as log,
    ):
        for step in range(1, steps + 1):
            loss, norm = draw.gauss(0.5, 0.03), draw.lognormvariate(0.5, 0.3)
            counts = (3100, 3840, 535_000, 450_000)
            record = StepRecord(step, step / steps, loss, norm, 1e-5, True, SAMPLES, *counts, 2e16, 5.0, 0.01, 70.0)
            log.step(record)
            guards.after_step(record)
            if step % (steps // 10) == 0:
                marks.append(time.process_time())
        state, history = len(json.dumps([log.state(), guards.state()])), len(json.dumps(log.history))
        started = time.process_time()
        unset = dict.fromkeys(("last_checkpoint", "best_checkpoint", "best_metric", "stop_reason"))
        log.finish(model_parameter_info="", completed=True, **unset)
    print(f"{steps:,} steps: summary record and plots {time.process_time() - started:.2f} s of CPU")
    if timed:
        first, last = ((after - before) / (steps // 10) * 1e6 for before, after in (marks[:2], marks[-2:]))
        print(f"  log and guards: {first:.0f} us a step in the first tenth, {last:.0f} us in the last")
        print(f"  stored in a checkpoint: {state / 1e3:.1f} kB of state, {history / 1e6:.1f} MB of log_history")


def lengthen(source: Path, target: Path, lines: int) -> None:
    """Repeat a run's step lines under new step numbers. The summary record's history grows to match."""
    *steps, totals, summary = map(orjson.loads, source.read_bytes().splitlines())
    history = json.dumps(summary["log_history"][:-1])[1:-1]
    with target.open("wb") as file:
        for step in range(lines):
            file.write(encode(steps[step % len(steps)] | {POSITION: f"{step + 1}/{lines}"}))
        file.write(encode(totals | {POSITION: f"{lines}/{lines}"}))
        before, after = encode(summary | {"global_step": lines, "log_history": []}).split(b"[]")
        file.writelines([before, b"[", ", ".join([history] * max(lines // len(steps), 1)).encode(), b"]", after])


def time_command(label: str, *arguments: object, repeats: int = 1) -> None:
    timings = []
    for _ in range(repeats):
        started = time.perf_counter()
        command = [sys.executable, "-m", "vlsft", "logs", *map(str, arguments)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{label} failed")
        timings.append((time.perf_counter() - started, usage.ru_utime + usage.ru_stime))
    print("{}: {:.2f} s ({:.2f} s of CPU)".format(label, *sorted(timings)[repeats // 2]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=1_000_000)
    parser.add_argument("--steps", type=int, default=100_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        short, long, longest = (Path(scratch) / name for name in ("short", "long", "longest.jsonl"))
        write_run(short, 300)
        write_run(long, arguments.steps, timed=True)
        for command in ("tail", "summary"):
            time_command(f"logs {command}, 300 lines", command, short, repeats=5)
        time_command(f"logs summary, {arguments.steps:,} lines", "summary", long)
        lengthen(long / LOG_NAME, longest, arguments.lines)
        for command in ("tail", "summary"):
            size = f"{arguments.lines:,} lines, {longest.stat().st_size / 1e6:.0f} MB"
            time_command(f"logs {command}, {size}", command, longest)


if __name__ == "__main__":
    main()
