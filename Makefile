PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run demo test test-slow test-postgres test-real lint docs bench fuzz

run: $(VENV)/.run
	$(BIN)/tallygate serve $(ARGS)

demo: $(VENV)/.run
	$(BIN)/tallygate demo $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest -q -rfEs -n 4 --dist loadfile $(ARGS)

test-slow: $(VENV)/.dev
	$(BIN)/pytest -q -rfEs -n 4 -m slow $(ARGS)

test-postgres: $(VENV)/.dev
	TEST_ON_POSTGRES=1 $(BIN)/pytest -q -rfEs -n 4 --dist loadfile -m 'not real' $(ARGS)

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
