"""The netCDF data model of a file: groups of variables on named dimensions."""

from __future__ import annotations

import itertools
import posixpath
from collections.abc import Collection, Container, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..errors import MissingGroupError, RefusedError, message_of, warn
from ..manifest.dataset import StoredDataset
from ..manifest.mosaic import Source, padded
from ..manifest.tree import (
    NOT_A_COORDINATE,
    Contents,
    DatasetInfo,
    Dimension,
    GroupMember,
    Location,
    Unreadable,
    walk,
)
from ..manifest.types import is_string
from .attributes import KINDS, as_netcdf_shows
from .dimensions import Numbering, Scope
from .encoding import default_fill

# Links can make a few groups appear under very many paths.
_MOST_REPEATS = 10_000
_DEEPEST = 100


class Variable(NamedTuple):
    dimensions: tuple[str, ...]
    source: Source  # of the dimensions' shape
    unpadded: Source
    subject: str
    attributes: dict[str, Any]
    type_name: str | None  # of a user-defined type
    is_netcdf: bool


class Group(NamedTuple):
    variables: dict[str, Variable]
    attributes: dict[str, Any]
    unlimited: set[str]
    dimensions: dict[str, int]  # the sizes of its own, and not of those that it inherits


class _Ancestry(NamedTuple):
    """What a group inherits from those above it."""

    identities: tuple[Hashable, ...] = ()
    scope: Scope | None = None
    dimensions: tuple[Dimension, ...] = ()
    types: tuple[tuple[str, np.dtype[Any]], ...] = ()  # the nearest first


@dataclass(frozen=True)
class GroupOptions:
    """With `phony_dims="sort"`, phony dimensions are numbered as netCDF does, which takes a walk over the
    whole file. With that or "access", the names that NeXus and HDF-EOS give to axes are not used.
    """

    nested: bool = False  # whether to read the groups below too
    phony_dims: str | None = None
    dropped: Collection[str] = ()  # variables that need not be readable
    attributes: Container[str] | None = None  # only these are read
    strict: bool = False  # whether a variable that cannot be read is an error
    lossless: bool = False  # the same, but only if it has values, or for an attribute that affects them


def read_groups(location: Location, options: GroupOptions) -> dict[str, Group]:
    """Return the group at `location`, and any below it, by their paths. Warn once of what is left out."""
    tree, path = location.tree, posixpath.normpath("/" + location.name.lstrip("/"))
    reader = _Reader(Location(tree, path), options)
    reader.visit("/", _Ancestry())
    if path not in reader.groups:
        try:
            tree.contents(path)  # raises the error that says why
        except (KeyError, ValueError) as error:
            raise (MissingGroupError if isinstance(error, KeyError) else RefusedError)(
                message_of(error)
            ) from None
    if reader.left_out:
        warn(f"left out of {tree.file.path!r}: {'; '.join(reader.left_out)}")
    return reader.groups


def _within(path: str, ancestor: str) -> bool:
    return (path + "/").startswith(ancestor.rstrip("/") + "/")


