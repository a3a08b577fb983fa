"""`vlsft eval` and `vlsft infer` beside `swift infer` at its best batch size: whole commands, `seventh` in bf16.

Random weights hardly ever stop, so every reply runs to --max_new_tokens. The counts of both sides are checked.
`vlsft eval` also computes the loss, scores the replies and writes its report.
"""

import argparse
import json
import re
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

from peer import VLSFT, swift_command, timed
from workloads import GROUP_SIZES, write_workloads


def require_tokens(name, generated, args):
    if generated != args.samples * args.max_new_tokens:
        sys.exit(f"{name} ended a reply early, so the two sides did unequal work. Try another --seed.")


def time_vlsft(flags, scratch, args):
    """The seconds of `eval` and of `infer`."""
    flags = [*flags, "--model", args.model, "--use_cpu", "true", "--coordinates", "as_written"]
    scored = timed([VLSFT, "eval", *flags, "--reply_coordinates", "pixels", "--output_dir", scratch / "eval"], {})
    lines = map(json.loads, (scratch / "eval/predictions.jsonl").read_bytes().splitlines())
    require_tokens("vlsft", sum(line["cut_off"] for line in lines) * args.max_new_tokens, args)
    return scored.seconds, timed([VLSFT, "infer", *flags, "--result_path", scratch / "vlsft.jsonl"], {}).seconds


def time_swift(flags, batch_size, scratch, args):
    words, environment = swift_command(args.bench, "infer", args.model)
    words += [*flags, "--max_batch_size", batch_size, "--result_path", scratch / f"swift-{batch_size}.jsonl"]
    words += ["--temperature", 0, "--repetition_penalty", 1, "--stream", "false", "--device_map", "cpu"]
    printed = scratch / "stdout"
    seconds = timed(["sh", "-c", '"$@" > "$0"', printed, *words], environment).seconds
    require_tokens("ms-swift", int(re.findall(r"'num_generated_tokens': (\d+)", printed.read_text())[-1]), args)
    return seconds


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("bench", type=lambda path: Path(path).resolve(), help="the folder that setup_peer.sh made")
parser.add_argument("--workloads", nargs="+", choices=GROUP_SIZES, default=list(GROUP_SIZES))
parser.add_argument("--samples", type=int, default=48, help="a multiple of 8")
parser.add_argument("--max_new_tokens", type=int, default=16)
parser.add_argument("--batch_sizes", type=int, nargs="+", default=[1, 4, 16], help="those tried for ms-swift")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--scale", type=float, default=1.0, help="of the pictures' areas and the prompt's length")
args = parser.parse_args()
args.model = args.bench / "models/seventh"

print("| workload | samples/s: vlsft eval | vlsft infer | swift infer (by batch size) | eval ratio | infer ratio |")
print("|---|---|---|---|---|---|")
ratios = []
with tempfile.TemporaryDirectory() as folder:
    files = write_workloads(folder, args.seed, args.samples, args.scale)
    for workload in args.workloads:
        (scratch := Path(folder, workload)).mkdir()
        flags = ["--val_dataset", files[workload], "--torch_dtype", "bfloat16", "--max_new_tokens", args.max_new_tokens]
        ours = time_vlsft(flags, scratch, args)
        theirs = {size: time_swift(flags, size, scratch, args) for size in args.batch_sizes}
        best = min(theirs.values())
        ratios.append([best / seconds for seconds in ours])
        tried = ", ".join(f"{size}: {args.samples / seconds:.2f}" for size, seconds in theirs.items())
        cells = [f"{args.samples / seconds:.2f}" for seconds in ours] + [f"{args.samples / best:.2f} ({tried})"]
        print(f"| `{workload}` |", " | ".join(cells + [f"{ratio:.2f}x" for ratio in ratios[-1]]), "|", flush=True)
print(
    "| geometric mean | | | |",
    " | ".join(f"{geometric_mean(column):.2f}x" for column in zip(*ratios, strict=True)),
    "|",
)
