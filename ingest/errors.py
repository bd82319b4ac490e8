"""The failure that a person can act on."""


class WalltimeError(Exception):
    """Bad input or a broken environment. The message names the cause and what to do next."""
