PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := setup.py fastio/_core.pyx $(shell find csrc fastio/_binding -type f)
TOOLS := $(CURDIR)/build/toolchain
ARCH := $(shell uname -m)
CONDA_CXX := $(TOOLS)/bin/$(ARCH)-conda-linux-gnu-g++
# Each process gets whole files, whose fixtures are then built once.
PYTEST := OMP_NUM_THREADS=1 PYTHONHASHSEED=0 $(BIN)/pytest --numprocesses auto --dist loadfile

.PHONY: demo docs wheel test test-quick test-nemo test-package test-peers lint sanitize \
	sanitize-threads clean

demo: $(VENV)/built
	$(BIN)/python examples/quickstart.py $(SOURCE)
	$(BIN)/fastio bench $(SOURCE)

docs: $(VENV)/built-for-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/site
	cp build/site/README.html build/site/index.html

docs/tutorial.ipynb: docs/tutorial.md | $(VENV)/built-for-tests
	$(BIN)/jupytext --update --to ipynb $<

# torch needs glibc 2.28 as well. The C++ library is linked in and hidden, so any system's will do.
# The compiler adds its own folder to the search path, which must not travel.
wheel: $(TOOLS)/built
	rm -rf build/wheel dist
	CC=$(CONDA_CXX) CXX=$(CONDA_CXX) LDCXXSHARED='$(CONDA_CXX) -shared' FASTIO_STABLE_ABI=1 \
	LDFLAGS='-static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL,-Bsymbolic,--strip-debug' \
		$(TOOLS)/bin/python -m build --outdir build/wheel
	cd build/wheel && export PATH=$(TOOLS)/bin:$$PATH && wheel unpack *.whl && \
		patchelf --remove-rpath */fastio/_core.abi3.so && wheel pack */ && \
		auditwheel repair --plat manylinux_2_28_$(ARCH) --only-plat --wheel-dir ../../dist *.whl

$(TOOLS)/built:
	micromamba create --quiet --yes --prefix $(TOOLS) --override-channels --channel conda-forge \
		gxx=12 sysroot_linux-$(ARCH:x86_%=%)=2.28 python=3.11 pip
	$(TOOLS)/bin/pip install --quiet auditwheel build patchelf wheel
	touch $@

test: $(VENV)/built-for-tests
	$(PYTEST)

test-quick: $(VENV)/built-for-tests
	$(PYTEST) --quiet @tests/quick.txt

# NeMo pins Lightning, so it has an environment of its own.
test-nemo: $(VENV)/nemo/built
	$(VENV)/nemo/bin/python -m pytest tests/peers/nemo

# PINS is "lowest" or requirements, as in torch==2.13.0. An empty WHEEL installs from git instead.
WHEEL ?= yes
test-package: $(if $(WHEEL),wheel)
	tests/package/run $(PYTHON) $(if $(WHEEL),$(CURDIR)/dist/*.whl,git+file://$(CURDIR)) $(PINS)

# Real trainers and downloaded models, and the oldest supported releases in an environment of
# their own. Coqui's own loader needs FFmpeg's shared libraries.
test-peers: $(VENV)/built-for-tests $(VENV)/oldest/built $(VENV)/torchaudio/built
	$(BIN)/pytest tests/peers --ignore tests/peers/nemo --ignore tests/peers/torchaudio
	$(VENV)/torchaudio/bin/pytest tests/peers/torchaudio
	$(VENV)/oldest/bin/pytest tests/distributed/test_jobs.py \
		tests/integrations/test_lightning.py tests/integrations/test_patches.py \
		tests/integrations/test_transformers.py

$(VENV)/oldest/built: $(VENV)/built-for-tests
	$(PYTHON) -m venv $(VENV)/oldest
	$(VENV)/oldest/bin/pip install --editable . pytest \
		accelerate==1.3.0 lightning==2.4.0 transformers==4.52.1
	touch $@

# The last torchaudio with SoX, which it finds as libsox.so: apt install libsox-dev
$(VENV)/torchaudio/built: $(VENV)/built-for-tests
	$(PYTHON) -m venv $(VENV)/torchaudio
	$(VENV)/torchaudio/bin/pip install --editable '.[av]' pytest torch==2.8.0 torchaudio==2.8.0 \
		datasets librosa pypinyin pytorch-lightning rjieba x-transformers
	$(VENV)/torchaudio/bin/pip install --no-deps encodec==0.1.1 f5-tts==1.1.22 vocos==0.1.0
	touch $@

$(VENV)/nemo/built: $(VENV)/built-for-tests
	$(PYTHON) -m venv $(VENV)/nemo
	$(VENV)/nemo/bin/pip install --no-compile --editable . pytest torchaudio 'nemo-toolkit[asr]==3.0.0'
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

# mistral-common holds NumPy back without need, and the tests should meet the one that users get.
$(VENV)/built-for-tests: pyproject.toml $(NATIVE) | $(BIN)/python
	$(BIN)/pip install --no-compile --editable '.[test]'
	$(BIN)/pip install --no-compile --no-warn-conflicts --upgrade numba numpy
	touch $@ $(VENV)/built

$(VENV)/built-for-docs: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --upgrade pip
	$(BIN)/pip install --quiet --group docs
	touch $@
