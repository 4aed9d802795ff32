"""Evaluating a condition on one block of samples, reading as little as it can."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..selection.blocks import Sizes
from ..selection.patterns import Indices
from ..selection.selection import Selection
from . import operators
from .columns import Column
from .nodes import Constant, Node, Operation, Reduction
from .parsing import Expression
from .vectors import Flags, Values, concatenate, reduce

# The elements that are worked on at once, so that what is widened stays small and in the CPU's cache.
_PIECE = 2**19
# Up to this many bytes a sample, testing decided samples again costs less than picking out the others.
_CHEAP = 16


@dataclass(frozen=True, eq=False)
class Program:
    """A bound condition. Dask slices it like a boolean vector.

    `tiles` has the sizes in which to cut the samples of the columns that do not fit a block.
    """

    root: Node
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
            flags = _Block(self).where(True, self.root, rows) if len(rows) else np.zeros(0, bool)
        return selection.arrange(flags)

    def __dask_tokenize__(self) -> str:
        return self.token


class _Remembered(NamedTuple):
    rows: Indices
    values: Values


class _Block:
    """Rows are ascending sample numbers, and never empty."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._memory: dict[Any, _Remembered] = {}
        self._held = 0

    def where(self, truth: bool, node: Node, rows: Indices) -> Flags:
        """Tell for which rows `node` is `truth`. Asking no more lets an unknown term settle a sample too."""
        function = node.function if isinstance(node, Operation) else None
        if function is operators.negation:
            return self.where(not truth, node.operands[0], rows)
        if function not in (operators.conjunction, operators.disjunction):
            flags = operators.known_as(truth, self._values(node, rows))
            return flags if len(flags) == len(rows) else flags.repeat(len(rows))
        needs_all = truth == (function is operators.conjunction)
        result = np.full(len(rows), not needs_all)
        positions, undecided = np.arange(len(rows)), np.ones(len(rows), bool)
        reads: Mapping[str, int] = {}
        for term in node.operands:
            worthwhile = term.may_fail or term.reads != reads or sum(reads.values()) > _CHEAP
            if worthwhile and not undecided.all():
                positions, rows, undecided = positions[undecided], rows[undecided], undecided[undecided]
            undecided &= self.where(truth, term, rows) == needs_all
            reads = term.reads
            if not undecided.any():
                break
        result[positions[undecided]] = needs_all
        return result

    def _values(self, node: Node, rows: Indices) -> Values:
        if isinstance(node, Constant):
            return node.values
        if isinstance(node, Operation):
            return node.apply([self._values(operand, rows) for operand in node.operands])
        if (values := self._recall(node.key, rows)) is None:
            assert isinstance(node, Column | Reduction)
            values = node.read(rows) if isinstance(node, Column) else self._reduce(node, rows)
            self._remember(node.key, _Remembered(rows, values))
        return values

    def _recall(self, key: Any, rows: Indices) -> Values | None:
        if key not in self._memory:
            return None
        known, values = self._memory[key]
        if known is rows:
            return values
        positions = known.searchsorted(rows)
        if not np.array_equal(known.take(positions, mode="clip"), rows):
            return None
        return values if len(rows) == len(known) else values.take(positions)

    def _remember(self, key: Any, entry: _Remembered) -> None:
        """Keep the newest entry, and as many before it as fit in twice the block size."""
        if stale := self._memory.pop(key, None):
            self._held -= stale.values.data.nbytes
        self._held += entry.values.data.nbytes
        while self._memory and self._held > 2 * self._program.block_size:
            self._held -= self._memory.pop(next(iter(self._memory))).values.data.nbytes
        self._memory[key] = entry

    def _reduce(self, node: Reduction, rows: Indices) -> Values:
        hows = ("sum", "count") if node.how == "mean" else (node.how,)
        totals: list[Values] = []
        for tile in self._tiles(node.operands[0]):
            pieces = [[reduce(how, piece) for how in hows] for piece in self._pieces(tile, rows)]
            parts = list(map(concatenate, zip(*pieces, strict=True)))
            totals = list(map(_combine, hows, totals, parts)) if totals else parts
        result = operators.calculate("/", *totals) if node.how == "mean" else totals[0]
        return result if len(result.data) == len(rows) else result.at(np.zeros(len(rows), int))

    def _tiles(self, node: Node) -> Iterator[Node]:
        tiles = self._program.tiles
        sizes = next((tiles[leaf.key] for leaf in _inputs(node) if leaf.key in tiles), None)
        if sizes is None:
            yield node
            return
        spans = (itertools.pairwise((0, *itertools.accumulate(along))) for along in sizes)
        for box in itertools.product(*spans):
            yield node.indexed(tuple(itertools.starmap(slice, box)))

    def _pieces(self, node: Node, rows: Indices) -> Iterator[Values]:
        """Read what `node` needs once, and yield its elements a few samples at a time."""
        inputs = {leaf.key or leaf: self._values(leaf, rows) for leaf in _inputs(node)}
        elements = max(1, *(values.data.size for values in inputs.values()))
        step = max(1, min(_PIECE, self._program.block_size // 8) * len(rows) // elements)
        for start in range(0, len(rows), step):
            values = _piece(node, inputs, start, start + step)
            yield values if node.shape else values.at(np.s_[:, None])


def _inputs(node: Node) -> Iterator[Node]:
    """Yield the columns and the single values from which the elements of `node` are calculated."""
    if isinstance(node, Operation) and node.shape:
        for operand in node.operands:
            yield from _inputs(operand)
    else:
        yield node


def _piece(node: Node, inputs: Mapping[Any, Values], start: int, stop: int) -> Values:
    if isinstance(node, Operation) and node.shape:
        return node.apply([_piece(operand, inputs, start, stop) for operand in node.operands])
    return inputs[node.key or node].window(start, stop)


def _combine(how: str, first: Values, second: Values) -> Values:
    """Merge the reductions of two parts of the same samples."""
    pairs = concatenate([first, second]).at(np.arange(2 * len(first.data)).reshape(2, -1).T)
    return reduce("sum" if how == "count" else how, pairs)
