"""`walltime serve`: follows accounting and the queue, and keeps our values on waiting jobs."""
