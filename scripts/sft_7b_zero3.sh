#!/usr/bin/env bash
# The run of sft_7b_zero2.sh under ZeRO-3, which also shards the weights: less memory a GPU, more communication.
# Usage: scripts/sft_7b_zero3.sh --dataset FILE [--coordinates FRAME] [any flag of `vlsft sft`]
set -euo pipefail

exec "$(dirname "$0")/sft_7b_zero2.sh" --deepspeed zero3 --output_dir output/7b-zero3 "$@"
