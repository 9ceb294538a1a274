"""Starting agents: as a child of ours, over ssh, through Slurm or in Kubernetes pods."""
