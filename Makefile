PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test test-real lint bench fuzz

run: $(VENV)/.run
	$(BIN)/tallygate serve $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest -q -n 4 --dist loadfile $(ARGS)

test-real: $(VENV)/.dev
	$(BIN)/pytest -q -rs -m real $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

fuzz: $(VENV)/.dev
	$(BIN)/python -m pip install -q atheris
	$(BIN)/python -m tests.fuzz_readers -max_total_time=600 -timeout=5 $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@
