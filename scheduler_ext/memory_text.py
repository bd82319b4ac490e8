"""Amounts of memory, as people say them."""


def spoken_memory(megabytes: float) -> str:
    if megabytes < 1024:
        return f"{megabytes:.0f} MB"
    return f"{megabytes / 1024:,.1f} GB".replace(".0", "")
