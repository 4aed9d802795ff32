"""From described datasets to their views."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..cf.attributes import as_h5py_shows
from ..cf.conversion import Conversion
from ..cf.encoding import is_netcdf_fill
from ..cf.options import Member, ValueOptions
from ..hints import Settings
from ..manifest.dataset import StoredDataset
from ..manifest.model import Variable
from ..manifest.mosaic import Source
from ..manifest.tree import Location, Tree, as_variable
from ..manifest.versions import relying_on
from ..selection.selection import Selection
from ..storage.threads import fan_out
from .datasets import check_reader
from .view import View


def describe_all(locations: Sequence[Location]) -> list[Variable]:
    """Describe each dataset. Neighbours in one file take one visit to it, and slow files go side by side."""
    visits: list[tuple[Tree, list[str]]] = []
    for _, neighbours in itertools.groupby(locations, lambda location: id(location.tree)):
        trees, names = zip(*neighbours, strict=True)
        visits.append((trees[0], list(names)))
    concurrency = locations[0].tree.settings.concurrency
    described = fan_out(lambda visit: visit[0].describe(visit[1]), visits, concurrency)
    return [as_variable(member) for members in described for member in members]


def make_view(dataset: Variable, options: ValueOptions, settings: Settings) -> View:
    """Return the view of all of one dataset."""
    source = relying_on(dataset.source, dataset.attrs, options.relied_on)
    return whole_view(source, dataset.subject, conversion_of(dataset, options), settings)


def conversion_of(dataset: Variable, options: ValueOptions) -> Conversion:
    member = Member(dataset.subject, as_h5py_shows(dataset.attrs), has_netcdf_fill(dataset))
    return options.conversion(dataset.source.dtype, member)


def whole_view(source: Source, subject: str, conversion: Conversion, settings: Settings) -> View:
    """Return the view of all of a source, for a front end that has its own conversion."""
    if settings.reader == "direct":
        for leaf in source.leaves:
            check_reader(leaf, source.dtype, settings)
    return View(source, Selection.everything(source.shape), conversion, settings, subject)


def has_netcdf_fill(dataset: Variable) -> bool:
    """Tell whether netCDF's default fill value marks the dataset's missing elements."""
    return dataset.is_netcdf or is_netcdf_fill(_fill(dataset.source))


def _fill(source: Source) -> Any:
    if not isinstance(source, StoredDataset):
        return source.fill
    if source.fill is None:
        return None
    return np.frombuffer(source.fill, source.stored_dtype)[0]
