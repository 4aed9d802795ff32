"""Cutting a write into several files, which the named file joins in virtual datasets."""

from __future__ import annotations

import operator
from collections.abc import Mapping

from ..manifest.model import Variable
from ..read.view import View
from .aligning import even_borders
from .outputs import Output
from .planning import plan_file
from .saving import FilePlan
from .shard_files import shard_names
from .variables import group_of, to_write, values_of


def shard(
    whole: FilePlan, variables: Mapping[str, Variable], count: int
) -> tuple[dict[str, Variable], list[FilePlan]]:
    """Return the variables of the joining file, and the plans of its shards.

    `whole` is the plan for one file, which tells the chunks. Single values stay in the joining file.
    """
    target = whole.output.target
    if isinstance(count, bool) or operator.index(count) < 1:
        raise ValueError(f"cannot write {target.path!r}: shards is a number from 1 up, not {count!r}")
    names = shard_names(target, count)
    joining = dict(variables)
    parts: list[dict[str, Variable]] = [{} for _ in names]
    for content in whole.contents:
        path, shape, chunks = content.destination.name, content.destination.shape, content.destination.chunks
        variable = variables[path]
        if not shape or 0 in shape:
            continue
        if shape[0] < count:
            raise ValueError(f"{variable.subject}: {shape[0]} rows cannot fill {count} shards")
        if variable.encoding["options"].get("maxshape") is not None:
            raise ValueError(f"{variable.subject}: shards cannot grow, so they take no maxshape")
        borders = even_borders(shape[0], count, chunks[0] if chunks else 1)
        joining[path] = variable._replace(encoding={**variable.encoding, "shards": (names, borders)})
        for number, members in enumerate(parts):
            members[path] = _part(variable, slice(borders[number], borders[number + 1]), chunks)

    plans = []
    for name, members in zip(names, parts, strict=True):
        if members:
            output = Output(target.sibling(name), "w", whole.output.settings)
            plans.append(plan_file(output, group_of(members)))
    return joining, plans


def _part(variable: Variable, rows: slice, chunks: tuple[int, ...] | None) -> Variable:
    given, encoding = values_of(variable), variable.encoding
    values = given.index(rows) if isinstance(given, View) else given[rows]
    options = {**encoding["options"], "chunks": chunks and tuple(map(min, chunks, values.shape))}
    return to_write(
        values,
        variable.attrs,
        subject=variable.subject,
        packing=encoding["packing"],
        filters=encoding["filters"],
        options=options,
    )
