"""A job script and its options, read as sbatch reads them. Imports nothing heavy.

`command_line` finds the script among the arguments, and `script` reads its text. `directives`,
`pbs` and `bsub` take the options from that text. `call` ranks all of these, and `resources` adds
them up to the request that accounting will record.
"""

from scheduler_ext.sbatch.call import SbatchCall, read_sbatch
from scheduler_ext.sbatch.command_line import separate_own_options
from scheduler_ext.sbatch.values import array_size

__all__ = ["SbatchCall", "array_size", "read_sbatch", "separate_own_options"]
