# Every target sets up what it needs in .venv. Only `conformance` and `benchmark` need more than Python and pip:
# they install CNTK 2.7 beside us (see yardsticks/cntk27).
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test lint conformance benchmark

demo: .venv/core
	$(BIN)/python examples/digits.py

test: .venv/dev
	$(BIN)/python -m pytest -q

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

conformance: .venv/dev
	$(BIN)/python yardsticks/counts.py

benchmark: .venv/dev
	$(BIN)/python yardsticks/compare.py --by-hand
	$(BIN)/python yardsticks/growth.py

.venv/core: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/dev: .venv/core
	$(PIP) --editable '.[all,dev]'
	touch $@
