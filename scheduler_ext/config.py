"""The site's configuration: `walltime.toml` in the state folder. Every key is optional."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, model_validator

from forecast.settings import Settings
from policies.policy import AnyCase
from policies.toml_model import TomlModel

_DEFAULTS = Settings()
# Slurm can cut a job to a TimeMin of one minute, and we must be there before that has passed.
LONGEST_GUARDED_PERIOD_S = 30
# Only plain addresses are taken, so none can add a header, a recipient or an option of sendmail.
MAILBOX = r"[A-Za-z0-9_][A-Za-z0-9_+'-]*(?:\.[A-Za-z0-9_+'-]+)*"
_DOMAIN = r"[A-Za-z0-9][A-Za-z0-9-]*(?:\.[A-Za-z0-9-]+)*"


class Stage(StrEnum):
    """How much we may do in a partition. Each stage includes those before it."""

    SHADOW = "shadow"  # decide and log
    ADVISE = "advise"  # print advice, and honour walltime=auto
    ORDER = "order"  # set SiteFactor
    SOFT = "soft"  # set TimeMin

    def includes(self, other: Stage) -> bool:
        return _STAGES.index(self) >= _STAGES.index(other)


_STAGES = list(Stage)


class _Table(TomlModel):
    @model_validator(mode="before")
    @classmethod
    def _check_places(cls, table: Any) -> Any:
        """A line added at the end of a file lands in its last table: say where it belongs."""
        for key in table if isinstance(table, dict) else ():
            name = key.lower().replace("-", "_")
            if name in _PLACES and name not in cls.model_fields:
                raise ValueError(f"{key!r} belongs {_PLACES[name]}")
        return table


class ModelConfig(_Table):
    risk: float = Field(default=_DEFAULTS.risk, gt=0, le=0.5)
    trees: int = Field(default=_DEFAULTS.trees, ge=1, le=2000)
    window_days: float = Field(default=_DEFAULTS.window_days, gt=0)
    window_jobs: int = Field(default=_DEFAULTS.window_jobs, ge=100)
    seed: int = Field(default=_DEFAULTS.seed, ge=0)
    threads: int = Field(default=_DEFAULTS.threads, ge=-1)
    max_age_days: float = Field(default=14, gt=0)


class AdviceConfig(_Table):
    quiet_users: frozenset[str] = frozenset()
    quiet_accounts: frozenset[str] = frozenset()
    min_saving_minutes: float = Field(default=30, ge=0)


class ServiceConfig(_Table):
    socket: Path = Path("hook.sock")
    metrics_file: Path = Path("walltime.prom")
    backend: Annotated[Literal["commands", "pyslurm"], AnyCase] = "commands"
    poll_seconds: float = Field(default=30, ge=0.2, le=600)
    ingest_seconds: float = Field(default=60, ge=0.2)
    updates_per_second: float = Field(default=100, ge=1)
    user_time_min: Annotated[Literal["keep", "replace"], AnyCase] = "replace"
    keep_decisions_days: float = Field(default=90, gt=0)


def _as_domain(text: str) -> str:
    if not re.fullmatch(_DOMAIN, domain := text.removeprefix("@")):
        raise ValueError(f"must be a domain, such as example.edu, not {text!r:.60}")
    return domain


def _as_address(text: str) -> str:
    if not re.fullmatch(f"{MAILBOX}@{_DOMAIN}", text):
        raise ValueError(f"must be one plain address, such as hpc@example.edu, not {text!r:.60}")
    return text


Address = Annotated[str, AfterValidator(_as_address)]


class DigestConfig(_Table):
    """Keys that need each other are checked only for sending, so they cannot stop the service."""

    nightly: bool = False
    days: int = Field(default=7, ge=1, le=366)
    max_kinds: int = Field(default=3, ge=1, le=20)
    min_time_hours: float = Field(default=100, ge=0)
    min_core_hours: float = Field(default=100, ge=0)
    min_memory_hours: float = Field(default=400, ge=0)
    min_gpu_hours: float = Field(default=10, ge=0)
    min_lost_hours: float = Field(default=24, ge=0)
    exclude_users: frozenset[str] = frozenset()
    exclude_accounts: frozenset[str] = frozenset()
    exclude_partitions: frozenset[str] = frozenset()
    exclude_qos: frozenset[str] = frozenset()
    template_file: Path | None = None
    domain: Annotated[str, AfterValidator(_as_domain)] | None = None
    addresses: dict[str, Address] = Field(default_factory=dict)  # by user, where NAME@domain is not
    sender: Address | None = None
    reply_to: Address | None = None
    mail_program: Path | None = None
    smtp_host: str | None = None
    smtp_port: int | None = Field(default=None, ge=1, le=65_535)
    smtp_tls: Annotated[Literal["none", "starttls", "tls"], AnyCase] = "none"
    smtp_user: str | None = None
    smtp_password_file: Path | None = None


class Config(_Table):
    """Relative paths start at the state folder."""

    version: Literal[1] = 1
    store_url: SecretStr | None = None  # None: SQLite in the state folder
    cluster: str | None = None
    policy_file: Path | None = None  # None: the default policy
    stage: Annotated[Stage, AnyCase] = Stage.SHADOW
    stages: dict[str, Annotated[Stage, AnyCase]] = Field(default_factory=dict)  # by partition
    model: ModelConfig = ModelConfig.model_construct()
    advice: AdviceConfig = AdviceConfig.model_construct()
    service: ServiceConfig = ServiceConfig.model_construct()
    digest: DigestConfig = DigestConfig.model_construct()

    @model_validator(mode="before")
    @classmethod
    def _keep_passwords_out_of_errors(cls, table: Any) -> Any:
        """Errors quote a wrong value, so a URL must never get as far as being one."""
        for key, value in table.items() if isinstance(table, dict) else ():
            if key.lower().replace("-", "_") == "store_url":
                if not isinstance(value, str | SecretStr | None):
                    raise ValueError("store_url must be one string in quotes")
            elif "://" in repr(value):
                raise ValueError(f"{key}: the only URL is store_url, at the top of the file")
        return table

    @classmethod
    def read(cls, path: Path) -> Self:
        """The file's settings, or the defaults where there is no file."""
        return cls.load(path) if path.exists() else cls()

    def stage_of(self, partitions: str) -> Stage:
        """The most cautious stage among a job's partitions, given as Slurm lists them."""
        stages = (self.stages.get(name, self.stage) for name in partitions.split(","))
        return min(stages, key=_STAGES.index)

    def stages_in_words(self) -> str:
        exceptions = (f"{stage} in {name!r}" for name, stage in self.stages.items())
        return "; ".join([f"stage {self.stage}", *exceptions])

    @property
    def period_s(self) -> float:
        """From one poll to the next."""
        if self.uses(Stage.SOFT):
            return min(self.service.poll_seconds, LONGEST_GUARDED_PERIOD_S)
        return self.service.poll_seconds

    def uses(self, stage: Stage) -> bool:
        """Whether any partition has reached this stage."""
        return any(chosen.includes(stage) for chosen in (self.stage, *self.stages.values()))


_PLACES = {
    **dict.fromkeys(Config.model_fields, "at the top of the file, above every [table]"),
    **dict.fromkeys(ModelConfig.model_fields, "under [model]"),
    **dict.fromkeys(AdviceConfig.model_fields, "under [advice]"),
    **dict.fromkeys(ServiceConfig.model_fields, "under [service]"),
    **dict.fromkeys(DigestConfig.model_fields, "under [digest]"),
}
