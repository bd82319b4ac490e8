"""Settings that people keep in TOML files, read with errors that name the key and the fix."""

import difflib
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any, ClassVar, Self

import tomli_w
from pydantic import (
    BaseModel,
    ConfigDict,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)

from ingest import WalltimeError

MAX_FILE_BYTES = 4 << 20
LARGEST_INTEGER = 2**63 - 1  # as in TOML itself, SQL and our kernels
# Between these, a change of units or a division leaves a number finite.
SMALLEST_FLOAT = 1e-100
LARGEST_FLOAT = 1e100
# For the faults that pydantic describes in Python's words.
_TOML_WORDS = {
    "missing": "must be set",
    "tuple_type": 'must be a list, such as ["name"], or tables under [[double brackets]]',
    "model_type": "must be a table of keys, under a [heading] of its own",
    "timezone_aware": "needs a time zone, as in 2026-03-02T08:00:00Z",
}


def unknown_name(kind: str, name: str, valid: Collection[str]) -> str:
    nearest = difflib.get_close_matches(name.lower(), valid, n=1, cutoff=0)
    return f"unknown {kind} {name!r}" + "".join(f"; did you mean {one!r}?" for one in nearest)


class TomlModel(BaseModel):
    """A table of a TOML file. Keys may differ in letter case, and use - for _."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    max_file_bytes: ClassVar[int] = MAX_FILE_BYTES

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        checked = {}
        for key, value in table.items():
            name = key.lower().replace("-", "_")
            if name not in cls.model_fields:
                raise ValueError(unknown_name("key", key, cls.model_fields))
            if name in checked:
                raise ValueError(f"{name!r} is set twice")
            checked[name] = value
        return checked

    @field_validator("*")
    @classmethod
    def _check_values(cls, value: Any) -> Any:
        _check_value(value)
        return value

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with path.open(encoding="utf-8-sig") as file:
                text = file.read(cls.max_file_bytes + 1)
            if len(text) > cls.max_file_bytes:
                most_mb = cls.max_file_bytes >> 20
                raise WalltimeError(f"{path}: settings may take {most_mb} MB at most")
            return cls.model_validate(tomllib.loads(text))
        except OSError as error:
            raise WalltimeError(f"cannot read {path}: {error.strerror}") from error
        except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
            raise WalltimeError(f"{path} is not TOML in UTF-8: {error}") from error
        except ValidationError as error:
            raise WalltimeError(f"{path}: {_in_words(error)}") from error
        except ValueError as error:  # Python reads no integer of thousands of digits
            raise WalltimeError(f"{path} has a number with too many digits") from error

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(mode="json", exclude_none=True))


def _check_value(value: Any) -> None:
    """Refuse what no key can use. Text is not quoted in the error, since it may be a password."""
    if isinstance(value, SecretStr):
        _check_value(value.get_secret_value())
    elif isinstance(value, dict):
        _check_value(tuple(value.items()))
    elif isinstance(value, tuple | list | frozenset):
        for item in value:
            _check_value(item)
    elif isinstance(value, str | Path) and "\0" in str(value):
        raise ValueError("must not hold a NUL character (\\u0000)")
    elif isinstance(value, int) and abs(value) > LARGEST_INTEGER:
        raise ValueError(f"must be at most {LARGEST_INTEGER:,}")
    elif isinstance(value, float) and abs(value) > LARGEST_FLOAT:
        raise ValueError(f"must be at most {LARGEST_FLOAT:g}, not {value:g}")
    elif isinstance(value, float) and 0 < abs(value) < SMALLEST_FLOAT:
        raise ValueError(f"must be at least {SMALLEST_FLOAT:g}, not {value:g}")


def _in_words(error: ValidationError) -> str:
    faults = []
    for fault in error.errors():
        place = ".".join(map(str, fault["loc"])).replace("\0", "\\u0000")
        if fault["type"] == "value_error":
            problem = str(fault["ctx"]["error"])
        elif fault["type"] in _TOML_WORDS:
            problem = _TOML_WORDS[fault["type"]]
        else:
            problem = f"{fault['msg']}, not {fault['input']!r:.60}"
        faults.append(f"{place}: {problem}" if place else problem)
    return "; ".join(faults)
