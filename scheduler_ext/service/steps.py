"""Lets the service go on after a step of a poll has failed."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from ingest import WalltimeError
from scheduler_ext.service.metrics import Metrics

Errors = type[Exception] | tuple[type[Exception], ...]
_EXPECTED = (WalltimeError, OSError)
_log = logging.getLogger("walltime")


class Steps:
    """Logs a step's problem when it begins and when it ends, not at every poll."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._problems: dict[str, str] = {}

    @contextmanager
    def step(self, name: str, survived: Errors = _EXPECTED) -> Iterator[None]:
        try:
            yield
        except survived as error:
            self._metrics.failures.labels(name).inc()
            if self._problems.get(name) != str(error):
                is_bug = not isinstance(error, _EXPECTED)
                _log.error("%s: %s", name, error, exc_info=is_bug)
            self._problems[name] = str(error)
        else:
            if self._problems.pop(name, None) is not None:
                _log.info("%s: works again", name)
