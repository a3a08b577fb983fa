#!/usr/bin/env bash
# Installs into .venv, then checks style and types and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install.sh dev
export PATH="$PWD/.venv/bin:$PATH"

ruff check
ruff format --check
mypy
# The models are tiny, so test files side by side beat threads within one.
# They use CPU ranks; scripts/gpu_check.sh covers CUDA.
CUDA_VISIBLE_DEVICES="" OMP_NUM_THREADS=1 pytest --numprocesses auto --maxprocesses 4 --dist loadfile "$@"
