from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

pytest_plugins = ["tests.slurm.cluster", "tests.command", "tests.demo_run"]
