#!/usr/bin/env bash
# LoRA on the 3B's decoder, on every visible GPU. Each GPU adds 8 samples to a step.
# Usage: scripts/sft_3b_lora.sh --dataset FILE [--coordinates FRAME] [any flag of `vlsft sft`, which overrides these]
set -euo pipefail
export PATH="$PATH:$(dirname "$0")/../.venv/bin"
export NPROC_PER_NODE=${NPROC_PER_NODE:-gpu}
export PYTORCH_CUDA_ALLOC_CONF=${PYTORCH_CUDA_ALLOC_CONF:-expandable_segments:True}

exec vlsft sft \
    --model Qwen/Qwen2.5-VL-3B-Instruct \
    --tuner_type lora \
    --lora_rank 16 \
    --lora_alpha 32 \
    --deepspeed zero2 \
    --learning_rate 1e-4 \
    --torch_dtype bfloat16 \
    --max_pixels 1003520 \
    --warmup_ratio 0.05 \
    --num_train_epochs 1 \
    --per_device_train_batch_size 4 \
    --gradient_accumulation_steps 2 \
    --save_steps 100 \
    --save_total_limit 2 \
    --output_dir output/3b-lora \
    "$@"
