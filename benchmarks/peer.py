"""Running `vlsft` and `swift` as users do, and timing them from outside. `setup_peer.sh` makes the folder."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

VLSFT = Path(sys.executable).with_name("vlsft")


@dataclass
class Timed:
    seconds: float
    first_step_s: float | None  # until the log had its first line
    peak_gib: float  # of the largest process
    lines: list[dict]

    def last(self, key):
        return next(line[key] for line in reversed(self.lines) if key in line)


def swift_command(bench, action, model):
    """The words and the environment that run ms-swift on a CPU with a scaled model."""
    config = json.loads((model / "config.json").read_text())
    environment = {
        "USE_HF": "1",
        "HF_HUB_OFFLINE": "1",
        "IMAGE_TOKEN_ID": str(config["image_token_id"]),
        "PATH": f"{bench / 'peer/bin'}{os.pathsep}{os.environ['PATH']}",
    }
    words = [
        bench / "peer/bin/swift",
        action,
        "--model",
        model,
        "--model_type",
        "qwen2_5_vl",
        "--template",
        "qwen2_5_vl",
    ]
    words += ["--external_plugins", Path(__file__).with_name("peer_plugin.py"), "--attn_impl", "sdpa"]
    if action == "sft":
        words += ["--use_cpu", "true", "--check_model", "false", "--fp16", "false"]
    return words, environment


def timed(words, environment, log=None, statuses=(0,)):
    """Run a command with empty caches."""
    first_step_s, peak = None, 0
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile("w+") as output:
        variables = os.environ | {"VLSFT_CACHE": cache, "HF_DATASETS_CACHE": cache, "MODELSCOPE_CACHE": cache}
        started = time.perf_counter()
        process = psutil.Popen(list(map(str, words)), env=variables | environment, stdout=output, stderr=output)
        while process.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):
                peak = max(peak, *map(_peak_kib, [process, *process.children(recursive=True)]))
            if first_step_s is None and log and log.exists() and log.stat().st_size:
                first_step_s = time.perf_counter() - started
            with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                process.wait(0.25)
        seconds = time.perf_counter() - started
        if process.returncode not in statuses:
            output.seek(0)
            sys.exit(f"{words[0]} failed:\n{output.read()[-3000:]}")
    lines = [json.loads(line) for line in log.read_text().splitlines()] if log else []
    return Timed(seconds, first_step_s, peak / 2**20, lines)


def _peak_kib(process):
    return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])


def train(trainer, bench, model, flags, ranks=1):
    """One run of `vlsft sft` or `swift sft` with the same flags."""
    if trainer == "swift":
        words, environment = swift_command(bench, "sft", model)
        words += ["--ddp_backend", "gloo"] if ranks > 1 else []
    else:
        words, environment = [VLSFT, "sft", "--model", model, "--coordinates", "as_written", "--use_cpu", "true"], {}
    if ranks > 1 or "--deepspeed" in flags:
        environment |= {"NPROC_PER_NODE": str(ranks), "MASTER_ADDR": "127.0.0.1"}
    with tempfile.TemporaryDirectory() as output:
        words += ["--output_dir", output, "--add_version", "false", "--split_dataset_ratio", "0"]
        words += ["--save_strategy", "no", "--report_to", "none", "--logging_steps", "1", *flags]
        return timed(words, environment, Path(output) / "logging.jsonl")
