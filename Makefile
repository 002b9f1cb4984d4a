PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Compiling only the modules that are imported, and keeping them, halves the first run.
INSTALL := $(BIN)/python -m pip install -q --no-compile
unexport PYTHONDONTWRITEBYTECODE
PYTEST := $(BIN)/pytest -q -rfEs
# Tests spend about half of their time waiting, so two cores keep four of them going.
WORKERS ?= 4

.PHONY: run demo test test-slow test-postgres test-real lint docs bench fuzz

run: $(VENV)/.run
	$(BIN)/tallygate serve $(ARGS)

demo: $(VENV)/.run
	$(BIN)/tallygate demo $(ARGS)

test: $(VENV)/.dev
	$(PYTEST) -n $(WORKERS) --dist loadfile $(ARGS)

test-slow: $(VENV)/.dev
	$(PYTEST) -n $(WORKERS) --dist worksteal -m slow $(ARGS)

test-postgres: $(VENV)/.dev
	TEST_ON_POSTGRES=1 $(PYTEST) -n $(WORKERS) --dist loadfile -m 'sql and not real' $(ARGS)

test-real: $(VENV)/.dev
	$(PYTEST) -m real $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev
	$(BIN)/python -m tests.support.references

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

fuzz: $(VENV)/.dev
	$(INSTALL) atheris
	$(BIN)/python -m tests.fuzz_readers -max_total_time=600 -timeout=5 $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml | $(BIN)/python
	$(INSTALL) -e .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(INSTALL) -e '.[dev]'
	touch $@
