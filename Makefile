# Every target sets up what it needs in $(VENV). Another Python: make test PYTHON=python3.12 VENV=.venv312
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
COMPILED := setup.py $(shell find dask_hslab -name '*.pyx' -o -name '*.pxd' -o -name '*.h')
CONDA ?= micromamba
# What pytest runs: make test-conda TESTS="tests/storage -x"
TESTS ?= tests

# Copy the sources to a folder, so that a build there leaves the one in this checkout alone.
SOURCES := benchmarks dask_hslab docs tests setup.py pyproject.toml README.md LICENSE
copy-sources = rm -rf $(1) && mkdir -p $(1) && \
	tar -c --exclude='*.so' --exclude=__pycache__ --exclude=benchmarks/data -f - $(SOURCES) | tar -x -C $(1) -f -

# s3fs holds botocore back, and pip would take minutes to search for the boto3 that goes with it.
install-test = $(1)/python -m pip install -q $(2) --group test \
	"boto3==$$($(1)/python -c 'import botocore; print(botocore.__version__)')"

.PHONY: demo test test-xarray lint bench bench-quick sanitize test-conda test-floors test-mpio

demo: $(VENV)/has-package
	$(BIN)/dask-hslab demo

test: $(VENV)/has-test
	$(BIN)/python -m pytest -n auto --dist worksteal $(TESTS)

# xarray's own backend tests, against our writer, our engine and our open_mfdataset.
test-xarray: $(VENV)/has-test
	$(BIN)/python -m pytest -n auto --dist worksteal $(addprefix tests/xarray_suite/,write.py read.py mf.py)

# cython-lint looks for pycodestyle on PATH.
lint: $(VENV)/has-test $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint $(filter %.pyx %.pxd,$(COMPILED))
	$(BIN)/lint-imports
	$(BIN)/mypy

# The peers of `dask-hslab copy`. If you have them: make bench NETCDF_TOOLS=/usr/bin
export NETCDF_TOOLS ?= $(abspath .venv-tools)/bin
$(abspath .venv-tools)/bin/ncrcat:
	$(CONDA) create -q -y --override-channels -c conda-forge -p $(abspath .venv-tools) cdo libnetcdf nco

bench: $(VENV)/has-test $(VENV)/has-bench $(NETCDF_TOOLS)/ncrcat
	$(BIN)/python -m benchmarks

# Smaller data, in under 3 GB of disk.
bench-quick: $(VENV)/has-test $(VENV)/has-bench $(NETCDF_TOOLS)/ncrcat
	$(BIN)/python -m benchmarks --quick

# The mutation tests and the encoder, on a copy of the package built with AddressSanitizer and UBSan.
MUTATIONS ?= 100000
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
sanitize: $(VENV)/has-test
	$(call copy-sources,build/sanitize)
	cd build/sanitize && CFLAGS="$(SANITIZERS) -g" LDFLAGS="$(SANITIZERS)" \
		$(abspath $(BIN))/python setup.py -q build_ext --inplace --force
	cd build/sanitize && LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:max_allocation_size_mb=256 \
		PYTHONMALLOC=malloc MUTATIONS=$(MUTATIONS) \
		$(abspath $(BIN))/python -m pytest -s tests/kernel/test_*mutations.py tests/kernel/test_encoding.py \
		tests/parsers/hdf5/test_mutations.py

# The tests in two more environments. Each installs a copy of the package, built for it.
test-copy = cd build/$(1) && PATH="$(abspath .venv-$(1))/bin:$$PATH" python -m pytest -n auto --dist worksteal $(TESTS)

# conda-forge's builds link to shared libraries, where PyPI's bring their own. pip adds what is not listed.
CONDA_CREATE = $(CONDA) create -q -y --override-channels -c conda-forge python=3.12 'pip>=25.1'
FROM_CONDA := aiohttp boto3 cf-units cftime dask-core distributed fsspec h5netcdf h5py hdf5plugin imagecodecs \
	netcdf4 numcodecs numpy pytables s3fs scipy xarray zarr
test-conda:
	test -d .venv-conda || $(CONDA_CREATE) -p $(abspath .venv-conda) $(FROM_CONDA)
	$(call copy-sources,build/conda)
	.venv-conda/bin/python -m pip install -q -e "build/conda[all,mpi]" --group test
	$(call test-copy,conda)

# The oldest release of each dependency that pyproject.toml allows, also for the build.
FLOORS := $(abspath .venv-floors/floors.txt)
# xarray is the oracle of these, and its oldest release gives other encodings.
NEED_NEW_XARRAY := encoding_is_that_of_h5netcdf or bits_of_h5netcdf or compression_survives
test-floors:
	$(MAKE) VENV=.venv-floors .venv-floors/has-pip
	.venv-floors/bin/python .ci/floors.py > $(FLOORS)
	$(call copy-sources,build/floors)
	.venv-floors/bin/python -m pip install -q -c $(FLOORS) --build-constraint $(FLOORS) -e "build/floors[all,mpi]"
	$(call install-test,.venv-floors/bin,-c $(FLOORS))
	$(call test-copy,floors) -k "not ($(NEED_NEW_XARRAY))"

# The MPI-IO driver needs an h5py built with MPI, which conda-forge has and PyPI has not.
MPIO := $(abspath .venv-mpio)
test-mpio:
	test -d $(MPIO) || $(CONDA_CREATE) -p $(MPIO) 'h5py=*=mpi_mpich*' mpi4py
	$(MPIO)/bin/python -m pip install -q ".[mpi]" pytest
	$(MPIO)/bin/pytest --noconftest --import-mode=importlib tests/check_mpio.py

$(VENV)/has-pip:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q --upgrade "pip>=25.3"
	touch $@

$(VENV)/has-package: $(VENV)/has-pip pyproject.toml $(COMPILED)
	$(BIN)/python -m pip install -q -e ".[xarray]"
	touch $@

$(VENV)/has-test: $(VENV)/has-pip pyproject.toml $(COMPILED)
	$(BIN)/python -m pip install -q -e ".[all,mpi]"
	$(call install-test,$(BIN))
	touch $@ $(VENV)/has-package

$(VENV)/has-%: $(VENV)/has-pip pyproject.toml
	$(BIN)/python -m pip install -q --group $*
	touch $@
