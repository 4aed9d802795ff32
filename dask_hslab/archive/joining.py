"""From the metadata of files to their archive: each variable's tiles, and its one encoding."""

from __future__ import annotations

import contextlib
import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..cf.attributes import CELL_BOUNDS, linked_variables
from ..cf.encoding import default_fill
from ..cf.units import TIME_STEPS, time_units
from ..errors import RefusedError
from ..manifest.dataset import StoredDataset
from ..manifest.derived import Values
from .arranging import Box, ConcatSpec, Extent, Placement, arrange, box_of, check_tiling
from .encodings import (
    STORAGE,
    CommonEncoding,
    attribute_key,
    check_joinable,
    choose_encoding,
    distinct,
    masked_encoding,
    shared_clock,
)
from .labels import UnalignedError, precision_of, same_values, unified
from .metadata import DECIDING, FileMetadata, Part
from .repeats import differs_from
from .times import GREGORIAN, NO_TIME, Clock
from .tree import Archive, JoinedVariable, Tiling

_MOST_SAMPLES = 64


class _Variable:
    """A variable's part in each file that has it, by the number of the file."""

    def __init__(self, name: str, parts: dict[int, Part]) -> None:
        self.name, self.parts, self.listed = name, parts, list(parts.values())
        self.first, self.clock = self.listed[0], shared_clock(self.listed)
        self.in_memory = all(part.values is not None for part in self.listed)
        self._converted: dict[Any, NDArray[Any]] = {}
        for other in distinct(self.listed, DECIDING - {"units"} if self.clock else DECIDING)[1:]:
            check_joinable(self.first, other)

    @cached_property
    def encoding(self) -> CommonEncoding:
        return choose_encoding(self.listed, False, self.clock)

    @cached_property
    def precision(self) -> float:
        """A single holds a date to a day or so, and days must not be taken for each other."""
        return precision_of(*() if self.clock else {part.source.dtype for part in self.listed})

    def values(self, part: Part, encoding: CommonEncoding) -> NDArray[Any]:
        assert part.values is not None
        key = id(part.values), id(part.attributes), encoding.change, encoding.dtype, encoding.clock
        if key not in self._converted:
            # Many files hold the same numbers in the same way, and differ only in the origin of their time.
            units = time_units(part.attributes["units"]) if encoding.clock else None
            stored = (
                key[0],
                attribute_key(part.attributes, STORAGE),
                part.is_netcdf,
                units and units.multiple,
                *key[2:],
            )
            if stored not in self._converted:
                self._converted[stored] = encoding.decode(part.values, part)
            self._converted[key] = encoding.finish(self._converted[stored], part)
        return self._converted[key]

    def labels(self) -> dict[int, NDArray[Any]]:
        """Return each file's values so that they compare and sort, with NaN for what is missing."""
        encoding, said = self.encoding, self.first.attributes
        marked = any(name in said and np.all(said[name] == said[name]) for name in STORAGE)
        if encoding.change == "store" and marked and encoding.dtype.kind in "iuf":
            encoding = CommonEncoding("unpack", encoding.dtype)
            encoding = encoding._replace(dtype=encoding.conversion(self.first).dtype)
        arrays = unified([self.values(part, encoding) for part in self.listed], self.precision)
        if encoding.clock and encoding.dtype.kind == "i":
            arrays = [np.full(each.shape, np.nan) if NO_TIME in each else each for each in arrays]
        return dict(zip(self.parts, arrays, strict=True))


