#!/usr/bin/env bash
# Full tuning of the 7B's decoder under ZeRO-3, on every visible GPU. 8 GPUs make 128 samples a step.
# Usage: scripts/sft_7b_zero3.sh --dataset FILE [--coordinates FRAME] [any flag of `vlsft sft`, which overrides these]
set -euo pipefail
export PATH="$PATH:$(dirname "$0")/../.venv/bin"
export NPROC_PER_NODE=${NPROC_PER_NODE:-gpu}
export PYTORCH_CUDA_ALLOC_CONF=${PYTORCH_CUDA_ALLOC_CONF:-expandable_segments:True}

exec vlsft sft \
    --model Qwen/Qwen2.5-VL-7B-Instruct \
    --tuner_type full \
    --deepspeed zero3 \
    --learning_rate 1e-5 \
    --torch_dtype bfloat16 \
    --max_pixels 1003520 \
    --warmup_ratio 0.05 \
    --num_train_epochs 1 \
    --per_device_train_batch_size 8 \
    --gradient_accumulation_steps 2 \
    --save_steps 100 \
    --save_total_limit 2 \
    --output_dir output/7b-zero3 \
    "$@"
