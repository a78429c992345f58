PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := setup.py fastio/_core.pyx $(shell find csrc fastio/_binding -type f)

.PHONY: demo test test-package test-peers lint sanitize sanitize-threads clean

demo: $(VENV)/built
	$(BIN)/python examples/quickstart.py $(SOURCE)
	$(BIN)/fastio bench $(SOURCE)

test: $(VENV)/built-for-tests
	$(BIN)/pytest

# The wheel, in a new environment. PINS is "lowest" or requirements, as in torch==2.13.0.
test-package:
	tests/package/run $(PYTHON) $(PINS)

# Real trainers and downloaded models. NeMo pins Lightning, so it has an environment of its own,
# as have the oldest supported releases. Coqui's own loader needs FFmpeg's shared libraries.
test-peers: $(VENV)/built-for-tests $(VENV)/nemo/built $(VENV)/oldest/built
	$(BIN)/pytest tests/peers --ignore tests/peers/nemo
	$(VENV)/nemo/bin/pytest tests/peers/nemo
	$(VENV)/oldest/bin/pytest tests/distributed/test_jobs.py \
		tests/integrations/test_lightning.py tests/integrations/test_patches.py \
		tests/integrations/test_transformers.py

$(VENV)/oldest/built: $(VENV)/built-for-tests
	$(PYTHON) -m venv $(VENV)/oldest
	$(VENV)/oldest/bin/pip install --editable . pytest \
		accelerate==1.3.0 lightning==2.4.0 transformers==4.52.1
	touch $@

$(VENV)/nemo/built: $(VENV)/built-for-tests
	$(PYTHON) -m venv $(VENV)/nemo
	$(VENV)/nemo/bin/pip install --editable . pytest 'nemo-toolkit[asr]==3.0.0'
	touch $@

lint: $(VENV)/built-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

sanitize: $(VENV)/built-for-tests
	$(MAKE) -j2 -f tests/native/Makefile SANITIZE=address,undefined PYTHON=$(BIN)/python run formats

sanitize-threads:
	$(MAKE) -j2 -f tests/native/Makefile SANITIZE=thread

clean:
	rm -rf $(VENV) build dist fastio/*.so *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/built: pyproject.toml $(NATIVE) | $(BIN)/python
	$(BIN)/pip install --no-compile --editable .
	touch $@

$(VENV)/built-for-tests: pyproject.toml $(NATIVE) | $(BIN)/python
	$(BIN)/pip install --no-compile --editable '.[test]'
	touch $@ $(VENV)/built
