PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Compiling only the modules that are imported, and keeping them, halves the first run.
INSTALL := $(BIN)/python -m pip install -q --no-compile
unexport PYTHONDONTWRITEBYTECODE
# The relay itself never waits for the database, so most of its tests are run on one alone.
WITH_A_LEDGER := tests/accounting tests/evaluators tests/tallygate \
	tests/proxy/access tests/proxy/limits tests/proxy/dialects/test_recorded_traffic.py

.PHONY: run demo test test-slow test-postgres test-real lint docs bench fuzz

run: $(VENV)/.run
	$(BIN)/tallygate serve $(ARGS)

demo: $(VENV)/.run
	$(BIN)/tallygate demo $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest -q -rfEs -n 3 --dist loadfile $(ARGS)

test-slow: $(VENV)/.dev
	$(BIN)/pytest -q -rfEs -n 5 -m slow $(ARGS)

test-postgres: $(VENV)/.dev
	TEST_ON_POSTGRES=1 $(BIN)/pytest -q -rfEs -n 4 --dist loadfile -m 'not real' $(WITH_A_LEDGER) $(ARGS)

test-real: $(VENV)/.dev
	$(BIN)/pytest -q -rfEs -m real $(ARGS)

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
