"""The *wait* curve: how long until a job starts. It is learned from the queue, not simulated."""
