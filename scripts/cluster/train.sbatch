#!/usr/bin/env bash
# One training run on several nodes, with one task for each GPU. Options given to sbatch replace
# these, as in: sbatch --nodes=4 scripts/cluster/train.sbatch data.root=... run.dir=...
#SBATCH --job-name=nlvideo
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --ntasks-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=USR2@180
set -u

# Pre-emption signals this shell too, which must outlast the save.
trap : TERM

# The same job number comes back after a requeue, so the run resumes. A run.dir you give wins.
srun --kill-on-bad-exit=0 --wait=60 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    nlvideo train "run.dir=runs/slurm-$SLURM_JOB_ID" "$@"
status=$?

# 140 is a stop by USR2: the time limit is near, and the run is saved.
if [[ $status == 140 ]]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
