# Every target sets up what it needs. Another Python: make test PYTHON=python3.12 VENV=.venv312
PYTHON ?= python3
VENV ?= .venv
CONDA ?= micromamba
# What pytest runs: make test-conda TESTS="tests/storage -x"
TESTS ?= tests

BIN := $(VENV)/bin
PYTEST := -m pytest -n auto --dist worksteal

# The tools that compile, package and install have an environment of their own.
TOOLS := $(abspath .venv-build)
UV := $(TOOLS)/bin/uv

# Without cached bytecode, each process that a test starts would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.DELETE_ON_ERROR:
.PHONY: demo test test-all test-xarray lint docs bench bench-quick
.PHONY: modules wheel sdist test-package sanitize test-conda test-floors test-mpio test-upstream environments


# Everyday work

demo: modules $(VENV)/has-package
	$(BIN)/dask-hslab demo

test: modules $(VENV)/has-test
	$(BIN)/python $(PYTEST) -m "not slow" $(TESTS)

test-all: modules $(VENV)/has-test
	$(BIN)/python $(PYTEST) $(TESTS)

# xarray's own backend tests, against our writer, our engine and our open_mfdataset.
test-xarray: modules $(VENV)/has-test
	$(BIN)/python $(PYTEST) $(addprefix tests/xarray_suite/,write.py read.py mf.py)

# cython-lint looks for pycodestyle on PATH.
lint: $(VENV)/has-test $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint $(filter %.pyx %.pxd,$(COMPILED))
	$(BIN)/lint-imports
	$(BIN)/mypy

# The manual, as a site in build/docs.
docs: modules $(VENV)/has-test $(VENV)/has-docs
	$(BIN)/python -m sphinx -q -W --keep-going -b html docs build/docs


# Benchmarks

# The peers of `dask-hslab copy`. If you have them: make bench NETCDF_TOOLS=/usr/bin
export NETCDF_TOOLS ?= $(abspath .venv-tools)/bin
$(abspath .venv-tools)/bin/ncrcat:
	$(CONDA) create -q -y --override-channels -c conda-forge -p $(abspath .venv-tools) cdo libnetcdf nco

bench: modules $(VENV)/has-test $(VENV)/has-bench $(NETCDF_TOOLS)/ncrcat
	$(BIN)/python -m benchmarks

# Smaller data, in under 3 GB of disk.
bench-quick: modules $(VENV)/has-test $(VENV)/has-bench $(NETCDF_TOOLS)/ncrcat
	$(BIN)/python -m benchmarks --quick


# Building

COMPILED := $(shell find dask_hslab -name '*.pyx' -o -name '*.pxd' -o -name '*.h')
MODULES := $(patsubst %.pyx,%.abi3.so,$(filter %.pyx,$(COMPILED)))
# For `find`: any file that is not one of today's modules.
NOT_A_MODULE := -type f $(foreach module,$(MODULES),! -path '*$(module)')

# The modules are compiled once, in place and for the limited API, and serve every environment and the wheel.
modules: build/has-modules

# Python would prefer a module that was left by a build for one version of it.
build/has-modules: setup.py $(COMPILED) | $(TOOLS)/has-build
	@find dask_hslab -name '*.so' $(NOT_A_MODULE) -delete
	HSLAB_LIMITED_API=1 $(TOOLS)/bin/python setup.py -q build_ext --inplace
	touch $@

BUILD := $(UV) build -q --no-build-isolation --python $(TOOLS)/bin/python

