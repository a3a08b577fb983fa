"""Peak memory of the same rows in steps of different sizes: python batch_memory.py DIR"""

import sys
import tempfile
from pathlib import Path

from peer import train
from workloads import write_workloads

SAMPLES = 160

bench = Path(sys.argv[1]).resolve()
print("| batch x accumulation | peak GiB |\n|---|---|")
with tempfile.TemporaryDirectory() as folder:
    rows = write_workloads(folder, samples=SAMPLES)["agent"]
    for batch, accumulation in ((1, 20), (8, 5), (16, 10)):
        flags = ["--dataset", rows, "--tuner_type", "full", "--num_train_epochs", 1]
        flags += ["--per_device_train_batch_size", batch, "--gradient_accumulation_steps", accumulation]
        print(f"| {batch} x {accumulation} | {train('vlsft', bench, bench / 'models/seventh', flags).peak_gib:.2f} |")
