"""Installing the live plugin, and checking an installation."""
