"""Evaluating a condition on one block of samples, reading as little as it can."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..selection.blocks import Sizes, spans_of
from ..selection.patterns import Indices
from ..selection.selection import Selection
from . import operators
from .columns import DatasetNode
from .nodes import Constant, Operation, QueryNode, SampleReduction
from .parsing import Expression
from .vectors import Flags, SampleBatch, concatenate, reduce

# The elements that are worked on at once, so that what is widened stays small and in the CPU's cache.
_PIECE = 2**19
# Up to this many bytes a sample, testing decided samples again costs less than picking out the others.
_CHEAP = 16


@dataclass(frozen=True, eq=False)
class Program:
    """A bound condition. Dask slices it like a boolean vector.

    `tiles` has the sizes in which to cut the samples of the columns that do not fit a block.
    """

    root: QueryNode
    expression: Expression
    shape: tuple[int]
    tiles: Mapping[str, tuple[Sizes, ...]]
    block_size: int
    token: str
    dtype = np.dtype(bool)
    ndim = 1

    def __getitem__(self, key: Any) -> Flags:
        selection = Selection.everything(self.shape).index(key)
        rows = selection.patterns[0].listed()
        with self.expression.explaining(), np.errstate(all="ignore"):
            flags = np.zeros(0, bool)
            if len(rows):
                flags = _BlockEvaluator(self).where(True, self.root, rows)
        return selection.arrange(flags)

    def __dask_tokenize__(self) -> str:
        return self.token


class _Remembered(NamedTuple):
    rows: Indices
    values: SampleBatch


class _BlockEvaluator:
    """Evaluates nodes on the samples of one block, and remembers what it read for the terms that follow.

    Rows are ascending sample numbers, and never empty.
    """

    def __init__(self, program: Program) -> None:
        self._program = program
        self._memory: dict[Hashable, _Remembered] = {}
        self._held = 0  # the bytes in `_memory`

    def where(self, truth: bool, node: QueryNode, rows: Indices) -> Flags:
        """Tell for which rows `node` is `truth`. Asking no more lets an unknown term settle a sample too."""
        if isinstance(node, Operation):
            if node.function is operators.negation:
                return self.where(not truth, node.operands[0], rows)
            if node.function is operators.conjunction:
                return self._where_terms(truth, node.operands, rows, needs_all=truth)
            if node.function is operators.disjunction:
                return self._where_terms(truth, node.operands, rows, needs_all=not truth)
        flags = operators.known_as(truth, self._values(node, rows))
        if len(flags) == len(rows):
            return flags
        return flags.repeat(len(rows))

    def _where_terms(
        self, truth: bool, terms: tuple[QueryNode, ...], rows: Indices, needs_all: bool
    ) -> Flags:
        """Tell for which rows all the terms are `truth`, or any. Each is asked about the undecided rows."""
        result = np.full(len(rows), not needs_all)
        positions = np.arange(len(rows))
        undecided = np.ones(len(rows), bool)
        last_reads: Mapping[str, int] = {}
        for term in terms:
            is_cheap = term.reads == last_reads and sum(last_reads.values()) <= _CHEAP
            if (term.may_fail or not is_cheap) and not undecided.all():
                positions = positions[undecided]
                rows = rows[undecided]
                undecided = undecided[undecided]
            undecided &= self.where(truth, term, rows) == needs_all
            last_reads = term.reads
            if not undecided.any():
                break
        result[positions[undecided]] = needs_all
        return result

    def _values(self, node: QueryNode, rows: Indices) -> SampleBatch:
        if isinstance(node, Constant):
            return node.values
        if isinstance(node, Operation):
            return node.apply([self._values(operand, rows) for operand in node.operands])
        values = self._recall(node.key, rows)
        if values is not None:
            return values
        if isinstance(node, DatasetNode):
            values = node.read(rows)
        else:
            assert isinstance(node, SampleReduction)
            values = self._reduce(node, rows)
        self._remember(node.key, _Remembered(rows, values))
        return values

    def _recall(self, key: Hashable, rows: Indices) -> SampleBatch | None:
        """Return the values at `rows`, if they are all remembered."""
        if key not in self._memory:
            return None
        known, values = self._memory[key]
        if known is rows:
            return values
        positions = known.searchsorted(rows)
        if not np.array_equal(known.take(positions, mode="clip"), rows):
            return None
        if len(rows) == len(known):
            return values
        return values.take(positions)

    def _remember(self, key: Hashable, entry: _Remembered) -> None:
        """Keep the newest entry, and as many before it as fit in twice the block size."""
        if stale := self._memory.pop(key, None):
            self._held -= stale.values.data.nbytes
        self._held += entry.values.data.nbytes
        while self._memory and self._held > 2 * self._program.block_size:
            oldest = next(iter(self._memory))
            self._held -= self._memory.pop(oldest).values.data.nbytes
        self._memory[key] = entry

    def _reduce(self, node: SampleReduction, rows: Indices) -> SampleBatch:
        hows = ("sum", "count") if node.how == "mean" else (node.how,)
        tiles = self._tiles(node.operands[0])
        totals = self._reduce_tile(hows, next(tiles), rows)
        for tile in tiles:
            parts = self._reduce_tile(hows, tile, rows)
            totals = list(map(_combine, hows, totals, parts))
        result = totals[0]
        if node.how == "mean":
            result = operators.calculate("/", *totals)
        if len(result.data) == len(rows):
            return result
        return result.at(np.zeros(len(rows), int))  # one value stood for all samples

    def _reduce_tile(self, hows: tuple[str, ...], tile: QueryNode, rows: Indices) -> list[SampleBatch]:
        """Reduce the same elements in each of these ways."""
        results: dict[str, list[SampleBatch]] = {how: [] for how in hows}
        for piece in self._pieces(tile, rows):
            for how in hows:
                results[how].append(reduce(how, piece))
        return [concatenate(results[how]) for how in hows]

    def _tiles(self, node: QueryNode) -> Iterator[QueryNode]:
        """Yield the parts of its samples in which `node` is read, which most often is one."""
        tiles = self._program.tiles
        tiled = [
            tiles[leaf.key] for leaf in _inputs(node) if isinstance(leaf, DatasetNode) and leaf.key in tiles
        ]
        if not tiled:
            yield node
            return
        for box in itertools.product(*map(spans_of, tiled[0])):
            yield node.indexed(tuple(itertools.starmap(slice, box)))

    def _pieces(self, node: QueryNode, rows: Indices) -> Iterator[SampleBatch]:
        """Read what `node` needs once, and yield its elements a few samples at a time."""
        inputs = {leaf.key or leaf: self._values(leaf, rows) for leaf in _inputs(node)}
        elements = max(1, *(values.data.size for values in inputs.values()))
        at_once = min(_PIECE, self._program.block_size // 8)
        step = max(1, at_once * len(rows) // elements)
        for start in range(0, len(rows), step):
            values = _piece(node, inputs, start, start + step)
            if not node.shape:
                values = values.at(np.s_[:, None])
            yield values


def _inputs(node: QueryNode) -> Iterator[QueryNode]:
    """Yield the columns and the single values from which the elements of `node` are calculated."""
    if isinstance(node, Operation) and node.shape:
        for operand in node.operands:
            yield from _inputs(operand)
    else:
        yield node


def _piece(node: QueryNode, inputs: Mapping[Hashable, SampleBatch], start: int, stop: int) -> SampleBatch:
    """Calculate the elements of `node` for some samples of its `inputs`."""
    if isinstance(node, Operation) and node.shape:
        return node.apply([_piece(operand, inputs, start, stop) for operand in node.operands])
    return inputs[node.key or node].window(start, stop)


def _combine(how: str, first: SampleBatch, second: SampleBatch) -> SampleBatch:
    """Merge the reductions of two parts of the same samples."""
    side_by_side = np.arange(2 * len(first.data)).reshape(2, -1).T
    pairs = concatenate([first, second]).at(side_by_side)
    return reduce("sum" if how == "count" else how, pairs)
