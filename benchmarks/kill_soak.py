"""Kill training 50 times, resume it, and compare it bit for bit with an unbroken run.

python -m benchmarks.kill_soak [KILLS] [SEED]
"""

import itertools
import random
import sys
import tempfile
from pathlib import Path

from tests.support.checkpoints import FULL, LORA, assert_same_run, checkpoint_names, command, run_on, write_rows
from tests.support.kills import run_with_kills
from vlsft.demo.tiny_model import build_model

STEPS = 14  # into the fifth epoch
KILLS_A_RUN = 10
SETUPS = {
    "full, ZeRO-2": [*FULL, "--deepspeed", "zero2"],
    "LoRA with dropout, ZeRO-3": [*LORA, "--deepspeed", "zero3"],
    "full in bf16, ZeRO-3": [*FULL, "--deepspeed", "zero3", "--torch_dtype", "bfloat16"],
    "LoRA with dropout, ZeRO-2": [*LORA, "--deepspeed", "zero2"],
    "frozen tower, Muon, ZeRO-1": ["--tuner_type", "full", "--optimizer", "muon"],
}


def main(wanted: int = 50, seed: int = 0) -> None:
    chance, total, during_save = random.Random(seed), 0, 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model, rows = build_model(folder / "model"), write_rows(folder / "rows")
        for number, (name, setup) in enumerate(itertools.cycle(SETUPS.items())):
            flags = [*setup, "--max_steps", STEPS, "--save_total_limit", 1]
            unbroken, killed = folder / f"unbroken-{name}", folder / f"killed-{number}"
            if not unbroken.exists():
                run_on(2, command(model, rows, unbroken, *flags, ranks=2))
            words = command(model, rows, killed, *flags, ranks=2)
            kills = run_with_kills(words, killed, 2, min(KILLS_A_RUN, wanted - total), chance)
            assert_same_run(killed, unbroken, STEPS)
            assert checkpoint_names(killed) == [f"checkpoint-{STEPS}"]
            total, during_save = total + kills.total, during_save + kills.during_save
            print(f"{name}: {kills.total} kills, {kills.during_save} during a save; equal bit for bit", flush=True)
            if total >= wanted:
                break
    print(f"{total} kills, {during_save} of them during a save")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
