"""The site's policy: what its TOML file may say. Importing this loads no numerical library."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_serializer

from policies.boost_scale import LARGEST_SITE_FACTOR, PriorityScale
from policies.toml_model import TomlModel

AnyCase = BeforeValidator(lambda word: word.lower() if isinstance(word, str) else word)
Percentile = Annotated[int, Field(ge=1, le=99)]
# A job may start this long after it was checked: polls are missed, and updates wait their turn.
RESERVATION_MARGIN_S = 3600


class Rules(TomlModel):
    """The settings that may differ by partition. docs/tuning.md explains each."""

    rank_by: Annotated[Literal["curve", "quantile", "arfwt", "arfbe"], AnyCase] = "curve"
    rank_percentile: Percentile = 50
    # None: derived from the site's priority weights, by `Policy.at_scale`.
    max_boost: int | None = Field(default=None, ge=0, le=LARGEST_SITE_FACTOR)
    size_weight: float = Field(default=0.6, ge=0, le=4)
    ageing_h: float = Field(default=100, gt=0)
    soft_limit: Annotated[Literal["off", "quantile", "arfwt", "arfbe"], AnyCase] = "quantile"
    soft_percentile: Percentile = 45
    soft_margin: float = Field(default=1, ge=0.1, le=100)
    starving_h: float = Field(default=48, gt=0)
    keep_site_order: bool = True


class Exclusions(TomlModel):
    """Whose jobs get no soft limit, and an average boost whatever their forecast."""

    users: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()
    qos: tuple[str, ...] = ()


class Policy(Rules):
    """Rules for the whole site, and what each partition changes in them."""

    version: Literal[1] = 1
    # The derived `max_boost`, as a multiple of the site's heaviest weight.
    boost_scale: float = Field(default=1, ge=0, le=100)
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

    def at_scale(self, scale: PriorityScale) -> Policy:
        """The policy for a site with these priorities. An explicit `max_boost` stays as it is."""
        if self.max_boost is not None:
            return self
        return self.model_copy(update={"max_boost": scale.default_boost(self.boost_scale)})

    def excludes(self, user: str = "", account: str = "", qos: str = "") -> bool:
        # Slurm folds account and QOS names to lower case, but not user names.
        return (
            user in self.exclude.users
            or account.lower() in map(str.lower, self.exclude.accounts)
            or qos.lower() in map(str.lower, self.exclude.qos)
        )
