"""Makes text from a job safe to show on a terminal."""


def printable(text: str) -> str:
    """Replace line breaks, escape characters and marks that reverse the text, each with `?`."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)
