"""Starting agents: as a child of ours, over ssh or through Slurm."""
