"""Each variable across all the files: its parts, its role, and the values of those that are short."""

from __future__ import annotations

import math
import posixpath
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..cf.attributes import CELL_BOUNDS, PROJECTION
from ..cf.clock import Clock, clock_of, common_clock
from ..cf.conversion import NOT_A_TIME
from ..cf.meaning import Meant, check_projection, mapping_names, mappings_of
from ..hints import Settings
from ..manifest.model import Variable
from ..manifest.mosaic import everything
from ..read.sources import read
from ..storage.threads import fan_out
from .forms import STORAGE, Form, choose_form
from .inputs import SHORT_TIMES, InputFile, ValueReader, find, holds_labels, resolve, with_clock_of
from .labels import Interned, precision_of, same_labels, same_values
from .listing import GroupListing
from .parts import DECIDING, attribute_key, check_grid_mapping, check_meanings, check_types, kinds_among
from .spec import ConcatSpec

_BUT_UNITS = DECIDING - {"units"}


class VariableParts:
    """A variable's part in each file that has it, by the number of the file and in the order of the join."""

    def __init__(self, path: str, parts: dict[int, Variable], dimensions: tuple[str, ...]) -> None:
        self.path, self.parts, self.dimensions = path, parts, dimensions
        self.owner = next(iter(parts))
        self.first = parts[self.owner]
        self.clocks = _clocks(parts.values())
        self.clock = _one_clock(self.clocks)
        self.kinds = kinds_among(parts, _BUT_UNITS if self.clocks else DECIDING)
        self.is_coordinate = False
        self.is_mapping = False
        self.has_labels = False  # of its dimension, or one label
        self.bounded: VariableParts | None = None  # the coordinate whose bounds it is
        self.stored: dict[int, NDArray[Any]] = {}  # if it is kept in memory
        self._in_form: dict[Hashable, dict[int, NDArray[Any]]] = {}

    @property
    def is_axis(self) -> bool:
        """Whether it is the coordinate of its first dimension."""
        dims = self.first.dims
        return self.has_labels and bool(dims) and dims[0].name == posixpath.basename(self.path)

    def form(self, has_gaps: bool) -> Form:
        if not has_gaps:
            return self._whole_form
        return choose_form(list(self.parts.values()), list(self.kinds.values()), self.clock, has_gaps=True)

    @cached_property
    def _whole_form(self) -> Form:
        return choose_form(list(self.parts.values()), list(self.kinds.values()), self.clock, has_gaps=False)

    @cached_property
    def precision(self) -> float:
        """A single holds a date to a day or so, and days must not be taken for each other."""
        return precision_of([] if self.clock else [kind.source.dtype for kind in self.kinds.values()])

    def values(self, form: Form) -> dict[int, NDArray[Any]]:
        """Return each file's values of a variable in memory. Files that are alike share an array."""
        if form.change == "store" and all(kind.source.dtype == form.dtype for kind in self.kinds.values()):
            return self.stored
        key = form.change, form.dtype, form.clock
        if key not in self._in_form:
            self._in_form[key] = self._converted(form)
        return self._in_form[key]

    def _converted(self, form: Form) -> dict[int, NDArray[Any]]:
        """Files that store the variable alike are converted in one go, whatever their origins of time."""
        alike: dict[Hashable, list[int]] = defaultdict(list)
        for place, (number, part) in enumerate(self.parts.items()):
            steps = None
            if self.clocks:
                steps = self.clocks[place].step, self.clocks[place].calendar
            key = part.source.dtype, part.is_netcdf, attribute_key(part.attrs, STORAGE), steps
            alike[key].append(number)
        converted: dict[int, NDArray[Any]] = {}
        for numbers in alike.values():
            parts = [self.parts[number] for number in numbers]
            arrays = form.convert([self.stored[number] for number in numbers], parts)
            converted.update(zip(numbers, arrays, strict=True))
        return converted

    def labels(self) -> dict[int, NDArray[Any]]:
        """Return each file's values so that they compare and sort, with NaN for what is missing."""
        form = self.form(has_gaps=False)
        attrs = self.first.attrs
        is_marked = any(name in attrs and np.all(attrs[name] == attrs[name]) for name in STORAGE)
        if form.change == "store" and is_marked and form.dtype.kind in "iuf":
            unpacking = Form("unpack", form.dtype)
            form = unpacking._replace(dtype=unpacking.conversion(self.first).dtype)
        values = self.values(form)
        distinct = {id(array): array for array in values.values()}
        interned = Interned()
        labels = {}
        for identity, array in distinct.items():
            if form.clock and form.dtype.kind == "i" and NOT_A_TIME in array.ravel().tolist():
                labels[identity] = np.full(array.shape, np.nan)
            elif form.dtype == "S1" and array.ndim > self.is_axis:
                labels[identity] = interned(_as_strings(array))
            else:
                labels[identity] = interned(array)
        return {number: labels[id(array)] for number, array in values.items()}

    def differs(self, groups: Iterable[Sequence[int]], settings: Settings) -> bool:
        """Tell whether the values differ within any of these lists of files. This may read them."""
        form = self.form(has_gaps=False)
        same = same_labels if self.has_labels else same_values

        def values_in(number: int) -> NDArray[Any]:
            if self.stored:
                values = self.values(form)[number]
            else:
                source = form.source(self.parts[number])
                values = read(source, everything(source.shape), settings)
            if values.dtype == "S1" and values.ndim:
                return _as_strings(values)
            return values

        for first, *others in groups:
            if others:
                ours = values_in(first)
                if not all(same(ours, values_in(other), self.precision) for other in others):
                    return True
        return False


