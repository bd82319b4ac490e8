"""The boundary to Slurm: its queue, its set-up, our updates, and the jobs that we submit."""
