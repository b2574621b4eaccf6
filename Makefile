# Each target creates its environment in .venv first. Choose another interpreter with PYTHON=...
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint types docs bench

demo: .venv/installed
	$(BIN)/python train.py experiment=quickstart
	$(BIN)/python generate.py experiment=quickstart generate.n_samples=20

test: lint types
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

types: .venv/installed-dev
	$(BIN)/mypy

bench: .venv/installed-bench
	$(BIN)/python benchmarks/speed.py
	$(if $(FSDD),$(BIN)/python benchmarks/digits.py "$(FSDD)",@echo "Add FSDD=FOLDER for the digits.")

docs: .venv/installed
	$(BIN)/python -m unhiss.configs.reference > docs/config.md

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@ .venv/installed

# A peer depends on outdated stubs for numpy, which would mislead mypy.
.venv/installed-bench: .venv/installed-dev
	$(BIN)/python -m pip install --editable ".[bench]"
	$(BIN)/python -m pip uninstall --yes data-science-types
	touch $@
