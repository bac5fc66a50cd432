PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint compiled constraints

demo: .venv/.installed
	$(BIN)/dal demo

test: compiled
	$(BIN)/pytest -n 2 -m "not slow"

test-slow: compiled
	$(BIN)/pytest -m slow

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Tests start dal hundreds of times, and Python may be set to keep no bytecode.
compiled: .venv/.installed
	$(BIN)/python -m compileall -q doctoragents_local

# Pins what is installed now. torch's build tag is dropped, so that each machine takes its own build.
constraints: .venv/.installed
	$(BIN)/pip list --format=freeze --exclude-editable --exclude pip | sed 's/+.*//' > constraints.txt

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "dal needs Python 3.11 or newer. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[tune,ray,dev]'
	touch $@
