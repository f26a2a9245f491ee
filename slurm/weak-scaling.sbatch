#!/usr/bin/env bash
# A weak-scaling study on 1, 2, 4, ... of the job's processes. It takes the arguments of `dtn scaling run`:
#   sbatch --nodes 16 slurm/weak-scaling.sbatch --nnz 1e7 --shape 100000,300000,5000
#SBATCH --job-name=dtn-weak
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=1
#SBATCH --time=01:00:00
#SBATCH --exclusive
set -euo pipefail
source "${DTN_SITE:-slurm/site.sh}"

runs=${DTN_RUNS:-weak-$SLURM_JOB_ID}
srun dtn scaling run --weak --threads "$SRUN_CPUS_PER_TASK" "$@" --output "$runs"
dtn scaling plot "$runs"
