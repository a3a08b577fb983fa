#!/usr/bin/env bash
# Teaches SmolVLM-256M, on a CPU, to tap the button that an instruction names. See docs/recipes.md.
# Usage: [OUTPUT=FOLDER] scripts/recipe_smolvlm.sh [any flag of `vlsft sft`, which overrides these]
set -euo pipefail
export PATH="$PATH:$(dirname "$0")/../.venv/bin"
python=$(dirname "$(realpath "$(command -v vlsft)")")/python

output=${OUTPUT:-output/smolvlm}
dtype=${DTYPE:-bfloat16}
# One tile a screen, and a short prompt and reply, keep a row near 100 tokens.
base=(
    --model "${MODEL:-HuggingFaceTB/SmolVLM-256M-Instruct}"
    --max_pixels 262144
    --prompt grounding
    --system "You operate a phone."
    --dialect pyautogui
)
draw() { "$python" -m vlsft.demo.label_screens --held_out_screens "${HELD_OUT_SCREENS:-40}" "$@"; }
score() { vlsft eval --torch_dtype "$dtype" --max_new_tokens 24 "$@"; }

draw --output_dir "$output/screens" --screens "${SCREENS:-240}"
draw --output_dir "$output/blank-screens" --screens 1 --blank true

vlsft sft "${base[@]}" \
    --dataset "$output/screens/train.jsonl" \
    --split_dataset_ratio 0 \
    --torch_dtype "$dtype" \
    --tuner_type lora \
    --lora_rank 16 \
    --lora_dropout 0 \
    --learning_rate 1e-3 \
    --warmup_ratio 0.03 \
    --num_train_epochs 3 \
    --per_device_train_batch_size 12 \
    --gradient_accumulation_steps 1 \
    --group_size 6 \
    --logging_steps 10 \
    --output_dir "$output/run" \
    --add_version false \
    --create_checkpoint_symlink true \
    "$@"

score "${base[@]}" --dataset "$output/screens/held_out.jsonl" --output_dir "$output/before"
score --adapters "$output/run/last" --dataset "$output/screens/held_out.jsonl" --output_dir "$output/after"
# The control: the same instructions and answers, with nothing to read.
score --adapters "$output/run/last" --dataset "$output/blank-screens/held_out.jsonl" --output_dir "$output/blank"

vlsft eval compare "$output/before" "$output/after"
vlsft eval compare "$output/blank" "$output/after"
