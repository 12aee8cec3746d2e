PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# pip compiles no bytecode for an editable install, and some machines forbid Python to cache its own.
COMPILE := $(BIN)/python -m compileall -q specrunner

# For test-gpu. DEVICE=cpu rehearses it, and GPU_PYTHON=python3 takes a Python that has torch, pytest and our dependencies.
DEVICE ?= cuda
GPU_PYTHON ?= $(BIN)/python
ACCEPTANCE ?= $(firstword $(wildcard shared/acceptance ../shared/acceptance))

.PHONY: run quick test test-gpu lint

run: .venv/.runs
	$(COMPILE)
	$(BIN)/specrunner run specs --junit reports/junit.xml

quick: .venv/.tests
	$(COMPILE)
	$(BIN)/pytest -n auto --dist loadfile -m 'not slow'

test: lint tests/editor/node_modules
	$(COMPILE)
	$(BIN)/pytest -n auto --dist loadfile

test-gpu: $(if $(filter $(BIN)/python,$(GPU_PYTHON)),.venv/.tests)
	TEST_DEVICE='$(DEVICE)' ACCEPTANCE='$(ACCEPTANCE)' PYTHONPATH="$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH}" \
		$(GPU_PYTHON) -m pytest tests/gpu -ra --durations 5

lint: .venv/.tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.runs: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/.tests: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/.runs

# Without npm, the tests against the editors' language server skip.
tests/editor/node_modules: tests/editor/package.json
	if command -v npm >/dev/null; then cd tests/editor && npm install --silent && touch node_modules; fi
