# Each target creates its environment in .venv first. Choose another interpreter with PYTHON=...
PYTHON ?= python3
BIN := .venv/bin

# .venv is made anew if its Python does not run, is too old, or is not the one that was asked for.
IDENTIFY := -c 'import sys; assert sys.version_info >= (3, 11); print(sys.base_prefix, sys.version)'
FOUND := $(shell $(BIN)/python $(IDENTIFY) 2> /dev/null)
WANTED := $(if $(filter file,$(origin PYTHON)),$(FOUND),$(shell $(PYTHON) $(IDENTIFY) 2> /dev/null))
ifneq ($(or $(FOUND),none),$(WANTED))
NEW_VENV := new-venv
endif

.PHONY: demo play test lint types docs bench new-venv

demo: .venv/installed
	$(BIN)/python train.py experiment=quickstart
	$(BIN)/python generate.py experiment=quickstart generate.n_samples=20

play: .venv/installed-playground
	$(BIN)/python play.py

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

new-venv:
	@$(PYTHON) $(IDENTIFY) > /dev/null 2>&1 || { \
		echo "Unhiss needs Python 3.11 or later, and $(PYTHON) is not one. Add PYTHON=python3.12" \
			"or the like." >&2; exit 1; }
	@$(PYTHON) -c 'import platform as p; exit((p.system(), p.machine()) == ("Darwin", "x86_64"))' || { \
		echo "Unhiss cannot be installed on an Intel Mac: PyTorch's builds for those ended at 2.2." \
			"On Apple silicon, pass an arm64 Python as PYTHON=..." >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv

.venv/installed: pyproject.toml $(NEW_VENV)
	$(BIN)/python -m pip install --editable .
	touch $@

.venv/installed-playground: pyproject.toml $(NEW_VENV)
	$(BIN)/python -m pip install --editable ".[playground]"
	touch $@ .venv/installed

.venv/installed-dev: pyproject.toml $(NEW_VENV)
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@ .venv/installed .venv/installed-playground

# A peer depends on outdated stubs for numpy, which would mislead mypy.
.venv/installed-bench: .venv/installed-dev
	$(BIN)/python -m pip install --editable ".[bench]"
	$(BIN)/python -m pip uninstall --yes data-science-types
	touch $@
