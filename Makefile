# Every target sets up what it needs in .venv. Only `conformance` and `benchmark` need more than Python and pip:
# they install CNTK 2.7 beside us (see yardsticks/cntk27).
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
PYTEST := -m pytest -q --numprocesses auto --maxprocesses 4

.PHONY: demo test slow lint docs lowest conformance benchmark gpu

demo: .venv/core
	$(BIN)/python examples/digits.py

# Many tests are of the CPU's own paths. `gpu` runs those that hold on a GPU too.
test: .venv/dev
	CUDA_VISIBLE_DEVICES=-1 $(BIN)/python $(PYTEST)

slow: .venv/dev
	CUDA_VISIBLE_DEVICES=-1 $(BIN)/python $(PYTEST) -m slow

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/docs
	$(BIN)/mkdocs build --strict

# The tests with every dependency at its lower bound, in an environment of its own.
lowest:
	$(PYTHON) -m venv .venv-lowest
	grep -v '^requires' pyproject.toml | grep -oE '[A-Za-z0-9-]+>=[0-9.]+' | sed 's/>=/==/' > .venv-lowest/bounds.txt
	.venv-lowest/bin/python -m pip install --quiet --constraint .venv-lowest/bounds.txt --editable '.[all,dev]'
	CUDA_VISIBLE_DEVICES=-1 .venv-lowest/bin/python $(PYTEST)

conformance: .venv/dev
	$(BIN)/python yardsticks/counts.py

benchmark: .venv/dev
	$(BIN)/python yardsticks/compare.py --by-hand
	$(BIN)/python yardsticks/growth.py

# This one sets nothing up, as a rented GPU may have no network: it takes $(PYTHON) with the PyTorch that it has.
# Packages that it lacks can be brought along in wheels/ (see docs/gpu.md).
PROGRAMS ?= $(wildcard ../shared/programs)
gpu:
	test ! -d wheels || $(PYTHON) -m pip install --quiet --no-index --no-deps --upgrade --target build/site wheels/*.whl
	PYTHONPATH=$(CURDIR)/src:$(CURDIR)/build/site$${PYTHONPATH:+:$$PYTHONPATH} \
		$(PYTHON) yardsticks/gpu.py $(addprefix --programs=,$(PROGRAMS)) $(GPU_FLAGS)

.venv/core: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) --editable .
	$(BIN)/python -m compileall -q src
	touch $@

.venv/dev: .venv/core
	$(PIP) --editable '.[all,dev]'
	touch $@

.venv/docs: .venv/dev
	$(PIP) --editable '.[docs]'
	touch $@
