#!/usr/bin/env bash
# The driver as a job of its own, so that nothing runs on the login node:
#     sbatch driver.sbatch feret --data /data/feret --out feret.zarr --cluster my-slurm.toml
# It submits the workers' jobs. If it runs out of time, submit it again: finished work is kept.
#SBATCH --job-name=dfm-driver
#SBATCH --cpus-per-task=2
#SBATCH --mem=4G
#SBATCH --time=12:00:00

# Workers would inherit this job's size, and it could conflict with their own.
unset SLURM_CPUS_PER_TASK SLURM_MEM_PER_NODE SLURM_MEM_PER_CPU
exec dfm run "$@" --max-time 11h50m
