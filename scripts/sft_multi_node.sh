#!/usr/bin/env bash
# One machine's part of a run on several. Run it on each, with the same flags and an --output_dir that all share:
#   NNODES=2 NODE_RANK=0 MASTER_ADDR=FIRST_MACHINE scripts/sft_multi_node.sh --dataset FILE --output_dir SHARED/run
# Running it again continues from the newest checkpoint.
set -euo pipefail

export NNODES=${NNODES:?set it to the number of machines}
export NODE_RANK=${NODE_RANK:?set it to 0 on the first machine, 1 on the second, and so on}
export MASTER_ADDR=${MASTER_ADDR:?set it to the address of the first machine}

exec "$(dirname "$0")/sft_7b_zero2.sh" --resume_from_checkpoint latest "$@"
