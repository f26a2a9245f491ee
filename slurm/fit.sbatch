#!/usr/bin/env bash
# A fit that outlives its wall time. It takes the arguments of `dtn fit`:
#   sbatch slurm/fit.sbatch flights.csv --modes tailnum,dest,month --rank 25 -o flights.h5
# Shortly before the end the processes save, and the job requeues itself. The margin must hold one sweep
# and two saves. It is DTN_MARGIN seconds: by default five minutes, or a fifth of a shorter job.
#SBATCH --job-name=dtn-fit
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=1
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
source "${DTN_SITE:-slurm/site.sh}"

# A requeued job keeps its number. A --checkpoint among the arguments replaces this one.
checkpoint=dtn-$SLURM_JOB_ID.checkpoint

# scancel and preemption send SIGTERM to this script too. The fit then saves, and must not requeue.
ended=false
trap 'ended=true' TERM

# The number of an array's last task would name the whole array.
job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}

# Not `#SBATCH --signal`, whose fixed margin would end a short job as it starts.
if end=$(date +%s --date="$(SLURM_TIME_FORMAT=standard squeue -h -j "$job" -o %e)" 2>/dev/null); then
    left=$((end - $(date +%s)))
    margin=${DTN_MARGIN:-$((left < 1500 ? left / 5 : 300))}
    if ((margin < left)); then
        (sleep $((left - margin)) && scancel --signal=USR1 "$job") &
        timer=$!
        # Without cgroups it would outlive the job, and could signal the next run of the same number.
        trap 'kill "$timer" 2>/dev/null || true' EXIT
    fi
fi

status=0
srun dtn fit --checkpoint "$checkpoint" "$@" || status=$?

if ((status == 0)); then
    rm -f "$checkpoint" "$checkpoint".*
elif ((status == 75)) && ! $ended; then
    scontrol requeue "$job"
fi
exit "$status"
