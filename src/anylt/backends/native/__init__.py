"""The array's own library: host BLAS on a CPU, and the last resort on anything else."""
