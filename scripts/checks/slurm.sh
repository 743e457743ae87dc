#!/usr/bin/env bash
# Run the Slurm recipe and a submitit sweep, with pre-emptions, on a real single-node Slurm in a
# network namespace that has only loopback. Run it as root, with nlvideo on PATH.
# It needs Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
set -euo pipefail
if [[ ${1:-} != inside ]]; then
    exec unshare --net "$0" inside
fi
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # without a second address, name look-ups fail

recipe=$(cd "$(dirname "$0")/.." && pwd)/cluster/train.sbatch
scratch=$(mktemp -d)
chmod 755 "$scratch"
cd "$scratch"
export SLURM_CONF=$scratch/slurm.conf OMP_NUM_THREADS=1
finish() {
    scancel --signal=KILL --full --me || true
    # shellcheck disable=SC2046
    kill $(jobs -p)
    echo "The logs and runs are in $scratch."
}
trap finish EXIT

mkdir state spool
mungekey --create --keyfile munge.key
echo CgroupPlugin=cgroup/v1 >cgroup.conf
cat >slurm.conf <<CONF
ClusterName=check
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$scratch/munge.socket
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/spool
SlurmctldPidFile=$scratch/controller.pid
SlurmdPidFile=$scratch/node.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=2
PartitionName=ordinary Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
CONF
munged --foreground --key-file munge.key --socket "$scratch/munge.socket" \
    --pid-file "$scratch/munge.pid" --seed-file "$scratch/munge.seed" &>munge.log &
sleep 1
slurmctld -D &>controller.log &
slurmd -D &>node.log &

# Wait for a condition. Slurm holds a requeued job for two minutes, so release those meanwhile.
await() {
    for _ in {1..300}; do
        "$@" &>/dev/null && return
        for job in $(squeue --noheader --states=PENDING --format=%i); do
            scontrol update "JobId=$job" StartTime=now &>/dev/null || true
        done
        sleep 1
    done
    echo "Timed out waiting for: $*" >&2
    return 1
}
reached() { await grep --quiet "\"step\": $2," "$1/metrics.jsonl"; }
warn_of_time_limit() { scancel --signal=USR2 "$(squeue --noheader --states=RUNNING --format=%i)"; }
pre_empt() { sbatch --quiet --partition=urgent --ntasks=2 --output=/dev/null --wrap "sleep 1"; }
require_resumed() {
    await test -f "$1/results.json"
    cmp <(weights "$1") <(weights unbroken)
    [[ $(grep --count "Resuming from step" "$2") == 2 ]]
}
weights() { python -c "import sys, nlvideo; print(*(p.tolist() for p in nlvideo.load_model(sys.argv[1]).parameters()))" "$1"; }

python -c "from nlvideo.data.synthetic import Path, write_demo_videos; write_demo_videos(Path('data'))"
keys=(experiment=demo data.root=data train.steps=240 test.clips=1)
nlvideo train "${keys[@]}" run.devices=2 run.dir=unbroken

# Each task is bound to its own cores, and must not divide those among the ranks again.
own_cores="import os; from nlvideo.devices.world import launched_world
assert len(os.sched_getaffinity(0)) == launched_world().cores == 1"
srun --ntasks=2 --cpus-per-task=1 python -c "$own_cores"

grep --invert-match '^#SBATCH --gpus' "$recipe" >without-gpus.sbatch
sbatch --nodes=1 --ntasks-per-node=2 --cpus-per-task=1 --output=batch.log \
    without-gpus.sbatch "${keys[@]}" run.dir=batch
reached batch 20 && warn_of_time_limit
reached batch 120 && pre_empt
require_resumed batch batch.log
echo "The recipe survived a time limit and a pre-emption, with the unbroken run's weights."

nlvideo train -m "${keys[@]}" seed=0,1 run.dir=sweep hydra/launcher=submitit_slurm \
    hydra.launcher.tasks_per_node=2 hydra.launcher.cpus_per_task=1 \
    hydra.launcher.max_num_timeout=3 hydra.launcher.array_parallelism=1 &>sweep.log &
sweep=$!
reached sweep/seed=0 20 && warn_of_time_limit
reached sweep/seed=0 120 && pre_empt
await test -f sweep/seed=1/results.json -a -f sweep/seed=0/results.json
wait $sweep
cat sweep/.submitit/*_0/*_0_log.err >job.log
require_resumed sweep/seed=0 job.log
echo "The sweep survived the same, and both of its jobs finished."
