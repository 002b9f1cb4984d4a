PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test test-real lint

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

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@
