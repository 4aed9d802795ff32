"""Any history of saves, failures, kills and repairs leaves a file that holds what a model in memory does."""

import errno
import itertools
import os
import shutil
import tempfile
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import dask
import dask.array as da
import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import event, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import dask_hslab as hs
from dask_hslab.hints import Settings
from dask_hslab.write.outputs import repair

from .test_killing import same

WIDTH = 2500  # a few rows span several pages of the journal
CHANGES = ("pwrite", "ftruncate", "fsync", "replace", "link")

row_counts = st.integers(1, 6)
# A fate comes with a number, which says at which of a write's changes it strikes.
fates = st.tuples(st.sampled_from(["success", "kill", "disk fails", "task fails"]), st.integers(0, 40))


@contextmanager
def before_each_change(action):
    def change(function, *arguments, **options):
        action()
        return function(*arguments, **options)

    with ExitStack() as stack:
        for name in CHANGES:
            stack.enter_context(patch.object(os, name, partial(change, getattr(os, name))))
        yield


def fail(block):
    raise ZeroDivisionError


class History(RuleBasedStateMachine):
    """`model` has the values of each variable. In netCDF they share their unlimited first dimension."""

    def __init__(self, format):
        super().__init__()
        self.format, self.is_plain = format, format == "HDF5"
        self.folder = Path(tempfile.mkdtemp())
        self.path = self.folder / "data.nc"
        self.model, self.may_be_marked = {}, False
        self.seeds = itertools.count()

    def teardown(self):
        shutil.rmtree(self.folder)

    def new_values(self, rows):
        return np.random.default_rng(next(self.seeds)).random((rows, WIDTH))

    def length(self):
        return len(next(iter(self.model.values())))

    def store(self, arrays, action, compressed=False):
        """`action` is "save", "add", "replace" or "append"."""
        mode = "w" if action == "save" else "a"
        if self.is_plain:
            options = (
                {"overwrite": True, "maxshape": (None, WIDTH)} if action == "replace" else {"append_axis": 0}
            )
            compression = "gzip:1" if compressed else None
            hs.to_hdf(self.path, arrays, mode=mode, chunks=(4, WIDTH), compression=compression, **options)
            return
        dataset = xr.Dataset({name: (("row", "column"), values) for name, values in arrays.items()})
        options = {"append_dim": "row"} if action == "append" else {"mode": mode, "unlimited_dims": ["row"]}
        if self.format == "NETCDF4" and action in ("save", "add"):
            encoding = {"chunksizes": (4, WIDTH), "zlib": compressed, "complevel": int(compressed)}
            options["encoding"] = dict.fromkeys(arrays, encoding)
        hs.to_netcdf(dataset, self.path, format=self.format, **options)

    def attempt(self, arrays, action, new, fate, compressed=False):
        """Write, and follow the file from the model to `new`, if the fate lets it get there."""
        kind, moment = fate
        write = partial(self.store, action=action, compressed=compressed)
        if kind == "task fails":
            broken = {name: da.from_array(values, (2, -1)) for name, values in arrays.items()}
            name = sorted(broken)[moment % len(broken)]
            broken[name] = broken[name].map_blocks(fail, meta=np.empty((0, 0)))
            with pytest.raises(ZeroDivisionError):
                write(broken)
        elif kind == "disk fails":
            self.write_to_failing_disk(partial(write, arrays), new, moment)
        elif kind == "kill":
            self.write_until_killed(partial(write, arrays), new, moment)
        else:
            write(arrays)
            self.model, self.may_be_marked = new, False
        assert os.listdir(self.folder) == [self.path.name]

    def write_to_failing_disk(self, write, new, moment):
        def fail_once():
            if next(changes) == moment:
                raise OSError(errno.ENOSPC, "No space left on device")

        changes = itertools.count()
        try:
            with before_each_change(fail_once):
                write()
        except OSError as error:
            assert error.errno == errno.ENOSPC and self.path.name in str(error)
            event("the disk failed")
        else:
            self.model, self.may_be_marked = new, False

    def write_until_killed(self, write, new, moment):
        """A kill leaves the bytes that the file had before one of the changes. test_killing has real ones."""
        states = []

        def note():
            if (content := self.path.read_bytes()) not in states[-1:]:
                states.append(content)

        with before_each_change(note):
            write()
        self.path.write_bytes(states[-1 - moment % len(states)])
        self.may_be_marked = self.format != "NETCDF3_64BIT"
        if same(self.by_us(), new):
            self.model, self.may_be_marked = new, False

    @initialize(rows=row_counts, compressed=st.booleans())
    def create(self, rows, compressed):
        arrays = {"a": self.new_values(rows)}
        self.attempt(arrays, "save", arrays, ("success", 0), compressed)

    @rule(names=st.sampled_from(["a", "b", "ab"]), rows=row_counts, compressed=st.booleans(), fate=fates)
    def save(self, names, rows, compressed, fate):
        arrays = {name: self.new_values(rows) for name in names}
        self.attempt(arrays, "save", arrays, fate, compressed)

    @precondition(lambda self: len(self.model) < 4)
    @rule(rows=row_counts, compressed=st.booleans(), fate=fates)
    def add(self, rows, compressed, fate):
        name = min(set("abcd") - self.model.keys())
        arrays = {name: self.new_values(rows if self.is_plain else self.length())}
        self.attempt(arrays, "add", self.model | arrays, fate, compressed)

    @rule(data=st.data(), rows=row_counts, compressed=st.booleans(), fate=fates)
    def replace(self, data, rows, compressed, fate):
        name = data.draw(st.sampled_from(sorted(self.model)), label="name")
        arrays = {name: self.new_values(rows if self.is_plain else self.length())}
        self.attempt(arrays, "replace", self.model | arrays, fate, compressed)

    @rule(data=st.data(), rows=row_counts, fate=fates)
    def append(self, data, rows, fate):
        names = sorted(self.model)
        if self.is_plain:
            names = [data.draw(st.sampled_from(names), label="name")]
        arrays = {name: self.new_values(rows) for name in names}
        longer = {name: np.concatenate([self.model[name], arrays[name]]) for name in names}
        self.attempt(arrays, "append", self.model | longer, fate)

    @precondition(lambda self: self.may_be_marked or self.format == "NETCDF3_64BIT")
    @rule()
    def repair(self):
        repair(str(self.path), Settings())
        self.may_be_marked = False

    def by_us(self):
        return {name: slab.read() for name, slab in hs.open_group(self.path).items() if len(name) == 1}

    def by_the_oracle(self):
        if self.is_plain:
            with h5py.File(self.path) as file:
                return {name: dataset[...] for name, dataset in file.items()}
        with netCDF4.Dataset(self.path) as file:
            return {name: variable[...].data for name, variable in file.variables.items()}

    @invariant()
    def holds_the_model(self):
        assert same(self.by_us(), self.model)
        try:
            theirs = self.by_the_oracle()
        except OSError:
            assert self.may_be_marked and self.path.read_bytes()[8] == 0xFF
            event("the file was marked")
        else:
            assert same(theirs, self.model)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["HDF5", "NETCDF4", "NETCDF3_64BIT"])
def test_any_history(format):
    quick = settings(max_examples=max(settings().max_examples // 15, 1), stateful_step_count=10)
    with dask.config.set(scheduler="sync"):
        run_state_machine_as_test(partial(History, format), settings=quick)
