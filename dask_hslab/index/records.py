"""The JSON records of an index, as docs/index-format.md specifies them. msgspec checks what is read."""

from __future__ import annotations

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct

Count: TypeAlias = Annotated[int, Meta(ge=0, lt=2**60)]
Shape: TypeAlias = Annotated[tuple[Count, ...], Meta(max_length=64)]
Width: TypeAlias = Literal[2, 4, 8]


class Record(Struct, omit_defaults=True, frozen=True, gc=False):
    pass


class Array(Record, frozen=True):
    type: Any
    shape: Shape
    data: bytes | list[str]  # bytes are in base64


Attributes: TypeAlias = dict[str, str | Array]


class FileRecord(Record, frozen=True):
    path: str
    size: Count
    position: Shape = ()
    mtime_ns: int | None = None
    ctime_ns: int | None = None
    etag: str = ""
    last_modified: str = ""
    head_crc: int | None = None
    metadata_crc: int | None = None


class StorageRecord(Record, frozen=True):
    name: str
    type: Any
    layout: Literal["chunked", "contiguous", "other"]
    chunks: Shape | None = None
    filters: tuple[tuple[Count, tuple[Annotated[int, Meta(ge=0, lt=2**32)], ...], str], ...] = ()
    fill: bytes | None = None
    heap: tuple[Count, Width, Width, bytes] | None = None


class FormRecord(Record, frozen=True):
    change: Literal["store", "unpack", "mask", "recount"]
    type: Any
    gap: Array | None = None
    units: str | None = None
    calendar: str | None = None
    void: tuple[str, ...] = ()


class TilingRecord(Record, frozen=True):
    stacked: Count
    count: Count
    table: bytes


class VariableRecord(Record, frozen=True):
    name: str
    dimensions: tuple[str, ...]
    shape: Shape
    attributes: Attributes
    netcdf: bool
    owner: Count
    form: FormRecord
    masking: FormRecord
    storages: list[StorageRecord]
    tiling: Count | None = None
    values: Array | None = None
    dates: Array | None = None


class OptionsRecord(Record, frozen=True):
    group: str
    dropped: list[str]
    dimensions: tuple[str | None, ...]
    nested: bool = False
    compare: bool = True
    align: bool = True
    labels: dict[str, Array] = {}


class Description(Record, frozen=True):
    version: int
    options: OptionsRecord
    joined: tuple[str, ...]
    unlimited: list[str]
    attributes: Attributes
    variables: list[VariableRecord]
    tilings: list[TilingRecord]
    files: list[FileRecord]
    first: Count = 0
    projections: bool = False


class MeaningRecord(Record, frozen=True):
    attributes: Attributes
    netcdf: bool
    dimensions: tuple[str, ...] = ()
    coordinate: bool = False


class PartRecord(Record, frozen=True):
    storage: Count
    meaning: Count
    shape: Shape
    address: Count | None = None
    stride: Count = 0
    table: tuple[Count, Count, Count] | None = None
    padded: Shape | None = None
    padding: Array | None = None
    held: Count | None = None
    digest: str = ""


class Parts(Record, frozen=True):
    storages: list[StorageRecord]
    meanings: list[MeaningRecord]
    parts: list[PartRecord | None]
    held: list[Array] = []
