"""What touches people and Slurm: the command line, the service, the hook and reports."""
