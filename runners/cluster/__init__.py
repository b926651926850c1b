"""What Kubernetes and Slurm have in common: a queue of jobs, each of which is lent nodes for a while."""
