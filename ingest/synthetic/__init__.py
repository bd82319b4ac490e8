"""A made-up cluster's history, for the demo, tests and benchmarks. Nothing here is real data."""
