"""Cutting a write into several files, which the named file joins in virtual datasets."""

from __future__ import annotations

import operator
from dataclasses import replace

from ..read.view import View
from .aligning import even_borders
from .layouts import Create, Join, Layout, Step
from .outputs import Output
from .saving import FilePlan
from .shard_files import shard_names


def shard(plan: FilePlan, count: int) -> tuple[FilePlan, list[FilePlan]]:
    """Return the plan of the joining file, and those of its shards. Single values stay in the former."""
    target = plan.output.target
    if isinstance(count, bool) or operator.index(count) < 1:
        raise ValueError(f"cannot write {target.path!r}: shards is a number from 1 up, not {count!r}")
    names = shard_names(target, count)

    assert isinstance(plan.layout, Layout)
    steps: list[Step] = []
    whole, cut = [], []
    for step, content in zip(plan.layout.steps, plan.contents, strict=True):
        assert isinstance(step, Create)
        subject, chunks = content.packing.subject, content.destination.chunks
        if not step.shape or 0 in step.shape:
            steps.append(step)
            whole.append(content)
            continue
        if step.shape[0] < count:
            raise ValueError(f"{subject}: {step.shape[0]} rows cannot fill {count} shards")
        if step.options.get("maxshape") is not None:
            raise ValueError(f"{subject}: shards cannot grow, so they take no maxshape")
        borders = even_borders(step.shape[0], count, chunks[0] if chunks else 1)
        steps.append(Join(step, names, borders))
        cut.append((step, content, borders))

    shards = []
    for number, name in enumerate(names if cut else ()):
        output = Output(target.sibling(name), "w", plan.output.settings)
        parts, contents = [], []
        with output.dry_run() as writer:
            for step, content, borders in cut:
                given, rows = content.array, slice(borders[number], borders[number + 1])
                array = given.index(rows) if isinstance(given, View) else given[rows]
                chunks = content.destination.chunks
                options = {**step.options, "chunks": chunks and tuple(map(min, chunks, array.shape))}
                parts.append(replace(step, shape=array.shape, options=options))
                contents.append(content._replace(destination=writer.create(parts[-1]), array=array))
        shards.append(FilePlan(output, Layout(tuple(parts)), contents))
    return FilePlan(plan.output, Layout(tuple(steps)), whole), shards
