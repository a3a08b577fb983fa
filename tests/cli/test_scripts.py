"""The launch scripts and ms-swift's command lines, trained at toy size."""

import json
import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.support.swift_commands import COMMANDS
from vlsft.cli.main import main

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def one_rank(monkeypatch):
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "NPROC_PER_NODE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def toy(tiny_model, tmp_path):
    """The flags that make any command small: the model, the data and its frame."""
    rows = []
    for index in range(6):
        image = tmp_path / f"{index}.png"
        Image.new("RGB", (56, 112), (40 * index, 90, 200)).save(image)
        answer = f"Explain: {'so ' * index}\tAction: click(start_box='<|box_start|>({index}00,500)<|box_end|>')"
        messages = [{"role": "user", "content": f"<image>Open app {index}"}, {"role": "assistant", "content": answer}]
        rows.append({"messages": messages, "images": [str(image)]})
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    data = ["--dataset", str(tmp_path / "rows.json"), "--coordinates", "norm1000"]
    return ["--model", str(tiny_model), *data, "--report_to", "none"]


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a shell script of the given name first on PATH."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    def write(name, body):
        (folder / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (folder / name).chmod(0o755)

    return write


def log_of(folder):
    (path,) = folder.rglob("logging.jsonl")
    return [json.loads(line) for line in path.read_text().splitlines()]


def losses_of(folder):
    return [line["loss"] for line in log_of(folder) if "loss" in line]


@pytest.mark.parametrize("name", COMMANDS)
def test_an_ms_swift_command_line_trains(name, toy, tmp_path, monkeypatch):
    variables, argv = COMMANDS[name]
    monkeypatch.setenv("MAX_PIXELS", variables["MAX_PIXELS"])
    monkeypatch.chdir(tmp_path)
    assert main(["sft", *argv, *toy]) == 0
    summary = log_of(tmp_path / "out")[-1]
    # The streaming command asks for 1,000 steps, and its --max_epochs ends it first.
    assert summary["global_step"] == (5 if name == "streaming" else 1)
    assert Path(summary["last_model_checkpoint"]).parent == tmp_path / "out/nav/v0-20250101_000000"


@pytest.mark.parametrize("script", ["sft_7b_zero3.sh", "sft_3b_lora.sh"])
def test_a_launch_script_trains_and_its_args_json_reruns_it(script, toy, tmp_path, stand_in):
    stand_in("vlsft", r'printf "%s\0" "$@"')
    flags = [*toy, "--max_steps", "2", "--output_dir", tmp_path / "first"]
    argv = subprocess.check_output([ROOT / "scripts" / script, *flags], text=True).split("\0")[:-1]
    assert main(argv) == 0
    (args_json,) = tmp_path.glob("first/v0-*/args.json")
    assert main(["sft", str(args_json), "--output_dir", str(tmp_path / "again")]) == 0
    assert len(losses_of(tmp_path / "first")) == 2
    assert losses_of(tmp_path / "again") == losses_of(tmp_path / "first")


def submit(stand_in, tmp_path, flags):
    """Runs the Slurm script as sbatch would, with two "machines" on loopback."""
    stand_in(
        "scontrol", f'if [[ $1 == show ]]; then printf "127.0.0.1\\nother\\n"; else echo "$@" >{tmp_path}/asked; fi'
    )
    stand_in(
        "srun",
        'while [[ $1 == --* ]]; do shift; done; SLURM_NODEID=1 "$@" & SLURM_NODEID=0 "$@"; s=$?; wait $! && exit $s',
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    job = f"SLURM_JOB_NODELIST=n[1-2] SLURM_JOB_NUM_NODES=2 SLURM_JOB_ID=7 SLURM_CPUS_ON_NODE=1 MASTER_PORT={port}"
    command = ["env", *job.split(), "NPROC_PER_NODE=1", "scripts/sft.slurm", *map(str, flags)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)


def test_two_machines_train_to_the_losses_of_one(toy, tmp_path, stand_in):
    stand_in("vlsft", f'exec {shlex.quote(sys.executable)} -m vlsft "$@"')
    flags = [*toy, *shlex.split("--torch_dtype float32 --max_steps 3 --learning_rate 1e-3 --warmup_ratio 0")]
    done = submit(stand_in, tmp_path, [*flags, "--per_device_train_batch_size", "1", "--output_dir", tmp_path / "two"])
    assert done.returncode == 0, done.stderr
    assert not (tmp_path / "asked").exists()
    alone = ["--tuner_type", "full", "--gradient_accumulation_steps", "4", "--output_dir", str(tmp_path / "one")]
    assert main(["sft", *flags, *alone]) == 0
    assert len(losses_of(tmp_path / "one")) == 3
    assert losses_of(tmp_path / "two") == pytest.approx(losses_of(tmp_path / "one"), rel=1e-4)


@pytest.mark.parametrize(("status", "requeued"), [(138, True), (143, False), (2, False)])
def test_slurm_requeues_only_a_run_that_saved_at_its_time_limit(status, requeued, tmp_path, stand_in):
    stand_in("vlsft", f'echo "$NODE_RANK/$NNODES $MASTER_ADDR $*"; exit {status}')
    done = submit(stand_in, tmp_path, ["--dataset", "my rows.json"])
    assert done.returncode == status
    assert sorted(line.split(" sft ")[0] for line in done.stdout.splitlines()) == ["0/2 127.0.0.1", "1/2 127.0.0.1"]
    assert done.stdout.count("--resume_from_checkpoint latest --dataset my rows.json\n") == 2
    assert [path.read_text() for path in tmp_path.glob("asked")] == ["requeue 7\n"] * requeued
