"""`walltime workflow`: a user's past jobs, the resources of each step, and each engine's text."""
