PYTHON ?= python$(file < .python-version)
BIN := .venv/bin
SOURCES := $(shell find abrsf forecast ingest policies -name '*.py')

.PHONY: demo test lint

demo: .venv/kernels
	$(BIN)/walltime demo

test: .venv/kernels
	$(BIN)/pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# For the real-Slurm tests. It has its own environment, as it needs an older SQLAlchemy than ours.
.venv/snakemake/installed: | .venv/installed
	$(PYTHON) -m venv .venv/snakemake
	.venv/snakemake/bin/pip install --quiet snakemake snakemake-executor-plugin-slurm
	touch $@

# numba notices an edit to a kernel's own file, but not to a kernel that it calls.
.venv/kernels: .venv/installed $(SOURCES)
	find abrsf forecast ingest policies -name '*.nb[ic]' -delete
	touch $@
