"""An archive as a Tree with one group, in which each variable is one source over all the files."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...cf.attributes import PACKING, PLACEHOLDERS, VALID_RANGE, as_arrays
from ...errors import RefusedError, near_matches
from ...hints import Settings
from ...manifest.dataset import StoredDataset
from ...manifest.derived import Derived, Values
from ...manifest.mosaic import Source, padded
from ...manifest.series import Series
from ...manifest.tree import Axes, Contents, DatasetInfo, Dimension, GroupInfo, GroupMember
from ...manifest.versions import relying_on
from ...read.joining import visit_all
from ...read.sources import read
from ...selection.blocks import Grid
from ...selection.patterns import Indices, Pattern
from ...storage.file import File
from .forms import Form
from .surveys import INHERITED, Scheme, digest


class Joined(NamedTuple):
    """A variable of an archive. `attributes` are those in its `owner`, the first file that has it."""

    dimensions: tuple[str, ...]
    shape: tuple[int, ...]
    attributes: Mapping[str, Any]
    is_netcdf: bool
    form: Form  # for xarray
    masking: Form  # for the options `mask` and `scale`
    parts: Sequence[DatasetInfo | None]  # one for each file
    leaves: tuple[StoredDataset, ...]  # one for each way in which the files store it
    owner: int
    axis: int | None = None  # the joined one; None if the variable is kept once
    values: NDArray[Any] | None = None  # in its form, if they are in memory
    checked: bool = True  # whether one that is kept once is known to be the same in all files


class Archive(NamedTuple):
    """File `i` lies from `borders[i]` to `borders[i + 1]` along the joined dimension."""

    shown: str  # names the files in messages
    token: str
    scheme: Scheme
    attributes: Mapping[str, Any]
    unlimited: frozenset[str]
    borders: Indices
    variables: Mapping[str, Joined]


@dataclass(frozen=True, eq=False)
class ArchiveTree:
    """`file` is the saved index, or else the first file."""

    file: File
    settings: Settings
    archive: Archive

    def contents(
        self, group: str, inherited: Sequence[Dimension] = (), attributes: Container[str] | None = None
    ) -> Contents:
        archive = self.archive
        if self._find(group):
            raise ValueError(f"{group!r} in {archive.shown}: this is not a group")
        sizes, datasets = dict[str, int](), {}
        for name, variable in archive.variables.items():
            info = self._info(name, variable.form, attributes)
            axes = Axes(name, variable.shape, variable.dimensions, variable.dimensions == (name,))
            datasets[name] = GroupMember(info._replace(attributes=as_arrays(info.attributes)), axes, None)
            sizes |= dict(zip(variable.dimensions, variable.shape, strict=True))
        dimensions = [
            Dimension(name, size, name in archive.unlimited, None, name) for name, size in sizes.items()
        ]
        own = as_arrays(_only(archive.attributes, attributes))
        return Contents(f"'/' in {archive.shown}", archive.token, own, dimensions, datasets)

    def describe(
        self, names: Sequence[str], attributes: Container[str] | None = None
    ) -> list[DatasetInfo | GroupInfo]:
        archive = self.archive
        root = GroupInfo(
            f"'/' in {archive.shown}", _only(archive.attributes, attributes), list(archive.variables)
        )
        found = map(self._find, names)
        return [
            self._info(name, archive.variables[name].masking, attributes) if name else root for name in found
        ]

    def chunk_index(self, stored: StoredDataset, wanted: int) -> None:
        """Each part is asked about by way of its own Tree."""

    def current(self, stored: StoredDataset) -> StoredDataset:
        return stored.tree.current(stored)

    def _find(self, path: str) -> str:
        """Return the name of the variable at `path`, or "" for the group."""
        name = "/".join(part for part in path.split("/") if part not in ("", "."))
        if name and name not in self.archive.variables:
            advice = near_matches(name, self.archive.variables)
            raise KeyError(f"{path!r} in {self.archive.shown}: there is no {'/' + name!r}{advice}")
        return name

    def _info(self, name: str, form: Form, only: Container[str] | None) -> DatasetInfo:
        archive, variable = self.archive, self.archive.variables[name]
        token = f"{archive.token}{name!a}{form}"
        source: Source
        if variable.values is not None:
            source = Values(variable.values)
        elif variable.axis is None:
            source = _KeptOnce(
                variable, token, self.file.remote or any(leaf.file.remote for leaf in variable.leaves)
            )
        else:
            parts = _Parts(
                token,
                variable._replace(form=form, leaves=(), attributes={}),
                archive.borders,
                archive.scheme.stacked,
            )
            leaves = tuple(leaf.as_type(form.dtype) for leaf in variable.leaves)
            fill = np.zeros((), form.dtype) if form.gap is None else form.gap
            source = Series(
                variable.shape, fill, parts, leaves, variable.axis, archive.borders, parts.stacked
            )
        attributes = _only(form.attributes(variable.attributes), only)
        is_netcdf = variable.is_netcdf and form.change == "store"
        return DatasetInfo(source, f"{'/' + name!r} in {archive.shown}", attributes, is_netcdf)


def _only(attributes: Mapping[str, Any], wanted: Container[str] | None) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if wanted is None or name in wanted}


def _relying(part: DatasetInfo) -> DatasetInfo:
    times = ("units", "calendar") * (INHERITED not in part.attributes)
    return part._replace(
        source=relying_on(part.source, part.attributes, (*PLACEHOLDERS, *VALID_RANGE, *PACKING, *times))
    )


@dataclass(frozen=True, eq=False)
class _Parts:
    token: str
    variable: Joined
    borders: Indices
    stacked: bool

    def __getitem__(self, number: int) -> Source:
        variable, part = self.variable, self.variable.parts[number]
        length = () if self.stacked else (int(self.borders[number + 1] - self.borders[number]),)
        axis = variable.axis or 0
        shape = (*variable.shape[:axis], *length, *variable.shape[axis + 1 :])
        if (
            part
            and part.source.dtype == "S1"
            and part.source.shape[:-1] == shape[:-1]
            and shape[-1:] > part.source.shape[-1:]
        ):
            # Its strings are shorter than those of other files.
            return padded(variable.form.source(_relying(part), shape), shape, np.zeros((), "S1"))
        if part and part.source.shape != shape:
            raise RefusedError(
                f"{part.subject}: its shape is {part.source.shape}, where the index says {shape}"
            )
        return variable.form.source(part and _relying(part), shape)


class _KeptOnce(Derived):
    """A variable without the joined dimension. Unless that was done before, a read compares all the files."""

    def __init__(self, variable: Joined, token: str, remote: bool) -> None:
        self._variable, self._token, self._remote = variable, token, remote
        self.shape, self.dtype = variable.shape, variable.form.dtype

    @property
    def leaves(self) -> tuple[StoredDataset, ...]:
        return self._variable.leaves

    @property
    def token(self) -> str:
        return self._token

    def grid(self, axis: int) -> Grid:
        alike = [leaf for leaf in self.leaves if leaf.shape == self.shape]
        return alike[0].grid(axis) if alike else Grid(1)

    def read(self, patterns: Sequence[Pattern], settings: Settings) -> NDArray[Any]:
        parts, owner = self._variable.parts, self._variable.owner
        first = parts[owner]
        if first is None or (first.source.shape, first.source.dtype) != (self.shape, self.dtype):
            raise RefusedError("the index is damaged: a variable differs from its description")
        values = read(_relying(first).source, patterns, settings)
        if not self._variable.checked:
            expected = digest(values, first)

            def compare(other: DatasetInfo) -> None:
                if digest(read(_relying(other).source, patterns, settings), other) != expected:
                    raise differs_from(other, first)

            visit_all(compare, list(filter(None, parts[owner + 1 :])), self._remote, settings)
        return values


def differs_from(other: DatasetInfo, first: DatasetInfo) -> RefusedError:
    return RefusedError(
        f"{other.subject}: its values differ from those of {first.subject}, though it is not on the joined "
        "dimension; if it is not needed, name it in drop_variables"
    )