# For Linux. setuptools packs all that it finds in its build folder, also files whose sources are gone.
wheel: modules $(TOOLS)/has-package-tools
	rm -rf build/wheel dist/*.whl
	@find build/abi3/lib.* $(NOT_A_MODULE) -delete
	HSLAB_LIMITED_API=1 $(BUILD) --wheel --out-dir build/wheel
	PATH="$(TOOLS)/bin:$$PATH" auditwheel repair --wheel-dir dist build/wheel/*.whl
	$(TOOLS)/bin/abi3audit --strict dist/*.whl

sdist: $(TOOLS)/has-build
	rm -f dist/*.tar.gz
	HSLAB_PREBUILT=1 $(BUILD) --sdist --out-dir dist

# Install the wheel, the sdist and the last commit, each in a new environment. For fewer: WAYS="wheel or sdist"
WAYS ?= wheel or sdist or git
test-package: wheel sdist build/floors.txt
	$(TOOLS)/bin/pytest --noconftest --import-mode=importlib tests/check_package.py -k "$(WAYS)"

# The mutation tests and the encoder, on a copy of the package built with AddressSanitizer and UBSan.
MUTATIONS ?= 100000
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
sanitize: $(VENV)/has-test
	rm -rf build/sanitize && mkdir -p build/sanitize
	tar -c --exclude='*.so' --exclude=__pycache__ -f - dask_hslab tests setup.py pyproject.toml README.md LICENSE \
		| tar -x -C build/sanitize -f -
	cd build/sanitize && CFLAGS="$(SANITIZERS)" LDFLAGS="$(SANITIZERS)" HSLAB_CFLAGS=-g \
		$(TOOLS)/bin/python setup.py -q build_ext --inplace
	cd build/sanitize && LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:max_allocation_size_mb=256 \
		PYTHONMALLOC=malloc MUTATIONS=$(MUTATIONS) \
		$(abspath $(BIN))/python -m pytest -s tests/kernel/test_*mutations.py tests/kernel/test_encoding.py \
		tests/parsers/hdf5/test_mutations.py


# The tests in other environments

test-in = PATH="$(abspath $(1))/bin:$$PATH" $(1)/bin/python $(PYTEST) $(TESTS)

# conda-forge's builds link to shared libraries, where PyPI's bring their own.
test-conda: modules .venv-conda/has-conda
	$(call test-in,.venv-conda)

# The oldest release of each dependency that pyproject.toml allows.
# xarray is the oracle of these tests, and its oldest release gives other encodings.
NEED_NEW_XARRAY := encoding_is_that_of_h5netcdf or bits_of_h5netcdf or compression_survives
test-floors: modules .venv-floors/has-floors
	$(call test-in,.venv-floors) -k "not ($(NEED_NEW_XARRAY))"

# The development versions of dask and xarray, as they are today.
UPSTREAM := dask/dask dask/distributed pydata/xarray
test-upstream: modules
	$(MAKE) VENV=.venv-upstream .venv-upstream/has-test
	$(UV) pip install -q --python .venv-upstream --upgrade --no-deps $(addprefix git+https://github.com/,$(UPSTREAM))
	$(call test-in,.venv-upstream)

# The MPI-IO driver needs an h5py built with MPI, which conda-forge has and PyPI has not.
test-mpio: modules $(TOOLS)/has-build
	test -d .venv-mpio || $(CONDA_CREATE) -p $(abspath .venv-mpio) 'h5py=*=mpi_mpich*' mpi4py
	$(call install,.venv-mpio) -e ".[mpi]" pytest
	.venv-mpio/bin/pytest --noconftest --import-mode=importlib tests/check_mpio.py


# Environments. A file has-NAME records what is installed.

# With `make -j4`, the downloads overlap with compiling.
environments: modules $(VENV)/has-test .venv-conda/has-conda .venv-floors/has-floors

install = HSLAB_PREBUILT=1 $(UV) pip install -q --python $(1)/bin/python
FOR_TESTS := -e ".[all,mpi]" --group test

$(UV):
	$(PYTHON) -m venv $(TOOLS)
	$(TOOLS)/bin/python -m pip install -q "uv>=0.9"

$(TOOLS)/has-build $(TOOLS)/has-package-tools: $(TOOLS)/has-%: pyproject.toml | $(UV)
	$(call install,$(TOOLS)) --group $*
	touch $@

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-package: pyproject.toml | $(VENV)/pyvenv.cfg $(TOOLS)/has-build
	$(call install,$(VENV)) -e ".[xarray]"
	touch $@

$(VENV)/has-test: pyproject.toml | $(VENV)/pyvenv.cfg $(TOOLS)/has-build
	$(call install,$(VENV)) $(FOR_TESTS) --group test-tables
	touch $@ $(VENV)/has-package

$(addprefix $(VENV)/has-,lint docs bench): $(VENV)/has-%: pyproject.toml | $(VENV)/pyvenv.cfg $(TOOLS)/has-build
	$(call install,$(VENV)) --group $*
	touch $@

# What conda-forge does not supply here comes from PyPI.
CONDA_CREATE = $(CONDA) create -q -y --override-channels -c conda-forge python=3.12
FROM_CONDA := aiohttp boto3 cf-units cftime dask-core distributed fsspec h5netcdf h5py hdf5plugin imagecodecs \
	netcdf4 numcodecs numpy pytables s3fs scipy xarray zarr
.venv-conda/has-conda: pyproject.toml | $(TOOLS)/has-build
	test -d .venv-conda || $(CONDA_CREATE) -p $(abspath .venv-conda) $(FROM_CONDA)
	$(call install,.venv-conda) $(FOR_TESTS)
	touch $@

build/floors.txt: pyproject.toml .ci/floors.py
	mkdir -p build
	$(PYTHON) .ci/floors.py > $@

.venv-floors/has-floors: build/floors.txt | $(TOOLS)/has-build
	$(PYTHON) -m venv .venv-floors
	$(call install,.venv-floors) $(FOR_TESTS) --constraints build/floors.txt
	touch $@
