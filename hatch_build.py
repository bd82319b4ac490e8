"""Ends each file of kernels in a wheel with a digest of all the code that kernels are made from.

numba keeps a compiled kernel for as long as its own file is unchanged, with a copy of every kernel
and constant that it uses. Without the digest, an upgrade could go on running old copies.
"""

import hashlib
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_PACKAGES = ("abrsf", "forecast", "ingest", "policies")


class StampKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._stamped = tempfile.TemporaryDirectory()
        if version == "editable":
            return
        root = Path(self.root)
        paths = sorted(path for package in _PACKAGES for path in (root / package).rglob("*.py"))
        sources = {str(path.relative_to(root)): path.read_bytes() for path in paths}
        digest = hashlib.sha256(b"".join(sources.values())).hexdigest()
        for number, (name, source) in enumerate(sources.items()):
            if b"cache=True" in source:
                copy = Path(self._stamped.name, str(number))
                copy.write_bytes(source + f"\n# Built from {digest}\n".encode())
                build_data["force_include"][str(copy)] = name

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._stamped.cleanup()
