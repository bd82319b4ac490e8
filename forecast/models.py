"""The folder of numbered models. Each is one zip of plain arrays: nothing in it is code."""

import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, get_type_hints

from ingest import WalltimeError
from ingest.atomic import DRAFT_SUFFIX, synced_draft, write_atomically

if TYPE_CHECKING:
    from forecast.model import Model

FORMAT = 3
_PARTS = ("arrays", "usage", "waits", "evidence", "calibration", "ceilings", "never_recorded")
_FACTS = ("trained_at", "through", "jobs", "tuned_through", "notes")
_DAMAGE = (OSError, EOFError, KeyError, TypeError, ValueError, RuntimeError, zipfile.BadZipFile)


@dataclass(frozen=True, slots=True)
class ModelInfo:
    version: int
    trained_at: float
    through: float
    jobs: int
    notes: dict[str, Any]


class Models:
    def __init__(self, folder: Path) -> None:
        self.folder = Path(folder)
        self._pointer = self.folder / "current"

    def save(self, model: Model) -> int:
        """Store a model under the next number. It serves only once it is promoted."""
        import numpy as np

        from forecast.migration import COLUMN_NAMES
        from forecast.named_arrays import flatten

        about = {name: getattr(model, name) for name in _FACTS}
        about |= {"format": FORMAT, **COLUMN_NAMES}
        arrays = dict(item for part in _PARTS for item in flatten(part, getattr(model, part)))

        def write(file: BinaryIO) -> None:
            np.savez(file, allow_pickle=False, about=np.array(json.dumps(about).encode()), **arrays)

        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with synced_draft(self.folder / "model", write) as draft:
            return self._link_under_next_number(draft)

    def promote(self, version: int) -> None:
        self.check(version)
        write_atomically(self._pointer, f"{version}\n")

    def current_version(self) -> int | None:
        try:
            return int(self._pointer.read_bytes())
        except FileNotFoundError:
            return None
        except ValueError:
            raise WalltimeError(f"{self._pointer} is damaged: run `walltime train`") from None

    def load(self, version: int | None = None) -> Model:
        """The current model by default."""
        if (version := version or self.current_version()) is None:
            raise WalltimeError("no model yet: run `walltime ingest`, then `walltime train`")
        return self._read_whole(version)

    def check(self, version: int) -> None:
        """Raises WalltimeError if any part of the model's file is damaged."""
        self._read_whole(version)

    def check_sums(self, version: int) -> None:
        """As `check`, but only by the file's checksums, which takes no compiled code."""
        with self._opened(version) as stored:
            if member := stored.zip.testzip():
                raise ValueError(f"a bad checksum in {member}")

    def numbers(self) -> list[int]:
        """Of all models, damaged ones too, oldest first."""
        return sorted(int(path.stem) for path in self.folder.glob("*.npz") if path.stem.isdecimal())

    def versions(self) -> list[ModelInfo]:
        """Those whose description can be read, oldest first. `check` reads the rest."""
        found = []
        for version in self.numbers():
            try:
                about = self._about(version)
            except WalltimeError:
                continue
            facts = (about[name] for name in ("trained_at", "through", "jobs", "notes"))
            found.append(ModelInfo(version, *facts))
        return found

    def remove(self, version: int) -> None:
        if version == self.current_version():
            raise WalltimeError(f"model {version} is the current one")
        self._file(version).unlink(missing_ok=True)

    def remove_drafts(self, before: float) -> None:
        """What a killed run left half written."""
        for draft in self.folder.glob(f"*{DRAFT_SUFFIX}"):
            if draft.stat().st_mtime < before:
                draft.unlink(missing_ok=True)

    def _read_whole(self, version: int) -> Model:
        from forecast.migration import brought_up_to_date
        from forecast.model import Model
        from forecast.named_arrays import rebuild

        about = self._about(version)
        # numpy trusts an array's header before it has seen the checksum, or never sees that.
        self.check_sums(version)
        with self._opened(version) as stored:
            kinds = get_type_hints(Model)
            arrays = brought_up_to_date(dict(stored), about, version)
            parts = {part: rebuild(part, kinds[part], arrays) for part in _PARTS}
            return Model(**parts, **{name: about[name] for name in _FACTS})

    def _link_under_next_number(self, draft: Path) -> int:
        """A link, unlike a rename, never replaces a model that another process has just saved."""
        version = max(self.numbers(), default=0) + 1
        while True:
            try:
                os.link(draft, self._file(version))
                return version
            except FileExistsError:
                # NFS says this of our own link too, if it had to send the request twice.
                if draft.samefile(self._file(version)):
                    return version
                version += 1

    def _file(self, version: int) -> Path:
        return self.folder / f"{version:06d}.npz"

    def _about(self, version: int) -> dict[str, Any]:
        with self._opened(version) as stored:
            stored.zip.read("about.npy")  # for its checksum, before numpy parses it
            about = json.loads(stored["about"].item())
            if about["format"] > FORMAT:
                raise WalltimeError(f"model {version} was saved by a newer walltime: upgrade")
        return about

    @contextmanager
    def _opened(self, version: int) -> Iterator[Any]:
        import numpy as np

        if not (path := self._file(version)).exists():
            raise WalltimeError(f"there is no model {version}: see `walltime models`")
        with path.open("rb") as file:
            try:
                yield np.lib.npyio.NpzFile(file, allow_pickle=False)
            except _DAMAGE as error:
                raise WalltimeError(f"{path} is damaged ({error}): run `walltime train`") from None
