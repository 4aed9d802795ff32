"""`to_hdf`."""

from __future__ import annotations

import copy
import inspect
import posixpath
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import h5py
import numpy as np
from dask.delayed import Delayed

from ..cf.packing import NoFillValueError
from ..errors import where
from ..hints import resolve_hints
from ..manifest.model import Variable
from ..read.progress import Report
from ..storage.targets import target_of
from .frames import OldRecords, attributes_of_fields
from .hdf_options import checked_options
from .hdf_variables import NEEDED_TO_APPEND, appended_variable, new_variable
from .inputs import Input, as_input, of_frame
from .outputs import Output
from .planning import Reopen, plan_file
from .pytables import index_folder, marks_of_outdated_indexes
from .saving import FilePlan, save
from .shards import shard
from .sparse import SparseInput, is_sparse_matrix, is_stored_sparse, sparse_input
from .variables import group_of
from .writer import Writer


def to_hdf(
    path: Any,
    name: str | Mapping[str, Any],
    array: Any = None,
    *,
    mode: str = "a",
    overwrite: bool = False,
    attrs: Mapping[str, Any] | None = None,
    group_attrs: Mapping[str, Mapping[str, Any]] | None = None,
    append_axis: int | None = None,
    shards: int | None = None,
    compute: bool = True,
    progress: bool | Report | None = None,
    hints: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> Delayed | None:
    """Save arrays in an HDF5 file, compressing on every core. If that fails, the file is as it was.

    Parameters
    ----------
    path
        A path or an fsspec URL.
    name, array
        The dataset's path in the file, and its values. Or one mapping of them. The values are a dask or
        NumPy array, a `Slab` or a DataArray with its attributes, a DataFrame, which becomes records,
        or a sparse matrix, which becomes a group as in AnnData.
    mode
        `"a"` adds to the file or creates it, and a name that is taken is an error. `"w"` replaces the file,
        and `"w-"` refuses one that exists.
    overwrite
        Replace a dataset whose name is taken. The rest of the file stays.
    attrs
        Attributes for each dataset, in addition to those of a `Slab` or a DataArray. `None` as a value
        leaves one out.
    group_attrs
        Attributes for groups, by their paths. A group that does not exist is created.
    append_axis
        Extend the datasets along this axis. One that does not exist is created so that it can grow.
    shards
        Write this many files side by side, cut along the first axis. `path` joins them in virtual datasets.
    compute
        `False` returns a lazy object, and writes when that is computed.
    progress
        `True` for a bar on stderr, or a callable that is given the bytes done and their total.
        By default there is a bar if stderr is a terminal, and with `False` there is none.
    hints, storage_options
        As in `open_array`.
    **options
        Those of h5py's `create_dataset`; any other keyword is a `TypeError`. `compression` may also be
        `"zstd"`, `"bzip2"` or `"bitshuffle"` (with LZ4), which need the extra `codecs`, or `"none"`. A level
        may follow, as in `"zstd:9"`. A `Slab` keeps its chunks and filters, and a dask array's blocks become
        its chunks if you chose them.

    Returns
    -------
    dask.delayed.Delayed or None
        With `compute=False`, the write that is yet to be computed.

    Examples
    --------
    >>> hs.to_hdf("run.h5", "counts", np.ma.masked_less([3, -1, 5], 0), compression="gzip")
    >>> hs.open_array("run.h5", "counts", mask=True).read().tolist()
    [3, None, 5]
    >>> hs.to_hdf("run.h5", "counts", [4, 6], overwrite=True, group_attrs={"/": {"sample": "quartz"}})
    >>> hs.open_array("run.h5", "counts").read().tolist()
    [4, 6]
    """
    settings = resolve_hints(hints)
    output = Output(target_of(path, settings, storage_options), mode, settings)
    shown = output.target.path
    subject = f"cannot write {shown!r}"
    if append_axis is not None and shards is not None:
        raise ValueError(f"{subject}: shards cannot be appended to")
    if append_axis is not None and overwrite:
        raise ValueError(f"{subject}: overwrite=True drops the old rows and append_axis keeps them; give one")
    request = _SaveRequest(
        options=checked_options(subject, options, inspect.signature(to_hdf).parameters),
        attrs=_as_of_now(subject, "attrs", attrs or {}),
        group_attrs=_attributes_of_groups(subject, group_attrs or {}),
        append_axis=append_axis,
        overwrite=overwrite,
    )
    inputs: dict[str, Input | SparseInput] = {}
    for dataset, given in _named_arrays(shown, name, array).items():
        if not is_sparse_matrix(given):
            inputs[dataset] = as_input(where(shown, dataset), given, look_ahead=not compute)
        elif append_axis is None and shards is None:
            inputs[dataset] = sparse_input(where(shown, dataset), given)
        else:
            raise ValueError(f"{where(shown, dataset)}: a sparse matrix takes neither append_axis nor shards")

    reopen = Reopen(path, hints, storage_options)
    while True:
        with output.downloading_once():
            plan, parts = _plan(output, _additions(output, inputs, request), shards, reopen)
        try:
            return save(plan, compute, progress, parts)
        except NoFillValueError as error:
            # dask cannot always tell that blocks will be masked. Nothing is written, so begin again.
            if not _take_as_masked(inputs, error.subject):
                raise


@dataclass(frozen=True)
class _SaveRequest:
    """What one call asks for all of its arrays."""

    options: Mapping[str, Any]
    attrs: Mapping[str, Any]
    group_attrs: Mapping[str, Mapping[str, Any]]
    append_axis: int | None
    overwrite: bool


@dataclass
class _Additions:
    """What the file gains, by path, and the groups that go first."""

    variables: dict[str, Variable] = field(default_factory=dict)
    group_attrs: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    replaced_groups: list[str] = field(default_factory=list)


def _as_of_now(subject: str, label: str, attributes: Any) -> dict[str, Any]:
    """Return attributes that do not follow the caller's changes before a lazy write is computed."""
    if not isinstance(attributes, Mapping):
        raise TypeError(f"{subject}: {label} maps the names of attributes to values, unlike {attributes!r}")
    own = dict(attributes)
    for name, value in attributes.items():
        if isinstance(value, list | np.ndarray):
            own[name] = copy.copy(value)
    return own


def _attributes_of_groups(subject: str, group_attrs: Any) -> dict[str, dict[str, Any]]:
    if not isinstance(group_attrs, Mapping):
        raise TypeError(f"{subject}: group_attrs maps the paths of groups to their attributes")
    groups: dict[str, dict[str, Any]] = {}
    for name, attributes in group_attrs.items():
        own = _as_of_now(subject, f"group_attrs[{name!r}]", attributes)
        groups.setdefault(_absolute(subject, name), {}).update(own)
    return groups


def _named_arrays(path: str, name: Any, array: Any) -> dict[str, Any]:
    if isinstance(name, Mapping) == (array is not None):
        raise TypeError(f"cannot write {path!r}: give a name and an array, or one mapping of names to arrays")
    pairs = name.items() if isinstance(name, Mapping) else [(name, array)]
    arrays: dict[str, Any] = {}
    for key, value in pairs:
        dataset = _absolute(f"cannot write {path!r}", key)
        if dataset in arrays:
            raise ValueError(f"{where(path, key)}: the name is given twice")
        arrays[dataset] = value
    return arrays


def _absolute(subject: str, name: Any) -> str:
    if not isinstance(name, str):
        raise TypeError(f"{subject}: the name of a dataset or a group is a str, not {type(name).__name__}")
    return "/" + "/".join(part for part in name.split("/") if part not in ("", "."))


def _take_as_masked(inputs: dict[str, Input | SparseInput], subject: str) -> bool:
    """Tell whether the input with that subject was not yet taken as masked."""
    for path, given in inputs.items():
        if isinstance(given, Input) and given.subject == subject and given.masked is None:
            inputs[path] = given.as_masked()
            return True
    return False


def _additions(
    output: Output, inputs: Mapping[str, Input | SparseInput], request: _SaveRequest
) -> _Additions:
    additions = _Additions()
    is_all_dense = all(isinstance(given, Input) for given in inputs.values())
    is_simply_new = request.append_axis is None and not request.overwrite and is_all_dense
    needs_old_file = not is_simply_new and output.adds()
    with output.dry_run() if needs_old_file else nullcontext() as old:
        for path, given in inputs.items():
            if isinstance(given, SparseInput):
                _add_sparse(additions, old, path, given, request)
            else:
                _add_dense(additions, old, path, given, request)
    for path, attributes in request.group_attrs.items():
        additions.group_attrs[path] = {**attributes, **additions.group_attrs.get(path, {})}
    return additions


def _add_dense(
    additions: _Additions, old: Writer | None, path: str, given: Input, request: _SaveRequest
) -> None:
    """`old` shows the file as it is. It is None where that is of no account."""
    axis = request.append_axis
    if old and axis is not None and (dataset := old.describe(path)):
        known = old.attributes(path, NEEDED_TO_APPEND)
        attrs = request.attrs
        if given.frame is not None:
            records = OldRecords(dataset.dtype, old.attributes(path, attributes_of_fields(dataset.dtype)))
            given = of_frame(given.subject, given.frame, records)
            attrs = {**given.attributes, **attrs}
        additions.variables[path] = appended_variable(given, attrs, dataset, known, axis)
        additions.group_attrs |= old.inspect(partial(marks_of_outdated_indexes, table=path))
        return
    variable = new_variable(given, request.attrs, request.options, axis)
    if old and request.overwrite and _makes_room(additions, old, path):
        variable = variable._replace(encoding={**variable.encoding, "action": "replace"})
    additions.variables[path] = variable


def _add_sparse(
    additions: _Additions, old: Writer | None, path: str, given: SparseInput, request: _SaveRequest
) -> None:
    if path == "/":
        raise ValueError(f"{given.subject}: this is the root group, and no name for a matrix")
    if old and old.has(path):
        if not request.overwrite:
            raise ValueError(f"{given.subject}: the name exists already; use another, or overwrite=True")
        if _makes_room(additions, old, path):
            if old.inspect(lambda file: isinstance(file.get(path), h5py.Group)):
                raise ValueError(f"{given.subject}: it is a group, and only a dataset can be replaced")
            additions.replaced_groups.append(path)
    additions.group_attrs[path] = {**request.attrs, **given.attributes}
    for name, member in given.members.items():
        options = given.options_for(name, request.options)
        additions.variables[posixpath.join(path, name)] = new_variable(member, {}, options, append_axis=0)


def _makes_room(additions: _Additions, old: Writer, path: str) -> bool:
    """Let a sparse matrix go, or the indexes of a table. Tell whether something else still has the name."""
    if not old.has(path):
        return False
    if old.inspect(partial(is_stored_sparse, path=path)):
        additions.replaced_groups.append(path)
        return False
    if folder := old.inspect(partial(index_folder, table=path)):
        additions.replaced_groups.append(folder)
    return True


def _plan(
    output: Output, additions: _Additions, shards: int | None, reopen: Reopen
) -> tuple[FilePlan, list[FilePlan]]:
    """Return the plan of the file, and those of its shards."""

    def plan_with(variables: Mapping[str, Variable]) -> FilePlan:
        try:
            root = group_of(variables, additions.group_attrs)
        except ValueError as error:
            raise ValueError(f"cannot write {output.target.path!r}: {error}") from None
        return plan_file(output, root, reopen=reopen, replaced_groups=additions.replaced_groups)

    whole = plan_with(additions.variables)
    if shards is None:
        return whole, []
    joining, parts = shard(whole, additions.variables, shards)
    return plan_with(joining), parts
