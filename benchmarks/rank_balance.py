"""How long each rank's share of one step takes on mixed picture sizes: python rank_balance.py DIR

The shares run in turn in one process, so that they do not compete. Each pack counts with the best of its times.
"""

import random
import sys
import tempfile
import time
from pathlib import Path

import torch
from workloads import write_workloads

from vlsft.batching.pack import build_pack
from vlsft.batching.plan import plan_rounds
from vlsft.encoding.prepare import prepare_training
from vlsft.model.devices import PACK_TOKENS, keep_freed_memory
from vlsft.model.load import load_base
from vlsft.model.packed import PackedModel, Pass
from vlsft.model.tuning import apply_tuning
from vlsft.options.parse import parse_options
from vlsft.options.sft import SftOptions

RANKS, SAMPLES, REPEATS = 4, 32, 5
SCALES = (0.3, 0.6, 1.0, 1.7)

cpu = torch.device("cpu")
keep_freed_memory(cpu)
with tempfile.TemporaryDirectory() as folder:
    sets = [write_workloads(f"{folder}/{scale}", 0, SAMPLES, scale) for scale in SCALES]
    lines = [line for files in sets for name in ("steps", "agent") for line in files[name].read_text().splitlines()]
    mixed = Path(folder) / "mixed.jsonl"
    mixed.write_text("\n".join(random.Random(0).sample(lines, SAMPLES)))
    flags = f"--model {sys.argv[1]}/models/seventh --dataset {mixed} --tuner_type full --coordinates as_written"
    options = parse_options(SftOptions, [*flags.split(), "--split_dataset_ratio", "0"])
    data = prepare_training(options)
    spec, rows = data.encoder.spec, [data.encoder.encode(sample) for sample in data.train]
    packed = PackedModel(apply_tuning(load_base(spec, torch.bfloat16, cpu), options), spec, cpu)
    rounds = plan_rounds(rows, RANKS, PACK_TOKENS["cpu"].most, packed.costs)
    packs = [build_pack(tree) for round in rounds for tree in round.trees]
    for pack in packs:
        pack.pixels = {picture: packed.sight.read_pixels(picture) for picture in pack.pictures}


def seconds(pack):
    started = time.perf_counter()
    packed(pack, Pass(True)).scores[:, 0].sum().backward()
    return time.perf_counter() - started


timings = [list(map(seconds, packs)) for _ in range(REPEATS)]
best = list(map(min, zip(*timings, strict=True)))
counted = [packed.work.of_pack(pack, pack.pictures) / 1e12 for pack in packs]
print(f"{SAMPLES} rows of {data.lengths.min()} to {data.lengths.max()} tokens")
for title, values in (("seconds", best), ("TFLOP", counted)):
    shares = [sum(values[rank::RANKS]) for rank in range(RANKS)]
    print(f"{title}: {', '.join(f'{share:.2f}' for share in shares)}; busiest / idlest {max(shares) / min(shares):.3f}")
