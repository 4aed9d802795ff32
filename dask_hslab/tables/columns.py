"""A stored table as columns: where the elements of each lie, and what they mean."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa
from numpy.typing import NDArray

from ..cf.attributes import PACKING, PLACEHOLDERS, VALID_RANGE
from ..cf.conversion import Conversion
from ..cf.encoding import Encoding
from ..errors import HslabError, RefusedError
from ..hints import Settings
from ..manifest.model import Variable
from ..manifest.versions import relying_on
from ..read.joining import whole_view
from ..read.view import View
from .meanings import Meaning, either

_DECIDING = (*PLACEHOLDERS, *VALID_RANGE, *PACKING, "units", "calendar")


class Elements(NamedTuple):
    """A dataset whose first axis is the rows; or a `field` of its records, or one `item` of such a field."""

    view: View
    field: str | None = None
    item: int | None = None

    def pick(self, rows: NDArray[Any]) -> NDArray[Any]:
        if self.field is not None:
            rows = rows[self.field]
        if self.item is not None:
            rows = rows[:, self.item]
        return rows


@dataclass(frozen=True)
class Column:
    """`encoding` masks and unpacks the stored values, and `mask` is a dataset that says which are missing."""

    name: Hashable
    subject: str
    values: Elements
    meaning: Meaning
    encoding: Encoding | None = None
    mask: Elements | None = None
    is_nullable: bool = False  # whether pandas needs its nullable type for such numbers
    attributes: Mapping[str, Any] = field(default_factory=dict)  # those that joined columns must agree on

    @property
    def length(self) -> int:
        return self.values.view.shape[0]

    @property
    def inputs(self) -> list[Elements]:
        return [self.values] if self.mask is None else [self.values, self.mask]

    @property
    def token(self) -> str:
        """All that decides its values, but for the views, which many columns may share."""
        inputs = [(elements.field, elements.item) for elements in self.inputs]
        return f"{self.name!r}{inputs}{self.meaning}{self.encoding}{self.is_nullable}"

    def to_arrow(self, rows: Mapping[View, NDArray[Any]]) -> pa.Array:
        """Convert the same rows of each of its inputs."""
        values = self.values.pick(rows[self.values.view])
        missing = None
        if self.mask:
            missing = self.mask.pick(rows[self.mask.view]) != 0
        if self.encoding:
            missing = either(missing, self.encoding.missing(values))
            values = self.encoding.unpack(values)
        with blaming(self.subject):
            return self.meaning.to_arrow(values, missing)

    def read_whole(self) -> pa.Array:
        return self.to_arrow({elements.view: elements.view.read() for elements in self.inputs})


@dataclass(frozen=True)
class StoredTable:
    """Columns are described only when they are wanted, so one that cannot be read is in nobody's way.

    `index` has the names of the columns that label the rows, each with its name as a level of the index.
    """

    subject: str
    columns: Mapping[Hashable, Callable[[], Column]]
    index: Mapping[Hashable, Hashable] = field(default_factory=dict)


def view_of(variable: Variable, settings: Settings) -> View:
    """Return the view of the stored elements."""
    source = relying_on(variable.source, variable.attrs, _DECIDING)
    return whole_view(source, variable.subject, Conversion.unchanged(source.dtype), settings)


def column_subject(name: Hashable, table: str) -> str:
    return f"the column {name!r} of {table}"


@contextmanager
def blaming(subject: str) -> Iterator[None]:
    """Name the column in an error about its type or its values."""
    try:
        yield
    except HslabError:
        raise
    except ValueError as error:
        raise RefusedError(f"{subject}: {error}; with columns= you can leave it out") from None
