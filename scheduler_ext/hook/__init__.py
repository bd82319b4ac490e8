"""What happens while a job is submitted: the Lua module in slurmctld, and what answers it."""