def join_files(
    files: Sequence[FileMetadata],
    positions: Sequence[tuple[int, ...]],
    spec: ConcatSpec,
    all_attributes: Callable[[int], Mapping[str, Mapping[str, Any]]],
) -> Archive:
    """Join the files. `all_attributes` reads those of one file."""
    variables = _variables(files, range(len(files)))
    extents = _extents(files, positions, variables, spec)
    layout = arrange(extents, spec)
    starts = [along.starts for along in layout.values()]
    order = sorted(range(len(files)), key=lambda number: [each.get(number, math.inf) for each in starts])
    if order != sorted(order):  # units and attributes are those of the first file in this order
        variables = _variables(files, order)
    known = {number: file.attributes for number, file in enumerate(files)}

    def attributes_of(number: int, name: str) -> Mapping[str, Any]:
        if name not in known[number]:
            known[number] = all_attributes(number)
        return known[number][name]

    sizes, joined = _sizes(variables, extents, layout), {}
    bounded = {name for each in variables.values() for name in linked_variables(each.first.attributes)}
    for name, variable in variables.items():
        owner = next(iter(variable.parts))
        attributes = attributes_of(owner, name)
        if name not in bounded:  # bounds whose time was dropped need its units
            attributes = {**attributes, **variable.first.attributes}
        joined[name] = _Joiner(variable, extents, layout, sizes, spec).joined(owner, attributes)
    shown = f"{files[order[0]].file.path!r}" + f" and {len(files) - 1} more" * (len(files) > 1)
    token = hashlib.sha256(ascii([spec.group, spec.compare, *(each.file.token for each in files)]).encode())
    unlimited = {name for file in files for name in file.unlimited}
    own = attributes_of(order[0], "")
    for name, labels in spec.labels.items():
        joined[name] = _labelled(name, labels, sizes[name], order[0])
    return Archive(shown, token.hexdigest(), spec, tuple(layout), own, unlimited, joined, order)


def _labelled(name: str, labels: NDArray[Any], size: int, owner: int) -> JoinedVariable:
    """Return the coordinate of labels that the user gave."""
    if len(labels) != size:
        raise ValueError(f"concat_dim has {len(labels)} labels for {name!r}, which has the length {size}")
    attributes = {}
    if labels.dtype.kind in "Mm":
        kind = labels.dtype.kind
        counts = labels.astype(f"{kind}8[ns]").view(np.int64)
        step = next(name for name, length in TIME_STEPS.items() if not (counts % length).any())
        labels, duration = counts // TIME_STEPS[step], {"units": step, "dtype": "timedelta64[ns]"}
        attributes = duration if kind == "m" else {"units": f"{step} since 1970-01-01"}
    elif labels.dtype.kind not in "biuf":
        labels = np.array(list(map(str, labels)), np.dtype(object, metadata={"vlen": str}))
    encoding = CommonEncoding("store", labels.dtype)
    return JoinedVariable(
        (name,), (size,), attributes, False, owner, encoding, encoding, (), {}, None, Values(labels)
    )


def _variables(files: Sequence[FileMetadata], order: Sequence[int]) -> dict[str, _Variable]:
    parts: dict[str, dict[int, Part]] = defaultdict(dict)
    for number in order:
        for name, part in files[number].parts.items():
            parts[name][number] = part
    variables = {name: _Variable(name, each) for name, each in parts.items()}
    for time in variables.values():
        names = linked_variables(time.first.attributes, *CELL_BOUNDS) if time.clock else ()
        together = [time, *(variables[name] for name in names if name in variables)]
        if together[1:] and (clock := shared_clock(*(each.listed for each in together))):
            for each in together:
                each.clock = clock
    return variables


def _extents(
    files: Sequence[FileMetadata],
    positions: Sequence[tuple[int, ...]],
    variables: Mapping[str, _Variable],
    spec: ConcatSpec,
) -> list[Extent]:
    bounds = {n for each in variables.values() for n in linked_variables(each.first.attributes, *CELL_BOUNDS)}
    labels = {
        name: each.labels()
        for name, each in variables.items()
        if each.in_memory
        and each.first.dimensions in ((), (name,))
        and (each.first.is_coordinate or name in spec.dimensions)
    }
    extents = []
    for number, (file, position) in enumerate(zip(files, positions, strict=True)):
        sizes, fields = dict[str, int](), {}
        for name, part in file.parts.items():
            sizes.update(zip(part.dimensions, part.source.shape, strict=True))
            if not (part.is_coordinate or name in bounds or name in labels):
                fields[name] = part.dimensions
        own = {name: each[number] for name, each in labels.items() if number in each}
        extents.append(Extent(file.file.path, position, sizes, file.unlimited, fields, own))
    return extents


