# What differs between clusters. Every job script reads this file.

# Make `dtn` and the site's MPI library available:
# module load python openmpi
# source "$HOME/dtn-env/bin/activate"

# A job that was submitted from an srun shell inherits that shell's type, which says nothing about dtn.
if [[ -v SLURM_STEP_ID ]]; then unset SLURM_MPI_TYPE; fi

# How srun starts that library: pmix for Open MPI, pmi2 for MPICH and Intel MPI, cray_shasta on a Cray.
SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-$(dtn --srun-mpi)}
export SLURM_MPI_TYPE

# Since SLURM 22.05, srun does not take --cpus-per-task from sbatch by itself.
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1}
