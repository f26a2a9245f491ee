#!/usr/bin/env bash
# A similarity search. It takes the arguments of `dtn similar`:
#   sbatch slurm/similar.sbatch flights.h5 dest --all --top 10 -o neighbours.csv
#SBATCH --job-name=dtn-similar
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=1
#SBATCH --time=01:00:00
set -euo pipefail
source "${DTN_SITE:-slurm/site.sh}"

srun dtn similar "$@"
