"""The join: it places the files, and makes one variable of the parts of each."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..cf.attributes import as_arrays
from ..cf.refusals import PREPROCESS, JoinError, UnalignedError
from ..cf.units import TIME_STEPS
from ..hints import Settings
from ..manifest.derived import Values
from ..manifest.model import Variable
from .arranging import BOTH_LABELS, Arranger, Extent, JoinedDimension, box_of, in_order
from .assembling import Assembler
from .forms import Form, common_encoding, masked_form
from .inputs import InputFile
from .listing import ResultGroups, with_all_coordinates
from .parts import all_alike
from .places import Places, check_cover, overlap_error
from .repeats import Comparison
from .spec import ConcatSpec
from .tiles import FileTiles, Tiling, samples_of
from .tree import Archive, Recipe
from .variables import VariableGatherer, VariableParts


def join_files(files: Sequence[InputFile], spec: ConcatSpec, settings: Settings) -> Archive:
    """Join the groups of many files, and those below them."""
    return _Join(files, spec, settings).archive()


def before_aligning(
    files: Sequence[InputFile], spec: ConcatSpec, settings: Settings
) -> tuple[list[str], list[int]]:
    """Return the dimensions that put the files in their places, which are not aligned; and that order."""
    gatherer = VariableGatherer(files, spec, settings)
    variables = gatherer.variables(range(len(files)))
    layout = _arranger(files, gatherer, variables, spec).place_by_labels()
    return list(layout), in_order(len(files), layout)


def _arranger(
    files: Sequence[InputFile],
    gatherer: VariableGatherer,
    variables: Mapping[str, VariableParts],
    spec: ConcatSpec,
) -> Arranger:
    """Return what places the files, having told it of each file's labels and fields."""
    labels = {}
    precisions = {}
    not_fields = set()
    for path, variable in variables.items():
        if variable.has_labels or variable.is_coordinate or variable.bounded:
            not_fields.add(path)
        name = variable.dimensions[0] if variable.is_axis else path
        if variable.has_labels and name not in labels:
            labels[name] = variable.labels()
            precisions[name] = variable.precision
    extents = []
    for number, (file, listing) in enumerate(zip(files, gatherer.listings, strict=True)):
        extent = Extent(
            path=file.file.path,
            position=file.position,
            sizes={name: dimension.size for name, dimension in listing.dimensions.items()},
            unlimited={name for name, dimension in listing.dimensions.items() if dimension.unlimited},
            fields={path: axes for path, axes in listing.axes.items() if path not in not_fields},
            labels={name: arrays[number] for name, arrays in labels.items() if number in arrays},
        )
        extents.append(extent)
    return Arranger(extents, precisions, spec)


