"""`--on slurm`: each check is a batch job, submitted from a login node."""
