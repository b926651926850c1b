"""Real Kubernetes and real Slurm, inside the lab."""
