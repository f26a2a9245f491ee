#!/usr/bin/env bash
# A strong-scaling study on 1, 2, 4, ... of the job's processes. It takes the arguments of `dtn scaling run`:
#   sbatch --nodes 16 slurm/strong-scaling.sbatch tensor.h5 --method leverage
#SBATCH --job-name=dtn-strong
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=1
#SBATCH --time=01:00:00
#SBATCH --exclusive
set -euo pipefail
source "${DTN_SITE:-slurm/site.sh}"

runs=${DTN_RUNS:-strong-$SLURM_JOB_ID}
srun dtn scaling run --threads "$SRUN_CPUS_PER_TASK" "$@" --output "$runs"
dtn scaling plot "$runs"