def _as_strings(characters: NDArray[Any]) -> NDArray[Any]:
    rows = characters.reshape(math.prod(characters.shape[:-1]), characters.shape[-1])
    strings = np.array([row.tobytes().rstrip(b"\0") for row in rows], "S")
    return strings.reshape(characters.shape[:-1])


def _clocks(parts: Iterable[Variable]) -> list[Clock]:
    """Return the clock of each part, or none unless all have one."""
    clocks = []
    for part in parts:
        if part.source.dtype.kind not in "iuf":
            return []
        clock = clock_of(part.attrs)
        if clock is None:
            return []
        clocks.append(clock)
    return clocks


def _one_clock(clocks: Sequence[Clock]) -> Clock | None:
    if not clocks:
        return None
    if _are_alike(clocks):
        return clocks[0]
    return common_clock(clocks)


def _are_alike(clocks: Sequence[Clock]) -> bool:
    return all(clocks[0].is_like(clock) for clock in set(clocks))


class VariableGatherer:
    """Finds the variables of all files, and reads those that the join keeps in memory."""

    def __init__(self, files: Sequence[InputFile], spec: ConcatSpec, settings: Settings) -> None:
        self._files, self._spec, self._settings = files, spec, settings
        self.listings = [GroupListing(file.group) for file in files]
        self._values = [dict(file.values) for file in files]
        self._reader = ValueReader()

    def variables(self, order: Sequence[int]) -> dict[str, VariableParts]:
        """Return the variables, having checked that each means the same in all files."""
        found: dict[str, dict[int, Variable]] = defaultdict(dict)
        for number in order:
            for path, variable in self.listings[number].variables.items():
                found[path][number] = variable
        bounds = _give_bounds_their_clocks(found)
        variables = {
            path: VariableParts(path, parts, self.listings[next(iter(parts))].axes[path])
            for path, parts in found.items()
        }
        for path, coordinate in bounds.items():
            variables[path].bounded = variables[coordinate]
        _share_clocks(variables.values())
        self._find_coordinates(variables)
        self._check(variables)
        self.hold([variable for variable in variables.values() if self._is_kept_in_memory(variable)])
        return variables

    def _find_coordinates(self, variables: Mapping[str, VariableParts]) -> None:
        """A variable that any file calls a coordinate is one."""
        paths = {path for file in self._files for path in file.coordinates}
        if self._spec.coordinate_links:
            paths |= self._named_as_coordinates(variables)
        for path, variable in variables.items():
            name = posixpath.basename(path)
            is_named = path in paths or path in self._spec.dimensions
            variable.has_labels = holds_labels(name, variable.first, [name] if is_named else [])
            variable.is_coordinate = path in paths or variable.is_axis

    def _named_as_coordinates(self, variables: Mapping[str, VariableParts]) -> set[str]:
        """Return the paths that the attributes of variables and of groups name as coordinates."""
        links = self._spec.coordinate_links
        paths: set[str] = set()
        for variable in variables.values():
            for kind in variable.kinds.values():
                paths.update(resolve(kind.attrs, variable.path, variables, *links))
        for listing in self.listings:
            for path, group in listing.groups.items():
                if "coordinates" in group.attrs:
                    paths.update(resolve(group.attrs, posixpath.join(path, ""), variables, "coordinates"))
        return paths

    def _check(self, variables: Mapping[str, VariableParts]) -> None:
        mappings = {
            find(name, variable.path, variables)
            for variable in variables.values()
            for kind in variable.kinds.values()
            for name in mapping_names(kind.attrs)
        }
        for path, variable in variables.items():
            variable.is_mapping = check_grid_mapping(variable.parts, path in mappings)
            if not variable.is_mapping:
                check_meanings(variable.kinds, bool(variable.clocks), partial(self._mappings_of, path))
            check_types(variable.kinds)
        stated: dict[str, dict[Hashable, Meant]] = defaultdict(dict)
        for listing in self.listings:
            for path, group in listing.groups.items():
                if key := attribute_key(group.attrs, PROJECTION):
                    stated[path].setdefault(key, Meant(group.subject, group.attrs))
        for groups in stated.values():
            first, *others = groups.values()
            for other in others:
                check_projection(first, other)

    def _mappings_of(self, path: str, number: int) -> list[Mapping[str, Any]]:
        variables = self.listings[number].variables

        def look_up(name: str) -> Mapping[str, Any] | None:
            found = find(name, path, variables)
            return variables[found].attrs if found else None

        return mappings_of(variables[path].attrs, look_up)

    def _is_kept_in_memory(self, variable: VariableParts) -> bool:
        if variable.has_labels or all(variable.path in self._values[number] for number in variable.parts):
            return True
        if not variable.clocks:
            return False
        sizes = (math.prod(part.source.shape) for part in variable.parts.values())
        return variable.bounded is not None or max(sizes) <= SHORT_TIMES

    def hold(self, variables: Sequence[VariableParts]) -> None:
        """Keep variables in memory, and read what is not yet there."""
        unread = defaultdict(list)
        for variable in variables:
            for number in variable.parts:
                if variable.path not in self._values[number]:
                    unread[number].append(variable)

        def read_in(number: int) -> None:
            with self._files[number].file.opening():
                for variable in unread[number]:
                    source = variable.parts[number].source
                    self._values[number][variable.path] = self._reader(source, self._settings)

        fan_out(read_in, unread, self._settings.concurrency)
        for variable in variables:
            variable.stored = {number: self._values[number][variable.path] for number in variable.parts}


