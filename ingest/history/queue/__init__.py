"""What the queue looked like at a moment: the part of the history that waits are forecast from."""
