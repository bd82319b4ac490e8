"""Small pieces of English that several commands need."""

from collections.abc import Sequence


def counted(count: float, noun: str) -> str:
    """Return "1 job", or "2,000 jobs"."""
    return f"1 {noun}" if count == 1 else f"{count:,.10g} {noun}s"


def listed(phrases: Sequence[str]) -> str:
    """Return "a", "a and b", or "a, b and c"."""
    return " and ".join(filter(None, [", ".join(phrases[:-1]), *phrases[-1:]]))
