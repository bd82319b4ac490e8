"""The site's configuration: `walltime.toml` in the state folder. Every key is optional."""

import difflib
import tomllib
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    model_validator,
)

from forecast.settings import Settings
from ingest import WalltimeError

_DEFAULTS = Settings()
_ANY_CASE = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)


class Stage(StrEnum):
    """How much we may do in a partition. Each stage includes those before it."""

    SHADOW = "shadow"  # decide and log
    ADVISE = "advise"  # print advice, and honour walltime=auto
    ORDER = "order"  # set SiteFactor
    SOFT = "soft"  # set TimeMin

    @property
    def rank(self) -> int:
        return list(Stage).index(self)


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}; the nearest is {_nearest_key(key)}")
        return values


class ModelConfig(_Table):
    risk: float = Field(_DEFAULTS.risk, gt=0, le=0.5)
    trees: int = Field(_DEFAULTS.trees, ge=1, le=2000)
    window_days: float = Field(_DEFAULTS.window_days, gt=0)
    window_jobs: int = Field(_DEFAULTS.window_jobs, ge=100)
    seed: int = Field(_DEFAULTS.seed, ge=0)
    threads: int = Field(_DEFAULTS.threads, ge=-1)
    max_age_days: float = Field(14, gt=0)


class AdviceConfig(_Table):
    quiet_users: frozenset[str] = frozenset()
    quiet_accounts: frozenset[str] = frozenset()
    min_saving_minutes: float = Field(30, ge=0)


class ServiceConfig(_Table):
    socket: Path = Path("hook.sock")
    metrics_file: Path = Path("walltime.prom")
    backend: Annotated[Literal["commands", "pyslurm"], _ANY_CASE] = "commands"
    poll_seconds: float = Field(30, ge=0.2)
    ingest_seconds: float = Field(60, ge=0.2)
    updates_per_second: float = Field(100, gt=0)
    user_time_min: Annotated[Literal["keep", "replace"], _ANY_CASE] = "keep"
    keep_decisions_days: float = Field(90, gt=0)


class Config(_Table):
    """Relative paths start at the state folder."""

    version: Literal[1] = 1
    store_url: SecretStr | None = None  # None: SQLite in the state folder
    cluster: str | None = None
    policy_file: Path | None = None  # None: the default policy
    stage: Annotated[Stage, _ANY_CASE] = Stage.SHADOW
    stages: dict[str, Annotated[Stage, _ANY_CASE]] = {}  # by partition
    model: ModelConfig = ModelConfig.model_construct()
    advice: AdviceConfig = AdviceConfig.model_construct()
    service: ServiceConfig = ServiceConfig.model_construct()

    @classmethod
    def read(cls, path: Path) -> Self:
        """The file's settings, or the defaults where there is no file."""
        try:
            return cls.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except FileNotFoundError:
            return cls()
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise WalltimeError(f"{path} is not TOML in UTF-8: {error}") from None
        except ValidationError as error:
            # Values are left out: one of them may hold a password.
            problems = [
                f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
                for problem in error.errors()
            ]
            message = "; ".join(problems).replace("Value error, ", "")
            raise WalltimeError(f"{path}: {message}") from None

    def stage_of(self, partitions: str) -> Stage:
        """The most cautious stage among a job's partitions, given as Slurm lists them."""
        stages = (self.stages.get(name, self.stage) for name in partitions.split(","))
        return min(stages, key=lambda stage: stage.rank)


def _nearest_key(key: str) -> str:
    """Searches every table, since a right key in the wrong table is as common as a typo."""
    places = dict.fromkeys(Config.model_fields, "at the top of the file")
    for table in ("model", "advice", "service"):
        keys = type(Config.model_fields[table].default).model_fields
        places |= dict.fromkeys(keys, f"under [{table}]")
    nearest = difflib.get_close_matches(key.lower(), places, n=1, cutoff=0)[0]
    return f"{nearest!r}, {places[nearest]}"
