"""The checked form of an expression. Each node says what it is for one sample."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from ..cf.clock import Clock
from .operators import MOST_BITS, TOO_LARGE
from .parsing import TOO_DEEP, Mistake
from .vectors import SampleBatch, elementwise

Kind: TypeAlias = Literal["truth", "number", "text"]
Shape: TypeAlias = tuple[Any, ...]
RAGGED: Shape = (None,)  # None is the length of an axis that varies from sample to sample

_NOUNS = {"truth": "truth value", "number": "number", "text": "string"}
# A chained comparison uses its middle twice, so a short expression can stand for a vast tree.
_MOST_STEPS = 300_000
_TALLEST = 160  # what evaluating and pickling can recurse through, with room to spare


@dataclass(frozen=True, eq=False, kw_only=True)
class QueryNode:
    """A part of an expression, with the kind and the shape of its value for one sample."""

    at: int  # where its text starts
    kind: Kind
    shape: Shape = ()
    operands: tuple[QueryNode, ...] = ()
    classes: Mapping[int, str] | None = None  # the name of each label
    precision: np.dtype[Any] | None = None  # of stored floats, to which decimal constants are rounded
    clock: Clock | None = None  # which dates its numbers stand for
    may_fail: bool = False  # whether some data makes it an error

    @property
    def key(self) -> Hashable:
        """What its values are remembered by within a block, if they are worth it."""
        return None

    @cached_property
    def reads(self) -> Mapping[str, int]:
        """The bytes that it decodes for a sample, by column."""
        costs: dict[str, int] = {}
        for operand in self.operands:
            costs.update(operand.reads)
        return costs

    @cached_property
    def steps(self) -> int:
        """The number of nodes that evaluating it visits."""
        return 1 + sum(operand.steps for operand in self.operands)

    @cached_property
    def height(self) -> int:
        return 1 + max((operand.height for operand in self.operands), default=0)

    def walk(self) -> Iterator[QueryNode]:
        """Yield this node and all below it, from left to right."""
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending += reversed(node.operands)

    def indexed(self, key: tuple[Any, ...]) -> QueryNode:
        """Index within a sample of fixed shape, by passing the index down to the datasets."""
        operands = tuple(operand.indexed(key) if operand.shape else operand for operand in self.operands)
        shapes = [operand.shape for operand in operands]
        return replace(self, operands=operands, shape=max(shapes, key=len))

    def describe(self) -> str:
        """Say what the value is, for a message."""
        noun = _NOUNS[self.kind]
        if self.classes:
            noun = "category" if self.kind == "text" else "class label"
        if not self.shape:
            return f"a {noun}"
        if self.shape == RAGGED:
            return f"{noun}s of variable length"
        return f"{noun}s of shape {self.shape}"


@dataclass(frozen=True, eq=False, kw_only=True)
class Constant(QueryNode):
    value: Any
    from_shape: bool = False  # it depends on the file, so dividing by it is no mistake even if it is zero

    @cached_property
    def values(self) -> SampleBatch:
        if self.kind == "text":
            return SampleBatch(np.array([self.value], object))
        if isinstance(self.value, float):
            return SampleBatch(np.array([self.value], float))
        return SampleBatch(np.array([self.value], np.min_scalar_type(self.value)))


@dataclass(frozen=True, eq=False, kw_only=True)
class Operation(QueryNode):
    """`function` takes the operands' elements or, with `whole`, their samples."""

    function: Callable[..., SampleBatch]
    whole: bool = False

    def apply(self, operands: list[SampleBatch]) -> SampleBatch:
        try:
            if self.whole:
                return self.function(*operands)
            return elementwise(self.function, operands)
        except ArithmeticError as error:
            raise Mistake(self.at, str(error.args[-1])) from None


@dataclass(frozen=True, eq=False, kw_only=True)
class SampleReduction(QueryNode):
    """The `min`, `max`, `mean`, `sum` or `any` of the elements of each sample."""

    how: str

    @property
    def key(self) -> Hashable:
        return self.how, self.operands[0].key or self.operands[0]


def constant(at: int, value: Any, from_shape: bool = False) -> Constant:
    if isinstance(value, int) and value.bit_length() > MOST_BITS:
        raise Mistake(at, TOO_LARGE)
    kind: Kind = "number"
    if isinstance(value, bool):
        kind = "truth"
    elif isinstance(value, str):
        kind = "text"
    return Constant(at=at, kind=kind, value=value, from_shape=from_shape)


def operation(
    function: Callable[..., SampleBatch],
    kind: Kind,
    *operands: QueryNode,
    may_fail: bool = False,
    **fields: Any,
) -> QueryNode:
    """Return the node that applies `function`, or its result if all operands are constants."""
    at = min(operand.at for operand in operands)
    fields.setdefault("shape", _common_shape(operands, at))
    may_fail = may_fail or _may_differ_in_length(operands) or any(operand.may_fail for operand in operands)
    node = Operation(at=at, kind=kind, operands=operands, function=function, may_fail=may_fail, **fields)
    if node.height > _TALLEST:
        raise Mistake(at, TOO_DEEP)
    if node.steps > _MOST_STEPS:
        raise Mistake(at, "the expression is too complex")
    return _folded(node)


def _common_shape(operands: tuple[QueryNode, ...], at: int) -> Shape:
    """Arrays pair up with single values, and with arrays of the same shape."""
    by_shape = {operand.shape: operand for operand in operands if operand.shape}
    if len(by_shape) > 1:
        first, second, *_ = by_shape.values()
        raise Mistake(at, f"{first.describe()} do not pair up with {second.describe()}")
    return next(iter(by_shape), ())


def _may_differ_in_length(operands: tuple[QueryNode, ...]) -> bool:
    """Tell whether sequences of variable length meet that come from different datasets."""
    origins = {frozenset(operand.reads) for operand in operands if operand.shape == RAGGED}
    return len(origins) > 1


def _folded(node: Operation) -> QueryNode:
    """Work out an operation on constants now."""
    constants = [operand for operand in node.operands if isinstance(operand, Constant)]
    if len(constants) < len(node.operands):
        return node
    with np.errstate(all="ignore"):
        result = node.apply([operand.values for operand in constants])
    from_shape = any(operand.from_shape for operand in constants)
    if result.missing is None:
        return constant(node.at, result.data.item(), from_shape)
    if not from_shape:
        raise Mistake(node.at, "this divides by zero")
    return node


def reduction(how: str, operand: QueryNode) -> QueryNode:
    """Return the node that reduces a sample. A single value counts as one element."""
    adds_up = how in ("sum", "mean")
    if not operand.shape and not adds_up:
        return operand
    gives_an_element = how in ("min", "max") or not operand.shape
    return SampleReduction(
        at=operand.at,
        kind="number" if adds_up else operand.kind,
        operands=(operand,),
        how=how,
        precision=operand.precision if gives_an_element else None,
        clock=operand.clock if how in ("min", "max", "mean") else None,
        may_fail=operand.may_fail,
    )
