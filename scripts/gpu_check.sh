#!/usr/bin/env bash
# Checks the CUDA path against plain transformers, then times attention and a step at the 3B's real shape. It downloads
# nothing: run `scripts/install.sh dev` first. NPROC_PER_NODE uses several GPUs. Arguments go to benchmarks/gpu_step.py.
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH="$PWD/.venv/bin:$PATH" PYTHONPATH="$PWD" HF_HUB_OFFLINE=1

if ! python -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; then
  echo "gpu_check: PyTorch sees no CUDA GPU" >&2
  exit 2
fi
python -m vlsft doctor

chosen="cuda or (do_not_change_the_result and one) or z_loss"
if (( ${NPROC_PER_NODE:-1} > 1 )); then
  chosen+=" or do_not_change_the_result or sharded_weights"
fi
status=0
# The tests start their own ranks. A failure still leaves the timings worth having.
env -u NPROC_PER_NODE python -m pytest -q tests/model/test_{parity,kernels,lora}.py \
  tests/train/test_training.py -k "$chosen" || status=$?
python benchmarks/attention.py || status=$?
python benchmarks/gpu_step.py "$@"
exit $status