def _sizes(
    variables: Mapping[str, _Variable], files: Sequence[Extent], layout: Mapping[str, Placement]
) -> dict[str, int]:
    """Return the length of each dimension. One that is not joined must be the same in all files."""
    sizes = {name: (along.size, "") for name, along in layout.items()}
    for variable in variables.values():
        first = variable.first
        # netCDF keeps a string as characters along a last axis, which each file names and sizes as it needs.
        is_text = first.source.dtype == "S1" and first.dimensions[-1:] not in ((), *zip(layout))
        fixed = slice(-1 if is_text else None)
        shapes = {(part.dimensions, part.source.shape): n for n, part in reversed(variable.parts.items())}
        for (dimensions, shape), number in sorted(shapes.items(), key=lambda item: item[1]):
            subject = variable.parts[number].subject
            if (len(dimensions), dimensions[fixed]) != (len(first.dimensions), first.dimensions[fixed]):
                raise RefusedError(
                    f"{subject}: it is on {dimensions}, unlike {first.subject}, on {first.dimensions}; "
                    "make them agree with preprocess"
                )
            for name, size in zip(dimensions[fixed], shape[fixed], strict=True):
                expected, seen_in = sizes.setdefault(name, (size, files[number].path))
                if size != expected and name not in layout:
                    raise UnalignedError(
                        f"{subject}: the dimension {name!r} has the length {size}, "
                        f"and {expected} in {seen_in!r}"
                    )
        if any(first.dimensions.count(name) > 1 for name in layout) or (
            variable.name in layout and layout[variable.name].new and first.dimensions
        ):
            raise RefusedError(
                f"{first.subject}: on {first.dimensions}, it cannot be joined along {[*layout]}"
            )
    return {name: size for name, (size, _) in sizes.items()}


