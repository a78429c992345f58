PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := setup.py fastio/_core.pyx $(shell find csrc fastio/_binding -type f)

.PHONY: demo test lint clean

demo: $(VENV)/built
	$(BIN)/python examples/quickstart.py $(SOURCE)
	$(BIN)/fastio bench $(SOURCE)

test: $(VENV)/built $(VENV)/test-extra
	$(BIN)/pytest

lint: $(VENV)/built $(VENV)/test-extra
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

clean:
	rm -rf $(VENV) build fastio/*.so *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/built: pyproject.toml $(NATIVE) | $(BIN)/python
	$(BIN)/pip install --editable .
	touch $@

$(VENV)/test-extra: pyproject.toml | $(VENV)/built
	$(BIN)/pip install --editable '.[test]'
	touch $@
