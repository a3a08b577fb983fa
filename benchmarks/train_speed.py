"""Training speed beside ms-swift, through both command lines, on the `seventh` model in bf16."""

import argparse
import tempfile
from pathlib import Path

from peer import train
from workloads import GROUP_SIZES, write_workloads

FULL = "--tuner_type full"
BEST = "--gradient_checkpointing false --dataloader_num_workers 0"
ONE_BY_16 = "--per_device_train_batch_size 1 --gradient_accumulation_steps 16"
PADDED = "--per_device_train_batch_size 8 --gradient_accumulation_steps 2 --gradient_checkpointing true"
ALL_LOGITS = "--use_logits_to_keep false"
# The flags of both trainers, ms-swift's own, vlsft's own, and the ranks.
SETTINGS = {
    "best": (f"{FULL} {ONE_BY_16}", BEST, "", 1),
    "padded": (f"{FULL} {PADDED}", ALL_LOGITS, "", 1),
    "lora": (f"--tuner_type lora {ONE_BY_16}", BEST, "", 1),
    "two_ranks": (f"{FULL} --deepspeed zero2 --gradient_accumulation_steps 8", BEST, "", 2),
    "memory": (f"{FULL} {PADDED} --deepspeed zero2", f"{ALL_LOGITS} --ddp_backend gloo", "--recompute_layers all", 1),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("bench", type=lambda path: Path(path).resolve(), help="the folder that setup_peer.sh made")
parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=["best"])
parser.add_argument("--workloads", nargs="+", choices=GROUP_SIZES, default=list(GROUP_SIZES))
parser.add_argument("--samples", type=int, default=96)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--scale", type=float, default=1.0, help="of the pictures' areas and the prompt's length")
args = parser.parse_args()

print("| settings | workload | samples/s | ratio | whole command, s | ratio | to step 1, s | peak GiB | data wait |")
print("|---" * 9 + "|")
with tempfile.TemporaryDirectory() as folder:
    files = write_workloads(folder, args.seed, args.samples, args.scale)
    for name in args.settings:
        shared, swift_flags, own_flags, ranks = SETTINGS[name]
        for workload in args.workloads:
            flags = [
                "--dataset",
                files[workload],
                "--torch_dtype",
                "bfloat16",
                "--num_train_epochs",
                1,
                *shared.split(),
            ]
            model, grouping = args.bench / "models/seventh", ["--group_size", GROUP_SIZES[workload]]
            ours = train("vlsft", args.bench, model, [*flags, *own_flags.split(), *grouping], ranks)
            theirs = train("swift", args.bench, model, [*flags, *swift_flags.split()], ranks)
            rates = [run.last("train_samples_per_second") for run in (ours, theirs)]
            waited = sum(line.get("data_wait_s", 0) for line in ours.lines) / ours.last("train_runtime")
            print(
                f"| {name} | `{workload}` | {rates[0]:.2f} / {rates[1]:.2f} | {rates[0] / rates[1]:.2f}x "
                f"| {ours.seconds:.0f} / {theirs.seconds:.0f} | {theirs.seconds / ours.seconds:.2f}x "
                f"| {ours.first_step_s:.0f} / {theirs.first_step_s:.0f} "
                f"| {ours.peak_gib:.1f} / {theirs.peak_gib:.1f} | {waited:.1%} |",
                flush=True,
            )
