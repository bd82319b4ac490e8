"""Slurm records and job logs in; one typed job table, its store and its features out.

The public names are listed in `__init__.pyi`.
"""

import lazy_loader

# Names load on first use, so that a command pays only for what it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
