#!/usr/bin/env bash
# usage: benchmarks/setup_peer.sh DIR QWEN
# Installs ms-swift in DIR/peer, as it needs an older transformers, and builds DIR/models/{tiny,seventh}.
# QWEN is a folder with Qwen2.5-VL's vocab.json, merges.txt and chat_template.json.
set -euo pipefail
dir=$1 qwen=$2

if [[ ! -x $dir/peer/bin/swift ]]; then
  python3 -m venv "$dir/peer"
  "$dir/peer/bin/pip" install -qq torch==2.14.1 torchvision==0.29.1
  "$dir/peer/bin/pip" install -qq ms-swift==4.6.0 qwen-vl-utils deepspeed
fi
for size in tiny seventh; do
  [[ -d $dir/models/$size ]] || "$dir/peer/bin/python" "$(dirname "$0")/scale_model.py" "$dir/models/$size" $size "$qwen"
done
