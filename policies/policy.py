"""The site's policy: what its TOML file may say. Importing this loads no numerical library."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_serializer

from ingest import Wishes
from policies.toml_model import TomlModel

LARGEST_SITE_FACTOR = 2_147_483_645

AnyCase = BeforeValidator(lambda word: word.lower() if isinstance(word, str) else word)
Percentile = Annotated[int, Field(ge=1, le=99)]


class Rules(TomlModel):
    """The settings that may differ by partition. docs/tuning.md explains each."""

    rank_by: Annotated[Literal["curve", "quantile", "arfwt", "arfbe"], AnyCase] = "curve"
    rank_percentile: Percentile = 50
    max_boost: int = Field(default=10_000, ge=0, le=LARGEST_SITE_FACTOR)
    size_weight: float = Field(default=0.6, ge=0, le=4)
    ageing_h: float = Field(default=100, gt=0)
    soft_limit: Annotated[Literal["off", "quantile", "arfwt", "arfbe"], AnyCase] = "quantile"
    soft_percentile: Percentile = 45
    soft_margin: float = Field(default=1, ge=0.1, le=100)
    starving_h: float = Field(default=48, gt=0)
    keep_site_order: bool = True


class Exclusions(TomlModel):
    """Whose jobs get neither a boost nor a soft limit."""

    users: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()
    qos: tuple[str, ...] = ()


class Policy(Rules):
    """Rules for the whole site, and what each partition changes in them."""

    version: Literal[1] = 1
    refresh_s: int = Field(default=60, ge=1, le=86_400)
    exclude: Exclusions = Exclusions()
    partitions: dict[str, Rules] = Field(default_factory=dict)

    @field_serializer("partitions")
    def _changes_only(self, partitions: dict[str, Rules]) -> dict[str, Any]:
        return {name: rules.model_dump(exclude_unset=True) for name, rules in partitions.items()}

    def rules_for(self, partition: str) -> Rules:
        """A job that lists several partitions follows the first."""
        changes = self.partitions.get(partition.partition(",")[0])
        return self.model_copy(update=changes.model_dump(exclude_unset=True)) if changes else self

    def excludes(self, user: str = "", account: str = "", qos: str = "", comment: str = "") -> bool:
        # Slurm folds account and QOS names to lower case, but not user names.
        return (
            user in self.exclude.users
            or account.lower() in map(str.lower, self.exclude.accounts)
            or qos.lower() in map(str.lower, self.exclude.qos)
            or Wishes.from_comment(comment).off
        )