def _give_bounds_their_clocks(found: Mapping[str, dict[int, Variable]]) -> dict[str, str]:
    """Change the parts that are bounds of a time. Return the coordinate of all that are bounds."""
    coordinates = {}
    for path, parts in found.items():
        known: dict[Hashable, list[str]] = {}
        for number, part in parts.items():
            if "bounds" not in part.attrs and "climatology" not in part.attrs:
                continue
            key = id(part.attrs.get("bounds")), id(part.attrs.get("climatology"))
            if key not in known:
                known[key] = [name for name in resolve(part.attrs, path, found, *CELL_BOUNDS) if name != path]
                coordinates.update(dict.fromkeys(known[key], path))
            if not clock_of(part.attrs):
                continue
            for bounds in known[key]:
                if number in found[bounds]:
                    found[bounds][number] = with_clock_of(part, found[bounds][number])
    return coordinates


def _share_clocks(variables: Iterable[VariableParts]) -> None:
    """A time and its bounds get one clock, if some files count either in another way."""
    families = defaultdict(list)
    for bounds in variables:
        if bounds.clocks and bounds.bounded and bounds.bounded.clocks:
            families[bounds.bounded].append(bounds)
    for time, bounds_of_time in families.items():
        family = [time, *bounds_of_time]
        if not all(_are_alike(member.clocks) for member in family):
            clock = common_clock([clock for member in family for clock in member.clocks])
            for member in family:
                member.clock = clock
