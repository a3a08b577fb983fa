import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
NO_GPU = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


def test_without_a_gpu_the_check_says_so():
    done = subprocess.run([ROOT / "scripts/gpu_check.sh"], env=NO_GPU, capture_output=True, text=True)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (2, "gpu_check: PyTorch sees no CUDA GPU")


def test_its_timing_runs_on_two_cpu_ranks_at_toy_size():
    flags = "--size tiny --scale 0.1 --samples 1 --workloads agent"
    words = [sys.executable, ROOT / "benchmarks/gpu_step.py", *flags.split()]
    done = subprocess.run(words, env=NO_GPU | {"NPROC_PER_NODE": "2"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    figures = json.loads(done.stdout.partition("tiny on 2 x CPU")[2])["agent"]
    assert figures.pop("MFU") is None
    assert figures["communicating, s"] > 0
    assert figures["against plain, one row at a time"] > 0