class _Reader:
    def __init__(self, location: Location, options: GroupOptions) -> None:
        self._tree, self._path = location
        self._options, self._sort = options, options.phony_dims == "sort"
        self._numbering = Numbering(count_real=self._sort)
        self._visits, self._distinct = 0, set[Hashable]()
        self._types: list[tuple[str, np.dtype[Any]]] | None = None
        self.groups: dict[str, Group] = {}
        self.left_out: list[str] = []

    def _wants(self, path: str) -> bool:
        return path == self._path or (self._options.nested and _within(path, self._path))

    def visit(self, path: str, above: _Ancestry) -> None:
        wanted = self._wants(path)
        contents = self._tree.contents(path, above.dimensions, self._options.attributes if wanted else ())
        if contents.identity in above.identities and not _within(self._path, path):
            if wanted:
                self.left_out.append(f"{path!r} (it links back to a group above it)")
            return
        self._visits += 1
        self._distinct.add(contents.identity)
        if self._visits - len(self._distinct) > _MOST_REPEATS or len(above.identities) >= _DEEPEST:
            raise RefusedError(
                f"{contents.subject}: groups nest over {_DEEPEST} deep, or recur over {_MOST_REPEATS} times"
            )
        scope = Scope(above.scope, self._numbering, contents.dimensions)
        axes = {name: member.axes for name, member in contents.datasets.items()}
        if self._options.phony_dims in ("access", "sort"):
            axes = {name: each._replace(named=()) for name, each in axes.items()}
        scope.provide_for(axes.values())
        # Naming can add phony dimensions, so it is done in every group, for numbers that never vary.
        dimensions = {name: scope.dimensions_of(each) for name, each in axes.items()}
        here = _Ancestry(
            (*above.identities, contents.identity),
            scope,
            (*above.dimensions, *contents.dimensions),
            (*contents.types.items(), *above.types),
        )
        if wanted:
            self.groups[path] = Group(
                self._variables(path, contents, dimensions, here),
                as_netcdf_shows(contents.attributes),
                {name for name, dimension in scope.own.items() if dimension.unlimited},
                {name: dimension.size for name, dimension in scope.own.items()},
            )
        for name in contents.groups:
            child = posixpath.join(path, name)
            if _within(self._path, child) or self._wants(child) or (self._sort and not self.groups):
                self.visit(child, here)

    def _leave_out(self, path: str, unreadable: Unreadable) -> None:
        member, attribute, cause, has_values = unreadable
        name, options = member.removeprefix(NOT_A_COORDINATE), self._options
        if name in options.dropped:
            return
        what = f"the attribute {attribute!r} of " * bool(attribute) + repr(
            posixpath.join(path, member) if member else path
        )
        needed = bool(member) and attribute in KINDS if attribute else has_values
        if (options.strict and (not attribute or options.attributes is not None)) or (
            options.lossless and needed
        ):
            advice = f"; drop_variables={name!r} opens the rest" * options.lossless
            raise RefusedError(f"{what} in {self._tree.file.path!r} cannot be read: {cause}{advice}")
        self.left_out.append(f"{what} ({cause})")

    def _variables(
        self, path: str, contents: Contents, dimensions: dict[str, list[Dimension]], here: _Ancestry
    ) -> dict[str, Variable]:
        for unreadable in contents.unreadable:
            self._leave_out(path, unreadable)
        variables = {}
        for name, member in contents.datasets.items():
            if not member.is_variable:
                continue
            attributes = as_netcdf_shows(member.info.attributes)
            source = _padded(member, tuple(dimension.size for dimension in dimensions[name]), attributes)
            if source is None:
                self._leave_out(path, Unreadable(name, None, "it is short, and its fill value is unreadable"))
                continue
            variables[name.removeprefix(NOT_A_COORDINATE)] = Variable(
                tuple(dimension.name for dimension in dimensions[name]),
                source,
                member.info.source,
                member.info.subject,
                attributes,
                self._type_name(member.info, here),
                member.info.is_netcdf,
            )
        return variables

    def _type_name(self, info: DatasetInfo, here: _Ancestry) -> str | None:
        stored = info.source if isinstance(info.source, StoredDataset) else info.source.virtual
        dtype = stored.stored_dtype if stored else info.source.dtype
        if not (dtype.names or dtype.metadata):
            return None
        # netCDF's types hold throughout a file. The walk is made only if no group above has this one.
        elsewhere = self._all_types() if info.is_netcdf and not is_string(dtype) else ()
        types = itertools.chain(here.types, elsewhere)
        return next((name for name, each in types if (each, each.metadata) == (dtype, dtype.metadata)), None)

    def _all_types(self) -> Iterator[tuple[str, np.dtype[Any]]]:
        if self._types is None:
            self._types = [item for _, contents in walk(self._tree, "/") for item in contents.types.items()]
        yield from self._types


def _padded(member: GroupMember, shape: tuple[int, ...], attributes: dict[str, Any]) -> Source | None:
    source, padding, declared = member.info.source, member.padding, attributes.get("_FillValue")
    if shape == source.shape:
        return source
    # HDF5's own fill value is not set where netCDF's filling is off.
    if isinstance(declared, np.generic) and declared.dtype == source.dtype:
        padding = np.asarray(declared, source.dtype)
    elif member.info.is_netcdf and (default := default_fill(source.dtype)) is not None and not padding:
        padding = default
    return None if padding is None else padded(source, shape, padding)
