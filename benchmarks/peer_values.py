"""Loss and gradient norm beside ms-swift, in fp32 with the whole set in each step: python peer_values.py DIR"""

import sys
import tempfile
from pathlib import Path

from peer import train
from workloads import write_workloads

SAMPLES = 8
TOLERANCE = 1e-3

bench, worst = Path(sys.argv[1]).resolve(), 0.0
with tempfile.TemporaryDirectory() as folder:
    files = write_workloads(folder, seed=11, samples=SAMPLES)
    flags = ["--dataset", *files.values(), "--tuner_type", "full", "--torch_dtype", "float32", "--max_steps", 3]
    flags += ["--learning_rate", 1e-3, "--gradient_accumulation_steps", SAMPLES * len(files)]
    runs = [train(trainer, bench, bench / "models/tiny", flags) for trainer in ("vlsft", "swift")]
steps = ([line for line in run.lines if "loss" in line] for run in runs)
for step, (ours, theirs) in enumerate(zip(*steps, strict=True), 1):
    for key in ("loss", "grad_norm"):
        apart = abs(ours[key] / theirs[key] - 1)
        worst = max(worst, apart)
        print(f"step {step} {key:<9} vlsft {ours[key]:.6f}  ms-swift {theirs[key]:.6f}  apart {apart:.1e}")
sys.exit(worst > TOLERANCE)
