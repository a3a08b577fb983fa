#!/usr/bin/env bash
# Tunes the 7B's decoder on AMEX, and scores it against the base model on held-out episodes and on ScreenSpot.
# Running it again continues where it stopped. See docs/recipes.md.
# Usage: [OUTPUT=FOLDER] scripts/recipe_amex.sh AMEX SCREENSPOT [any flag of `vlsft sft`, which overrides these]
set -euo pipefail
export PATH="$PATH:$(dirname "$0")/../.venv/bin"
export NPROC_PER_NODE=${NPROC_PER_NODE:-8}

refuse() {
    echo "error: $1" >&2
    exit 2
}

[[ $# -ge 2 && $1 != -* && $2 != -* ]] || refuse "usage: $0 AMEX SCREENSPOT [flags of vlsft sft]"
amex=$1 screenspot=$2
shift 2
[[ $NPROC_PER_NODE =~ ^[1-9][0-9]*$ ]] || refuse "NPROC_PER_NODE must be a number here, since it divides the batch."
for part in instruction_anno element_anno screenshot; do
    [[ -d $amex/$part ]] || refuse "$amex has no folder $part. Unpack AMEX's archives there first."
done
amex=$(realpath "$amex")

output=${OUTPUT:-output/amex}
data=$output/data
base=(--model "${MODEL:-Qwen/Qwen2.5-VL-7B-Instruct}" --max_pixels "${MAX_PIXELS:-2592000}")

# AMEX publishes no split, and --val_dataset turns --split_dataset_ratio off, so every 100th episode is set aside here.
split_episodes() {
    local draft episode side count=0
    mkdir -p "$output"
    draft=$(mktemp -d "$data.XXXXXX")
    chmod a+rx "$draft"
    mkdir "$draft/amex_train" "$draft/amex_val"
    ln -s "$amex/element_anno" "$amex/screenshot" "$draft"
    while IFS= read -r -d '' episode; do
        ((count++ % 100)) && side=amex_train || side=amex_val
        cp "$episode" "$draft/$side"
    done < <(find "$amex/instruction_anno/" -name '*.json' ! -name '.*' -print0 | LC_ALL=C sort -z)
    if ((count < 2)); then
        rm -r "$draft"
        refuse "$amex/instruction_anno holds $count episode file(s), too few to split."
    fi
    mv "$draft" "$data"
}
[[ -e $data ]] || split_episodes
[[ $data/screenshot -ef $amex/screenshot ]] || refuse "$data was not split from $amex. Set OUTPUT to a new folder."

"$(dirname "$0")/sft_7b_zero2.sh" "${base[@]}" \
    --dataset "$data/amex_train" \
    --val_dataset "$data/amex_val" "$screenspot" \
    --per_device_train_batch_size $((128 / NPROC_PER_NODE)) \
    --gradient_accumulation_steps 1 \
    --predict_with_generate true \
    --output_dir "$output/run" \
    --add_version false \
    --create_checkpoint_symlink true \
    --resume_from_checkpoint latest \
    "$@"

score() {
    vlsft eval "${base[@]}" --dataset "$2" --output_dir "$output/$1-before"
    vlsft eval --model "$output/run/last" --dataset "$2" --output_dir "$output/$1-after"
    vlsft eval compare "$output/$1-before" "$output/$1-after"
}
score amex "$data/amex_val"
score screenspot "$screenspot"
