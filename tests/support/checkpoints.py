"""Short runs of `vlsft sft`, and what they leave behind."""

import json
import random
from pathlib import Path

import torch
from PIL import Image
from safetensors.torch import load_file

from tests.support.ranks import run_ranks
from vlsft.cli.main import main
from vlsft.model.weights import distinct_tensors

FULL = ["--tuner_type", "full", "--freeze_vit", "false", "--freeze_aligner", "false"]
LORA = ["--tuner_type", "lora", "--freeze_vit", "false", "--lora_dropout", "0.2"]


def write_rows(folder, count=10):
    """Chat rows with screenshots of several sizes. Every fourth has none."""
    folder.mkdir(parents=True, exist_ok=True)
    chance, rows = random.Random(0), []
    for index in range(count):
        user = {"role": "user", "content": f"Open app {index}."}
        row = {"messages": [user, {"role": "assistant", "content": "tap the icon " * chance.randint(1, 3)}]}
        if index % 4 != 3:
            size = (56 + 28 * (index % 3), 56)
            Image.frombytes("RGB", size, chance.randbytes(size[0] * size[1] * 3)).save(folder / f"{index}.png")
            row["images"] = [f"{index}.png"]
            user["content"] = "<image>" + user["content"]
        rows.append(row)
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "rows.jsonl"


def command(model, rows, output, *flags, ranks=1):
    """Four samples a step, so ten rows make an epoch of three steps, the last one short. Later flags win."""
    words = [
        *("sft", "--model", model, "--dataset", rows, "--output_dir", output, "--add_version", "false"),
        *("--gradient_accumulation_steps", 4 // ranks, "--max_steps", 5, "--save_steps", 2, "--warmup_steps", 1),
        *("--learning_rate", 1e-3, "--split_dataset_ratio", 0, "--report_to", "none", *flags),
    ]
    return list(map(str, words))


def run_all(commands):
    return [main(words) for words in commands]


def run_on(ranks, *commands):
    """In processes of their own, which ZeRO-3 needs: it replaces `F.linear` for good."""
    assert run_ranks(run_all, ranks, commands) == [[0] * len(commands)] * ranks


def steps_of(run):
    lines = map(json.loads, (Path(run) / "logging.jsonl").read_text().splitlines())
    keys = ("global_step/max_steps", "loss", "grad_norm", "learning_rate", "tokens")
    return [tuple(map(line.get, keys)) for line in lines if "loss" in line]


def weights_of(checkpoint):
    paths = sorted(Path(checkpoint).glob("*.safetensors"))
    assert paths
    return {name: value for path in paths for name, value in load_file(path).items()}


def whole_weights(engine):
    """As arrays, which a rank can return."""
    tensors = distinct_tensors(engine.model)
    values = (value.float().numpy().copy() for value in engine.whole_values(tensors.values()))
    return dict(zip(tensors, values, strict=True))


def assert_same_run(run, unbroken, step=5):
    assert steps_of(run) == steps_of(unbroken)
    ours, theirs = (weights_of(folder / f"checkpoint-{step}") for folder in (run, unbroken))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def checkpoint_names(run):
    return sorted(path.name for path in Path(run).iterdir() if "checkpoint" in path.name)
