"""Usage figures that accounting cannot have measured become missing.

This is done as jobs are handed out, and not before they are stored: a `sacct -T` window or a part
of a resized job has the CPU time of the whole run, which fits only once the run is put together.
"""

import pandas as pd

# A record gives this for a figure that it shows to be wrong, so that it replaces a stored one.
UNMEASURED = -1.0
_CPU_TOLERANCE = 1.05  # CPU time is counted by other clocks than elapsed time
_ROUNDING_S = 1  # Slurm records whole seconds
# No node comes near these, and a counter that has wrapped round lies far beyond them.
_MOST_CPUS_A_NODE = 2**16
_MOST_MB_A_NODE = 64 * 2**20
_MOST_WATTS_A_NODE = 100_000


def without_impossible_usage(jobs: pd.DataFrame) -> pd.DataFrame:
    """Memory may exceed the request, since not every site confines it."""
    longest_s = jobs.elapsed_s + _ROUNDING_S
    cpus = jobs.allocated_cpus.fillna(jobs.cpus)
    nodes = jobs.nodes.fillna(cpus).fillna(1)
    ceilings = {
        "cpu_s": cpus.fillna(nodes * _MOST_CPUS_A_NODE) * _CPU_TOLERANCE * longest_s,
        "peak_mem_mb": _MOST_MB_A_NODE,
        "peak_gpu_utilisation": 1,
        "energy_j": nodes * _MOST_WATTS_A_NODE * longest_s,
    }
    possible = {
        name: jobs[name].mask((jobs[name] == UNMEASURED) | (jobs[name] > ceiling))
        for name, ceiling in ceilings.items()
    }
    return jobs.assign(**possible)
