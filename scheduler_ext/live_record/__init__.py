"""The live record: what walltime did on this cluster, and what came of it.

`reading` counts it from the decision log, the spool, the store and the metrics files, and changes
none of them. `summary` and `sections` word it once, for `walltime status` and for the report.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