class _Joiner:
    """Puts the parts of one variable in their places."""

    def __init__(
        self,
        variable: _Variable,
        files: Sequence[Extent],
        layout: Mapping[str, Placement],
        sizes: Mapping[str, int],
        spec: ConcatSpec,
    ) -> None:
        self._variable, self._files, self._layout, self._spec = variable, files, layout, spec
        first = variable.first
        self._stacked = [name for name in [*layout][::-1] if self._is_stacked(name, layout[name])]
        self._dimensions = (*self._stacked, *first.dimensions)
        self._joined = [name for name in self._dimensions if name in layout]
        self._shape = tuple(sizes.get(name, 0) for name in self._dimensions)
        if first.source.dtype == "S1" and first.dimensions and first.dimensions[-1] not in layout:
            axes = {(part.dimensions[-1], part.source.shape[-1]) for part in variable.listed}
            name = first.dimensions[-1] if len(axes) == 1 else f"{variable.name}_characters"
            self._dimensions = (*self._dimensions[:-1], name)
            self._shape = (*self._shape[:-1], max(size for _, size in axes))
        self._boxes: dict[Box, list[int]] = defaultdict(list)
        for number in variable.parts:
            self._boxes[box_of(number, files[number], layout, self._joined)].append(number)

    def _is_stacked(self, name: str, along: Placement) -> bool:
        """A new dimension is given to data variables, and to scalar coordinates that differ along it."""
        variable = self._variable
        if not along.new or not variable.parts.keys() <= along.starts.keys():
            return False
        if variable.name in self._layout:
            return variable.name == name
        if not variable.first.is_coordinate:
            return True
        if variable.first.dimensions or not variable.in_memory:
            return False
        labels = {(along.starts[n], id(self._files[n].labels[variable.name])) for n in variable.parts}
        return len(labels) == len(dict(labels)) and len({label for _, label in labels}) > 1

    def joined(self, owner: int, attributes: Mapping[str, Any]) -> JoinedVariable:
        variable, encoding, shape = self._variable, self._variable.encoding, self._shape
        boxes = [box for box in self._boxes if all(length for _, length in box) and all(shape)]
        axes = [self._dimensions.index(name) for name in self._joined]
        corners = np.zeros((len(boxes), len(shape)), np.int64)
        lengths = corners + np.array(shape, np.int64)
        corners[:, axes], lengths[:, axes] = np.reshape(boxes, (len(boxes), len(axes), 2)).transpose(2, 0, 1)
        numbers, samples = [self._boxes[box][0] for box in boxes], _samples(variable.listed)
        described = self._dimensions, shape, attributes, variable.first.is_netcdf, owner
        if variable.in_memory:
            spans = zip(boxes, corners.tolist(), (corners + lengths).tolist(), strict=True)
            encoding, array, dates = self._in_memory({box: (*map(slice, *ends), ...) for box, *ends in spans})
            values = Values(array, samples[:1], dates)
            return JoinedVariable(*described, encoding, encoding, samples[:1], variable.parts, None, values)
        check_tiling(boxes, [self._files[number].path for number in numbers], self._joined)
        if sum(map(math.prod, lengths.tolist())) < math.prod(shape):
            encoding = choose_encoding(variable.listed, True, variable.clock)
        tiling = Tiling(np.array(numbers, np.int64), corners, lengths, len(self._stacked))
        repeats = {first: others for first, *others in self._boxes.values() if others}
        masked = masked_encoding(encoding, variable.listed)
        return JoinedVariable(*described, encoding, masked, samples, variable.parts, tiling, None, repeats)

    def _in_memory(
        self, places: Mapping[Box, Any]
    ) -> tuple[CommonEncoding, NDArray[Any], NDArray[Any] | None]:
        """Return the encoding and the values; and exact dates, where counting anew has rounded them."""
        variable, encoding = self._variable, self._variable.encoding
        values, holders = self._assembled(encoding, places)
        if (holders < 0).any():
            encoding = choose_encoding(variable.listed, True, variable.clock)
            values, _ = self._assembled(encoding, places)
        if not encoding.clock:
            return encoding, values, None
        dates = None
        if (
            values.dtype.kind == "f"
            and encoding.clock.calendar in GREGORIAN
            and (values * 1024 % 1 > 0).any()
        ):
            clock = Clock(1, 0, encoding.clock.calendar, "nanoseconds since 1970-01-01")
            with contextlib.suppress(RefusedError):  # beyond NumPy's range, cftime rounds them anyway
                exact = CommonEncoding("recount", np.dtype(np.int64), np.array(NO_TIME), clock)
                dates = self._assembled(exact, places, compare=False)[0].view("M8[ns]")
        if (values != values if values.dtype.kind == "f" else values == NO_TIME).any():
            return encoding, values, dates
        with np.errstate(invalid="ignore"):
            as_stored = values.astype(stored := variable.first.source.dtype)
        if (as_stored == values).all() and not (as_stored == default_fill(stored)).any():
            values = as_stored
        return encoding._replace(dtype=values.dtype, fill=None), values, dates

    def _assembled(
        self, encoding: CommonEncoding, places: Mapping[Box, Any], compare: bool = True
    ) -> tuple[NDArray[Any], NDArray[np.int32]]:
        """Return the values, and for each the number of the first file that holds it, or -1."""
        variable, is_axis = self._variable, self._variable.first.dimensions == (self._variable.name,)
        compare &= self._spec.align if is_axis else self._spec.compare
        values, holders = np.zeros(self._shape, encoding.dtype), np.full(self._shape, -1, np.int32)
        if encoding.fill is not None:
            values[...] = encoding.fill
        for box, place in places.items():
            ours, held = values[place], holders[place]
            arrays: dict[int, tuple[int, NDArray[Any]]] = {}
            for number in self._boxes[box]:
                array = variable.values(variable.parts[number], encoding)
                arrays.setdefault(id(array), (number, array))
            for number, array in arrays.values():
                theirs, taken = array.reshape(ours.shape), held >= 0
                if not taken.any():
                    ours[...], held[...] = theirs, number
                    continue
                if compare and not same_values(ours[taken], theirs[taken], variable.precision, is_axis):
                    raise differs_from(variable.parts[number], variable.parts[held.max()], is_axis)
                ours[~taken], held[~taken] = theirs[~taken], number
        return values, holders


def _samples(parts: Sequence[Part]) -> tuple[StoredDataset, ...]:
    alike: dict[Any, StoredDataset] = {}
    for leaf in (leaf for part in parts for leaf in part.source.leaves):
        if len(leaf.shape) == len(parts[0].dimensions):
            key = leaf.layout, leaf.chunks, leaf.filters, leaf.stored_dtype, leaf.file.fallback_reason
            alike.setdefault(key, leaf)
    return tuple(alike.values())[:_MOST_SAMPLES]
