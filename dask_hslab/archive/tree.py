"""An archive as a Tree with one group, in which each variable is one source over all the files."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from ..cf.attributes import as_arrays
from ..errors import RefusedError
from ..hints import Settings
from ..manifest.concatenation import Concatenation, Sources
from ..manifest.dataset import StoredDataset
from ..manifest.derived import Values
from ..manifest.flat import group_at, member_at
from ..manifest.model import Dimension, Group, Variable
from ..manifest.mosaic import Mosaic, Source, padded
from ..selection.patterns import Indices
from ..storage.file import File
from .arranging import ConcatSpec
from .encodings import CommonEncoding
from .metadata import Part
from .repeats import Compared


class Tiling(NamedTuple):
    """Tile `i` is from the file numbered `files[i]`. The files lack the first `stacked` axes."""

    files: Indices
    corners: Indices
    lengths: Indices
    stacked: int


class JoinedVariable(NamedTuple):
    """`attributes` are those in its `owner`, the first file that has it."""

    dimensions: tuple[str, ...]
    shape: tuple[int, ...]
    attributes: Mapping[str, Any]
    is_netcdf: bool
    owner: int
    encoding: CommonEncoding  # for xarray
    masked: CommonEncoding  # for the options `mask` and `scale`
    samples: tuple[StoredDataset, ...]  # one for each way in which the files store it
    parts: Mapping[int, Part | None]  # by the number of the file
    tiling: Tiling | None = None
    values: Values | None = None  # in place of a tiling
    repeats: Mapping[int, Sequence[int]] = {}  # the files that must hold the same as that of a tile

    def compared(self, first: int, others: Sequence[int]) -> Source:
        """Return the part in one file, which on reading is compared with those in others."""
        tiling, fill = cast(Tiling, self.tiling), np.zeros((), self.encoding.dtype)
        return _Sources(self.parts, tiling, {first: others}, self.encoding, fill)[
            tiling.files.tolist().index(first)
        ]


class Archive(NamedTuple):
    shown: str  # names the files in messages
    token: str
    spec: ConcatSpec
    joined: tuple[str, ...]  # the dimensions along which the files lie
    attributes: Mapping[str, Any]
    unlimited: Collection[str]
    variables: Mapping[str, JoinedVariable]
    order: Sequence[int]  # the numbers of the files as they are joined; an index keeps only the first


@dataclass(frozen=True, eq=False)
class ArchiveTree:
    """`file` is the saved index, or else the first file."""

    file: File
    settings: Settings
    archive: Archive

    def describe(self, names: Sequence[str]) -> list[Variable | Group]:
        root = self._root(masked=True)
        return [member_at(root, name, self.archive.shown) for name in names]

    def netcdf_group(self, path: str, nested: bool = False, phony_dims: str | None = None) -> Group:
        return group_at(self._root(masked=False), path, self.archive.shown)

    def _root(self, masked: bool) -> Group:
        archive = self.archive
        dimensions: dict[str, Dimension] = {}
        variables = {}
        for name, variable in archive.variables.items():
            for dimension, size in zip(variable.dimensions, variable.shape, strict=True):
                dimensions.setdefault(dimension, Dimension(dimension, size, dimension in archive.unlimited))
            dims = tuple(dimensions[dimension] for dimension in variable.dimensions)
            variables[name] = self._variable(name, dims, variable.masked if masked else variable.encoding)
        subject = f"'/' in {archive.shown}"
        return Group("/", as_arrays(archive.attributes), variables, dimensions, subject, archive.token)

    def _variable(self, name: str, dims: tuple[Dimension, ...], encoding: CommonEncoding) -> Variable:
        variable = self.archive.variables[name]
        source: Source | None = variable.values
        if tiling := variable.tiling:
            fill = np.zeros((), encoding.dtype) if encoding.fill is None else encoding.fill
            repeats = variable.repeats if self.archive.spec.compare else {}
            sources: Sources = _Sources(variable.parts, tiling, repeats, encoding, fill)
            source = Concatenation(
                variable.shape,
                fill,
                sources,
                tiling.corners,
                tiling.lengths,
                tuple(range(tiling.stacked)),
                [sample.as_type(encoding.dtype) for sample in variable.samples],
                f"{self.archive.token}{name}{encoding}",
            )
        assert source
        attributes = as_arrays(encoding.attributes(variable.attributes))
        subject = f"{'/' + name!r} in {self.archive.shown}"
        return Variable(dims, source, attributes, {}, subject, variable.is_netcdf)


@dataclass(frozen=True, eq=False)
class _Sources:
    """The source of each tile, made when it is read."""

    parts: Mapping[int, Part | None]
    tiling: Tiling
    repeats: Mapping[int, Sequence[int]]
    encoding: CommonEncoding
    fill: np.ndarray[Any, Any]

    def __getitem__(self, tile: int) -> Source:
        number = int(self.tiling.files[tile])
        shape = tuple(self.tiling.lengths[tile, self.tiling.stacked :].tolist())
        if (first := self.parts[number]) is None:
            return Mosaic(shape, self.fill, ())
        parts = [first, *filter(None, (self.parts[other] for other in self.repeats.get(number, ())))]
        sources = [(self._source(part, shape), part) for part in parts]
        return Compared(sources) if sources[1:] else sources[0][0]

    def _source(self, part: Part, shape: tuple[int, ...]) -> Source:
        source = self.encoding.source(part)
        if source.dtype == "S1" and source.shape[:-1] == shape[:-1] and source.shape[-1:] < shape[-1:]:
            return padded(source, shape, np.zeros((), "S1"))  # its strings are shorter than other files'
        if source.shape != shape:
            raise RefusedError(f"{part.subject}: its shape is {source.shape}, where the index says {shape}")
        return source
