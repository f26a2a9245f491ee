#!/usr/bin/env bash
# A fit that outlives its wall time. It takes the arguments of `dtn fit`:
#   sbatch slurm/fit.sbatch flights.csv --modes tailnum,dest,month --rank 25 -o flights.h5
# Five minutes before the end, SLURM signals the processes, they save, and the job requeues itself.
# That margin must hold one sweep and two saves.
#SBATCH --job-name=dtn-fit
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=1
#SBATCH --time=01:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
source "${DTN_SITE:-slurm/site.sh}"

# A requeued job keeps its number. A --checkpoint among the arguments replaces this one.
checkpoint=dtn-$SLURM_JOB_ID.checkpoint

# scancel and preemption send SIGTERM to this script too. The fit then saves, and must not requeue.
ended=false
trap 'ended=true' TERM

status=0
srun dtn fit --checkpoint "$checkpoint" "$@" || status=$?

if ((status == 0)); then
    rm -f "$checkpoint" "$checkpoint".*
elif ((status == 75)) && ! $ended; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
