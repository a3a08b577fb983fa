"""Seconds and peak memory of whole commands, on small and large input, with empty caches: python commands.py DIR"""

import sys
import tempfile
from pathlib import Path

from peer import VLSFT, timed
from workloads import write_workloads

bench = Path(sys.argv[1]).resolve()
tiny, seventh = bench / "models/tiny", bench / "models/seventh"
with tempfile.TemporaryDirectory() as folder:
    small, large = (write_workloads(f"{folder}/{count}", 3, count, 0.3)["agent"] for count in (24, 240))
    data = "--coordinates as_written --dataset"
    train = f"sft --tuner_type full --report_to none --add_version false --max_steps 1 {data}"
    quiet = f"{train} {large} --model {tiny} --save_strategy no --tower_cache_gb 0 --max_pack_tokens 1024"
    image = f"--image {small.parent}/img/0.png --goal open --max_new_tokens 16"
    commands = {
        "--help": "--help",
        "sft --help": "sft --help",
        "data check, 24 rows": f"data check {data} {small}",
        "data check --model, 240 rows": f"data check {data} {large} --model {tiny}",
        "data show --model, 24 rows": f"data show {data} {small} --model {tiny} --output {folder}/a.html",
        "data show --model, 240 rows": f"data show {data} {large} --model {tiny} --output {folder}/b.html",
        "sft, a step of 24": f"{quiet} --gradient_accumulation_steps 24 --output_dir {folder}/a",
        "sft, a step of 240": f"{quiet} --gradient_accumulation_steps 240 --output_dir {folder}/b",
        "sft, validating 24": f"{quiet} --eval_strategy steps --val_dataset {small} --output_dir {folder}/c",
        "sft, validating 240": f"{quiet} --eval_strategy steps --val_dataset {large} --output_dir {folder}/d",
        "sft and save, `seventh`": f"{train} {small}#1 --model {seventh} --output_dir {folder}/run",
        "verify, `seventh`": f"verify {folder}/run/checkpoint-1",
        "export, `seventh`": f"export --model {folder}/run/checkpoint-1 --output_dir {folder}/export",
        "infer --image, `seventh`": f"infer --model {seventh} {image} --prompt default",
    }
    print("| command | seconds | peak GiB |\n|---|---|---|")
    for title, words in commands.items():
        # Random weights give no action, which `infer` reports by its status.
        run = timed([VLSFT, *words.split()], {}, statuses=(0, 1) if title.startswith("infer") else (0,))
        print(f"| {title} | {run.seconds:.1f} | {run.peak_gib:.2f} |", flush=True)
