"""The source of a joined variable: a tile for each place, made from its file's part when it is read."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ..errors import RefusedError
from ..manifest.dataset import StoredDataset
from ..manifest.model import Variable
from ..manifest.mosaic import Mosaic, Outline, Source, padded
from ..read.sources import Repeated
from ..selection.patterns import Indices
from .forms import RELIED_ON
from .parts import attribute_key
from .repeats import Compared, Comparison


class Showing(Protocol):
    """How each file's part is shown. Its repr goes into dask names."""

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def fill(self) -> NDArray[Any] | None: ...

    def source(self, part: Variable) -> Source: ...


class Tiling(NamedTuple):
    """Tile `i` is from the file numbered `files[i]`. The files lack the `new_axes`."""

    files: Indices
    corners: Indices
    lengths: Indices
    new_axes: tuple[int, ...]


class Samples(NamedTuple):
    """A source for each way in which the files store a variable, and which of them stands for each file."""

    sources: Sequence[Source]
    of_files: Callable[[], Mapping[int, int] | Sequence[int]]


@dataclass(frozen=True, eq=False)
class FileTiles:
    """`parts` are by the number of the file, and `name`, if there is one, changes when any does."""

    shape: tuple[int, ...]
    tiling: Tiling
    parts: Mapping[int, Variable | None]
    samples: Samples
    name: str
    repeats: Mapping[int, Sequence[int]]  # the files that must hold the same as that of a tile
    comparison: Comparison | None = None

    @property
    def spreads(self) -> bool:
        """Whether a part stands for several steps along an axis that it lacks."""
        return bool((self.tiling.lengths[:, self.tiling.new_axes] > 1).any())

    def mosaic(self, showing: Showing) -> Mosaic:
        _, corners, lengths, new_axes = self.tiling
        samples, spreads = self.samples.sources, self.spreads
        if spreads:
            samples = [Repeated(sample, (1,) * len(new_axes)) for sample in samples]
        outline = Outline(
            corners=corners,
            lengths=lengths,
            new_axes=() if spreads else new_axes,
            source_of=partial(self.source_of, showing, spreads),
            samples=samples,
            sample_of_each=self._sample_of_each,
            name=partial(self._token, showing),
        )
        return Mosaic(self.shape, _background(showing), (), outline=outline)

    def _token(self, showing: Showing) -> str:
        """Say which file lies where, and how it is shown and compared."""
        name = self.name or [_token_of(part) for part in self.parts.values() if part]
        compat = self.comparison and self.comparison.compat
        text = ascii([name, str(showing), compat, self.repeats])
        return hashlib.sha256(text.encode() + self.tiling.files.tobytes()).hexdigest()

    def _sample_of_each(self) -> list[int]:
        of_files = self.samples.of_files()
        return [of_files[number] for number in self.tiling.files.tolist()]

    def source_of(self, showing: Showing, spreads: bool, tile: int) -> Source:
        number = int(self.tiling.files[tile])
        source = self.compared(showing, tile, self.repeats.get(number, ()))
        if spreads:
            return Repeated(source, tuple(self.tiling.lengths[tile, self.tiling.new_axes].tolist()))
        return source

    def compared(self, showing: Showing, tile: int, others: Sequence[int]) -> Source:
        """Return the part that a tile shows, which on reading is compared with those in other files."""
        lengths = self.tiling.lengths[tile].tolist()
        shape = tuple([length for axis, length in enumerate(lengths) if axis not in self.tiling.new_axes])
        first = self.parts[int(self.tiling.files[tile])]
        if first is None:
            return Mosaic(shape, _background(showing), ())
        if not (others and self.comparison):
            return _fitted(showing, first, shape)
        parts = [first, *filter(None, (self.parts[other] for other in others))]
        return Compared(
            [(_fitted(showing, part, shape), part) for part in parts], self.comparison, showing.fill
        )


def _token_of(part: Variable) -> str:
    return f"{part.source.token}{part.is_netcdf}{sorted(map(ascii, attribute_key(part.attrs, RELIED_ON)))}"


def _background(showing: Showing) -> NDArray[Any]:
    return np.zeros((), showing.dtype) if showing.fill is None else showing.fill


def _fitted(showing: Showing, part: Variable, shape: tuple[int, ...]) -> Source:
    source = showing.source(part)
    if source.shape == shape:
        return source
    if source.dtype == "S1" and source.shape[:-1] == shape[:-1] and source.shape[-1:] < shape[-1:]:
        return padded(source, shape, np.zeros((), "S1"))  # its strings are shorter than other files'
    raise RefusedError(f"{part.subject}: its shape is {source.shape}, where the index says {shape}")


def samples_of(parts: Mapping[int, Variable]) -> Samples:
    """Datasets that are stored alike have one sample. Any other source is its own."""
    places: dict[Hashable, int] = {}
    sources: list[Source] = []
    of_files = {}
    for number, part in parts.items():
        source = part.source
        key: Hashable = number
        if isinstance(source, StoredDataset):
            key = (
                source.layout,
                source.chunks,
                source.filters,
                source.stored_dtype,
                source.file.fallback_reason,
            )
        if key not in places:
            places[key] = len(sources)
            sources.append(source)
        of_files[number] = places[key]
    return Samples(sources, of_files.copy)
