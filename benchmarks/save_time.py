"""How long a save holds training up, beside writing and syncing as many bytes.

python -m benchmarks.save_time [FOLDER]    # on the disk to be measured
"""

import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.support.checkpoints import FULL, command, write_rows
from vlsft.demo.tiny_model import build_model
from vlsft.encoding.prepare import prepare_training
from vlsft.model.ranks import join_ranks
from vlsft.options.parse import parse_options
from vlsft.options.sft import SftOptions
from vlsft.train.checkpoint import Checkpoints, Progress
from vlsft.train.engine import start_engine

SHAPE = {"width": 1024, "mlp": 3072, "layers": 12, "heads": 8, "init_std": 0.02, "dtype": "bfloat16"}  # 150M
REPEATS = 5


def plain_write(path: Path, size: int) -> float:
    block, started = memoryview(os.urandom(2**25)), time.perf_counter()
    with path.open("wb") as file:
        for offset in range(0, size, len(block)):
            file.write(block[: size - offset])
        file.flush()
        os.fsync(file.fileno())
    seconds = time.perf_counter() - started
    path.unlink()
    return seconds


def measure(words: list[str]) -> str:
    options, ranks = parse_options(SftOptions, words[1:]), join_ranks()
    data, run = prepare_training(options), Path(options.output_dir)
    run.mkdir()
    checkpoints = Checkpoints(run, options, data, ranks)
    engine = start_engine(data.encoder.spec, options, ranks, lambda model: model)
    for shard in engine.shards:  # zeros might be stored more cheaply than real moments
        for tensor in engine.optimizer.tensors_of(shard).values():
            tensor.copy_(shard.of(shard.partition))
    rounds = []
    for step in range(1, REPEATS + 1):
        started = time.perf_counter()
        path = checkpoints.save(engine, Progress(step=step))
        held = time.perf_counter() - started
        manifest = json.loads((path / "manifest.json").read_text())
        size, checks = sum(file["bytes"] for file in manifest["files"].values()), manifest["seconds"]["checks"]
        shutil.rmtree(path)
        rounds.append((plain_write(run / "plain", size), held - checks, checks))
    plain, save, checks = map(statistics.median, zip(*rounds, strict=True))
    return f"{size / 1e9:.2f} | {plain:.2f} | {save:.2f} | {save / plain:.2f}x | {checks:.2f}"


def main(parent: str | None = None) -> None:
    with tempfile.TemporaryDirectory(dir=parent) as scratch:
        folder = Path(scratch)
        model, rows = build_model(folder / "model", **SHAPE), write_rows(folder / "rows")
        print("| checkpoint | GB | write and sync, s | save with hashes, s | ratio | checks, s |\n" + "|---" * 6 + "|")
        only = ["--save_only_model", "true"]
        # At the default shard size a 7B has four weight files, and this model one.
        cases = {"whole": [], "weights only": only, "weights only, four files": [*only, "--max_shard_size", "80MB"]}
        for name, flags in cases.items():
            print(f"| {name} | {measure(command(model, rows, folder / name, *FULL, *flags))} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
