#!/usr/bin/env bash
# A run that outlives its time limit and pre-emption. Submit it from the repository's root:
#   sbatch scripts/sft.slurm --dataset FILE --output_dir SHARED/run
#SBATCH --job-name=vlsft
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@600
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

hosts=$(scontrol show hostnames "$SLURM_JOB_NODELIST")
export NNODES=$SLURM_JOB_NUM_NODES
export MASTER_ADDR=${hosts%%$'\n'*}
export MASTER_PORT=${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}

status=0
srun --kill-on-bad-exit=0 --wait=0 --cpus-per-task="$SLURM_CPUS_ON_NODE" \
    bash -c 'NODE_RANK=$SLURM_NODEID exec scripts/sft_multi_node.sh "$@"' vlsft "$@" || status=$?

# SIGUSR1 comes ten minutes before the time limit, and the run has saved. Slurm requeues a pre-empted job itself.
if ((status == 128 + $(kill -l USR1))); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
