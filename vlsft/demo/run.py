"""The demo: draw, build, score, train, score again."""

import json
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from vlsft.console import say
from vlsft.demo import inbox_screens
from vlsft.demo.folder import claim_folder
from vlsft.errors import RunError
from vlsft.evaluate.folder import REPORT, SUMMARY
from vlsft.options.demo import DemoOptions
from vlsft.options.environment import VARIABLES

RunCommand = Callable[[list[str]], int]

PROMPT = 'system: ""\nuser: "{goal}{screenshot}"\nhistory: {actions: 0}\n'
SHAPE: dict[str, Any] = {
    "width": 128,
    "mlp": 192,
    "heads": 8,
    "kv_heads": 8,
    "tower_width": 48,
    "tower_layers": 1,
    # The tokenizer learns the text that every row repeats, which keeps rows short.
    "corpus": (
        "system\nYou are a helpful assistant.",
        "user\n" + inbox_screens.GOAL,
        "assistant\npyautogui.click(x=1, y=2)\nmobile.swipe(direction='left')",
    ),
}
# A 360x720 screen is seen at 112x224, so the labels are rescaled, as with real screenshots.
CONVENTION = {"dialect": "pyautogui", "max_pixels": 26000}
TRAINING = {
    "tuner_type": "full",
    "freeze_vit": "false",
    "freeze_aligner": "false",
    "per_device_train_batch_size": 16,
    "gradient_accumulation_steps": 1,
    "learning_rate": 0.001,
    "warmup_steps": 20,
    "logging_steps": 20,
    "split_dataset_ratio": 0,
    "save_only_model": "true",
    "add_version": "false",
}
LONGEST_REPLY = 24


def run_demo(options: DemoOptions, run_command: RunCommand) -> int:
    folder = claim_folder(options.output_dir)
    trained = folder / "run" / f"checkpoint-{options.max_steps}"
    with _own_settings(), redirect_stdout(sys.stderr):  # stdout is for the demo's own result
        for command in _prepare(folder, trained, options):
            say(f"\n$ vlsft {shlex.join(command)}")
            if status := run_command(command):
                return status
    say("")
    _print_result(folder, trained, options.blank)
    return 0


@contextmanager
def _own_settings() -> Iterator[None]:
    """MAX_PIXELS and its kin, exported for a real run, would override the demo's checkpoint."""
    hidden = {name: os.environ.pop(name) for name in VARIABLES.values() if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _prepare(folder: Path, trained: Path, options: DemoOptions) -> list[list[str]]:
    """Writes the data and the model, and returns the commands to run on them."""
    say(f"Drawing {'blank' if options.blank else 'phone'} screens and building a small Qwen2.5-VL in {folder}")
    try:
        train, held_out, prompt = _write_inputs(folder, options)
    except OSError as error:
        raise RunError(f"cannot write in {folder}: {error}") from None
    untrained = folder / "model"
    convention = {**CONVENTION, "prompt": prompt}
    scoring = {"dataset": held_out, "max_new_tokens": LONGEST_REPLY}
    length = {"max_steps": options.max_steps, "save_steps": options.max_steps, "seed": options.seed}
    return [
        _command("eval", model=untrained, **convention, **scoring, output_dir=folder / "before"),
        _command("sft", model=untrained, **convention, dataset=train, **TRAINING, **length, output_dir=folder / "run"),
        _command("eval", model=trained, **scoring, output_dir=folder / "after"),
    ]


def _write_inputs(folder: Path, options: DemoOptions) -> tuple[str, str, Path]:
    """Returns the two values of --dataset, and that of --prompt."""
    import torch

    from vlsft.demo.tiny_model import build_model

    data = folder / "data"
    template, prompt = data / "template.yaml", data / "prompt.yaml"
    train, held_out = data / "train.jsonl", data / "held_out.jsonl"
    inbox_screens.write_episodes(train, options.episodes, 2 * options.seed, options.blank)
    inbox_screens.write_episodes(held_out, options.held_out_episodes, 2 * options.seed + 1, options.blank)
    template.write_text(inbox_screens.TEMPLATE)
    prompt.write_text(PROMPT)
    # Saving a model imports DeepSpeed, which warns where it has to guess the device.
    os.environ.setdefault("DS_ACCELERATOR", "cuda" if torch.cuda.is_available() else "cpu")
    build_model(folder / "model", seed=options.seed, **SHAPE)
    return f"{template}::{train}", f"{template}::{held_out}", prompt


def _command(name: str, **flags: Any) -> list[str]:
    return [name, *(word for flag, value in flags.items() for word in (f"--{flag}", str(value)))]


def _print_result(folder: Path, checkpoint: Path, blank: bool) -> None:
    before, after = (json.loads((folder / name / SUMMARY).read_bytes()) for name in ("before", "after"))
    screens = "blank screens" if blank else "screens"
    print(f"On {after['samples']:,} held-out {screens} (strict protocol):")
    for name, key in (("token accuracy", "eval_token_acc"), ("step accuracy", "step_accuracy")):
        print(f"  {name}: {before[key]:.1%} before training, {after[key]:.1%} after")
    print(f"checkpoint: {checkpoint}\nreport: {folder / 'after' / REPORT}")