class _Join:
    """One join. Making it places the files, and `archive` then joins their variables."""

    def __init__(self, files: Sequence[InputFile], spec: ConcatSpec, settings: Settings) -> None:
        self._files, self._spec, self._settings = files, spec, settings
        self._gatherer = VariableGatherer(files, spec, settings)
        self._variables = self._gatherer.variables(range(len(files)))
        arranger = _arranger(files, self._gatherer, self._variables, spec)
        self._extents = arranger.files
        self._layout = arranger.arrange()
        self._order = in_order(len(files), self._layout)
        if self._order != sorted(self._order):  # units and attributes are the first file's in this order
            self._variables = self._gatherer.variables(self._order)
        self._paths = [file.file.path for file in files]
        self._shown = repr(self._paths[self._order[0]])
        if len(files) > 1:
            self._shown += f" and {len(files) - 1} more"
        versions = [spec.group, *(file.file.token for file in files)]
        self._token = hashlib.sha256(ascii(versions).encode()).hexdigest()
        self._sizes = self._checked_sizes()
        self._groups = ResultGroups([self._gatherer.listings[number] for number in self._order], self._sizes)
        self._gainable = dict(reversed(self._layout.items()))  # a later dimension goes before an earlier one
        if {spec.data_vars, spec.coords} <= {None, "minimal"}:
            self._gainable = {name: along for name, along in self._gainable.items() if along.new}
        self._known_places: dict[Hashable, Places] = {}

    def archive(self) -> Archive:
        self._check_choices()
        variables, recipes = {}, {}
        for path, parts in self._variables.items():
            if joined := self._joined(parts):
                variables[path], recipes[path] = joined
        for name, labels in self._spec.labels.items():
            variables[name], recipes[name] = self._labelled(name, labels)
        return Archive(
            root=self._groups.root(variables, self._shown, self._token),
            recipes=recipes,
            spec=self._spec,
            joined=tuple(self._layout),
            new=tuple(name for name, along in self._layout.items() if along.new),
            dimensions=self._groups.dimensions,
            order=self._order,
            shown=self._shown,
            files=self._files,
        )

    def _has_strings(self, variable: VariableParts) -> bool:
        """netCDF keeps a string as characters along a last axis, which each file sizes as it needs."""
        dimensions = variable.dimensions
        return variable.first.source.dtype == "S1" and bool(dimensions) and dimensions[-1] not in self._layout

    def _checked_sizes(self) -> dict[str, int]:
        """Return the length of each dimension. One that is not joined must be the same in all files."""
        sizes = {name: along.size for name, along in self._layout.items()}
        seen_in: dict[str, int] = {}
        for path, variable in self._variables.items():
            shapes: dict[tuple[tuple[str, ...], tuple[int, ...]], int] = {}
            for number, part in variable.parts.items():
                shapes.setdefault((self._gatherer.listings[number].axes[path], part.source.shape), number)
            first, expected = variable.first, variable.dimensions
            fixed = slice(-1 if self._has_strings(variable) else None)
            for (dimensions, shape), number in shapes.items():
                subject = variable.parts[number].subject
                if len(dimensions) != len(expected) or dimensions[fixed] != expected[fixed]:
                    fact = f"{subject}: it is on {dimensions}, unlike {first.subject}, on {expected}"
                    raise JoinError(fact, PREPROCESS)
                for name, size in zip(dimensions[fixed], shape[fixed], strict=True):
                    other = seen_in.setdefault(name, number)
                    if sizes.setdefault(name, size) != size and name not in self._layout:
                        raise UnalignedError(
                            f"{subject}: the dimension {name!r} has the length {size}, "
                            f"and {sizes[name]} in {self._paths[other]!r}",
                            *([BOTH_LABELS] if name in self._extents[number].labels else []),
                        )
            is_on_twice = any(expected.count(name) > 1 for name in self._layout.keys() & expected)
            is_namesake = path in self._layout and self._layout[path].new and not variable.has_labels
            if is_on_twice or is_namesake:
                raise JoinError(
                    f"{first.subject}: on {expected}, it cannot be joined along {[*self._layout]}"
                )
        return sizes

    def _check_choices(self) -> None:
        for option, choice in ("data_vars", self._spec.data_vars), ("coords", self._spec.coords):
            if not isinstance(choice, frozenset):
                continue
            for name in sorted(choice):
                variable = self._variables.get(name)
                if variable is None or variable.is_coordinate != (option == "coords"):
                    raise ValueError(f"{self._shown}: {name!r} is not among the {option} of the files")

    def _gains(self, variable: VariableParts, name: str, along: JoinedDimension) -> bool:
        """Tell whether a variable gets a joined dimension that it lacks."""
        if name in variable.dimensions or not variable.parts.keys() <= along.starts.keys():
            return False
        if variable.path in self._layout or variable.is_axis:
            return variable.path == name
        if variable.bounded and not self._spec.stacks_bounds:
            return self._gains(variable.bounded, name, along)
        choice = self._spec.coords if variable.is_coordinate else self._spec.data_vars
        if along.new and not variable.is_coordinate and (choice is None or name in self._variables):
            return True
        if isinstance(choice, frozenset):
            return variable.path in choice
        if choice in (None, "minimal"):
            # Scalar coordinates and bounds that differ between stacked files lie along the new dimension.
            is_asked = choice is None or self._spec.compat != "override"
            is_short = variable.is_coordinate and (variable.has_labels or variable.bounded is not None)
            return along.new and is_short and is_asked and self._differs_along(variable, name)
        return choice == "all" or self._differs_along(variable, name)

    def _differs_along(self, variable: VariableParts, name: str) -> bool:
        others = [along.starts for other, along in self._layout.items() if other != name]
        rows = defaultdict(list)
        for number in variable.parts:
            rows[tuple([starts.get(number) for starts in others])].append(number)
        return variable.differs(rows.values(), self._settings)

    def _places(self, variable: VariableParts, names: list[str]) -> Places:
        """Most variables are in the same files, and on the same joined dimensions."""
        key = tuple(variable.parts), tuple(names)
        if key not in self._known_places:
            boxes = {
                number: box_of(number, self._extents[number], self._layout, names)
                for number in variable.parts
            }
            places = Places(boxes, [self._sizes[name] for name in names])
            if self._spec.join != "outer":
                check_cover(places.shown, self._paths, names)
            self._known_places[key] = places
        return self._known_places[key]

    def _axes(self, variable: VariableParts, added: Sequence[str]) -> list[tuple[str, int]]:
        """Return the dimension and the length of each axis of the result."""
        axes = [(name, self._sizes.get(name, 0)) for name in (*added, *variable.dimensions)]
        if self._has_strings(variable):
            listings = self._gatherer.listings
            last_axes = set()
            for number, part in variable.parts.items():
                dimensions = listings[number].axes[variable.path]
                last_axes.add((dimensions[-1], part.source.shape[-1]))
            name = variable.dimensions[-1] if len(last_axes) == 1 else f"{variable.path}_characters"
            axes[-1] = name, max(size for _, size in last_axes)
        return axes

    def _joined(self, variable: VariableParts) -> tuple[Variable, Recipe] | None:
        """Return None for a variable that compat="minimal" leaves out."""
        added = tuple(name for name, along in self._gainable.items() if self._gains(variable, name, along))
        axes = self._axes(variable, added)
        shape = tuple(size for _, size in axes)
        joined = {axis: name for axis, (name, _) in enumerate(axes) if name in self._layout}
        places = self._places(variable, list(joined.values()))
        may_be_left_out = self._spec.compat == "minimal" and not variable.is_axis
        if may_be_left_out and variable.differs(places.files.values(), self._settings):
            return None
        if places.overlap and added and not variable.stored:
            self._gatherer.hold([variable])  # a fixed field, which files that are cut unlike all repeat
        if places.overlap and not variable.stored:
            later, earlier = places.overlap
            raise overlap_error(self._paths[later], self._paths[earlier], list(joined.values()))

        form = variable.form(places.has_gaps and all(shape))
        if variable.is_mapping and not all_alike(variable.parts.values(), ["GeoTransform"]):
            form = form._replace(void=(*form.void, "GeoTransform"))
        comparison = self._comparison(variable, is_on_all=len(joined) == len(self._layout))
        content: Values | FileTiles
        if variable.stored:
            form, content = Assembler(variable, shape, list(joined), places, comparison).assembled(form)
            masked = form
        else:
            content = self._tiles(variable, shape, list(joined), len(added), places, comparison)
            masked = masked_form(form, list(variable.kinds.values()))
        own = self._gatherer.listings[variable.owner].variables[variable.path].attrs
        attrs = with_all_coordinates([own, *(kind.attrs for kind in variable.kinds.values())])
        recipe = Recipe(
            owner=variable.owner,
            attrs=attrs,
            form=form,
            masked_form=masked,
            content=content,
            parts=variable.parts,
            added=added,
            is_coordinate=variable.is_coordinate,
        )
        result = Variable(
            dims=tuple(self._groups.dimension(name, size) for name, size in axes),
            source=recipe.source(form),
            attrs=form.attributes(attrs),
            encoding=common_encoding(list(variable.parts.values()), form),
            subject=f"{'/' + variable.path!r} in {self._shown}",
            is_netcdf=variable.first.is_netcdf,
        )
        return result, recipe

    def _comparison(self, variable: VariableParts, is_on_all: bool) -> Comparison | None:
        """Return how the parts that lie in one place are compared, or None if the first is trusted."""
        rule = self._spec.join if variable.is_axis else self._spec.compat
        if rule == "override":
            return None
        option = "coords" if variable.is_coordinate else "data_vars"
        return Comparison(variable.path, self._spec.compat, "" if is_on_all else option)

    def _tiles(
        self,
        variable: VariableParts,
        shape: tuple[int, ...],
        axes: list[int],
        added: int,
        places: Places,
        comparison: Comparison | None,
    ) -> FileTiles:
        count = len(places.shown) if all(shape) else 0
        corners = np.zeros((count, len(shape)), np.int64)
        lengths = corners + np.array(shape, np.int64)
        corners[:, axes] = places.starts[:count]
        lengths[:, axes] = places.lengths[:count]
        files = np.array(list(places.shown)[:count], np.int64)
        tiling = Tiling(files, corners, lengths, new_axes=tuple(range(added)))
        name = "" if self._files[variable.owner].is_altered else self._token + variable.path
        repeats = places.repeats if comparison else {}
        return FileTiles(shape, tiling, variable.parts, samples_of(variable.parts), name, repeats, comparison)

    def _labelled(self, name: str, labels: NDArray[Any]) -> tuple[Variable, Recipe]:
        """Return the coordinate of labels that the user gave."""
        size = self._sizes[name]
        if len(labels) != size:
            raise ValueError(f"concat_dim has {len(labels)} labels for {name!r}, which has the length {size}")
        labels, attrs = _as_stored(labels)
        values, form = Values(labels), Form("store", labels.dtype)
        variable = Variable(
            (self._groups.dimension(name, size),), values, attrs, subject=f"{name!r} of concat_dim"
        )
        return variable, Recipe(self._order[0], attrs, form, form, values, {}, (), True)


def _as_stored(labels: NDArray[Any]) -> tuple[NDArray[Any], dict[str, Any]]:
    """Return labels as a file would hold them, and their attributes."""
    kind = labels.dtype.kind
    if kind in "biuf":
        return labels, {}
    if kind not in "Mm":
        return np.array(list(map(str, labels)), np.dtype(object, metadata={"vlen": str})), {}
    counts = labels.astype(f"{kind}8[ns]").view(np.int64)
    step = next(name for name, length in TIME_STEPS.items() if not (counts % length).any())
    attrs = {"units": f"{step} since 1970-01-01"}
    if kind == "m":
        attrs = {"units": step, "dtype": "timedelta64[ns]"}
    return counts // TIME_STEPS[step], as_arrays(attrs)
