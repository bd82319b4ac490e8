"""The saved models as an admin sees them: their scores, the way back, and which are kept."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from forecast import Models
from ingest import WalltimeError
from scheduler_ext.nightly.check import Check

KEPT_MODELS = 10
_DRAFT_LIFE_S = 3600  # a younger one may belong to a `walltime train` that still runs


@dataclass(frozen=True, slots=True)
class Version:
    version: int
    status: str  # current, kept, refused or damaged
    trained_at: float | None = None
    through: float | None = None
    jobs: int | None = None
    check: Check | None = None  # None: `walltime train` made it
    replaced: int | None = None  # the model that served until this one did

    def cells(self) -> list[str]:
        """Under HEADINGS."""
        check = self.check or Check(None)
        rival = check.rival if check.against else "requests"
        return [
            str(self.version),
            self.status,
            time.strftime("%F %R", time.localtime(self.trained_at)) if self.trained_at else "",
            f"{self.jobs:,}" if self.jobs else "",
            f"{check.jobs:,}" if self.check else "no",
            "" if check.loss is None else f"{check.loss:.3f}",
            "" if check.loss is None else f"{check.rival_loss:.3f} ({rival})",
            "" if check.risk is None else f"{check.risk:.1%}",
        ]


HEADINGS = ("Model", "Status", "Trained", "Jobs", "Checked", "Loss", "Rival's loss", "Risk")


def serving(models: Models) -> int | None:
    with suppress(WalltimeError):
        return models.current_version()
    return None


def list_versions(models: Models) -> list[Version]:
    """Newest first."""
    found, current = (
        {number: Version(number, "damaged") for number in models.numbers()},
        serving(models),
    )
    for info in models.versions():
        check = Check(**info.notes["check"]) if "check" in info.notes else None
        if _is_damaged(models, info.version):
            status = "damaged"
        elif info.version == current:
            status = "current"
        elif check and check.refusal:
            status = "refused"
        else:
            status = "kept"
        found[info.version] = Version(
            info.version,
            status,
            info.trained_at,
            info.through,
            info.jobs,
            check,
            info.notes.get("replaced"),
        )
    return list(found.values())[::-1]


def _is_damaged(models: Models, version: int) -> bool:
    try:
        models.check(version)
    except WalltimeError:
        return True
    return False


def listing(versions: list[Version]) -> Iterator[str]:
    if not versions:
        yield "No model yet. `walltime nightly` or `walltime train` makes one."
        return
    rows = [list(HEADINGS), *(one.cells() for one in versions)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths, strict=True)).rstrip()
    for one in versions:
        if one.check and one.check.refusal:
            yield f"Model {one.version} was refused: {one.check.refusal}."


def use(models: Models, version: int) -> None:
    models.load(version)  # all of it, so that damage shows here and not in the service
    models.promote(version)


def roll_back(models: Models) -> int:
    """Go back to the model that served before the current one, or the nearest that still loads."""
    for version in _ways_back(models):
        with suppress(WalltimeError):
            use(models, version)
            return version
    raise WalltimeError("there is no earlier model to go back to. `walltime train` makes a new one")


def prune(models: Models) -> None:
    """Keeps the newest KEPT_MODELS, the current one, and the one that a rollback would go to."""
    needed = {serving(models), next(_ways_back(models), None)}
    for version in models.numbers()[:-KEPT_MODELS]:
        if version not in needed:
            models.remove(version)
    models.remove_drafts(before=time.time() - _DRAFT_LIFE_S)


def _ways_back(models: Models) -> Iterator[int]:
    """A model that was itself rolled back lies between the current one and the one it replaced."""
    versions, current = list_versions(models), serving(models)
    newest = next((one.replaced for one in versions if one.version == current), None)
    for one in versions:
        if one.status == "kept" and one.version <= (newest or current or one.version):
            yield one.version
