# Every target sets up what it needs in $(VENV). Another Python: make test PYTHON=python3.12 VENV=.venv312
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
COMPILED := setup.py $(shell find dask_hslab -name '*.pyx' -o -name '*.pxd' -o -name '*.h')

.PHONY: demo test lint bench sanitize test-mpio

demo: $(VENV)/has-package
	$(BIN)/dask-hslab demo

test: $(VENV)/has-test
	$(BIN)/python -m pytest

# cython-lint looks for pycodestyle on PATH.
lint: $(VENV)/has-test $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint $(filter %.pyx %.pxd,$(COMPILED))
	$(BIN)/lint-imports
	$(BIN)/mypy

bench: $(VENV)/has-test $(VENV)/has-bench
	$(BIN)/python -m benchmarks

# The mutation test, on a copy of the package built with AddressSanitizer and UBSan.
MUTATIONS ?= 100000
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
sanitize: $(VENV)/has-test
	rm -rf build/sanitize && mkdir -p build/sanitize
	cp -r dask_hslab tests setup.py pyproject.toml README.md LICENSE build/sanitize
	cd build/sanitize && CFLAGS="$(SANITIZERS) -g" LDFLAGS="$(SANITIZERS)" \
		$(abspath $(BIN))/python setup.py -q build_ext --inplace --force
	cd build/sanitize && LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:max_allocation_size_mb=256 \
		PYTHONMALLOC=malloc MUTATIONS=$(MUTATIONS) \
		$(abspath $(BIN))/python -m pytest -s tests/kernel/test_mutations.py

# The MPI-IO driver needs an h5py built with MPI, which conda-forge has and PyPI has not.
CONDA ?= micromamba
MPIO := $(abspath .venv-mpio)
test-mpio:
	test -d $(MPIO) || $(CONDA) create -y -p $(MPIO) -c conda-forge python=3.12 'h5py=*=mpi_mpich*' mpi4py pip
	$(MPIO)/bin/python -m pip install -q ".[mpi]" pytest
	$(MPIO)/bin/pytest --noconftest --import-mode=importlib tests/check_mpio.py

$(VENV)/has-pip:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q --upgrade "pip>=25.1"
	touch $@

$(VENV)/has-package: $(VENV)/has-pip pyproject.toml $(COMPILED)
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/has-test: $(VENV)/has-pip pyproject.toml $(COMPILED)
	$(BIN)/python -m pip install -q -e ".[all,mpi]" --group test
	touch $@ $(VENV)/has-package

$(VENV)/has-%: $(VENV)/has-pip pyproject.toml
	$(BIN)/python -m pip install -q --group $*
	touch $@
