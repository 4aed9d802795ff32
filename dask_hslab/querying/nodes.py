"""The checked form of an expression. Each node says what it is for one sample."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from ..cf.clock import Clock
from .operators import MOST_BITS, TOO_LARGE
from .parsing import TOO_DEEP, Mistake
from .vectors import Values, elementwise

Kind: TypeAlias = Literal["truth", "number", "text"]
Shape: TypeAlias = tuple[Any, ...]
RAGGED: Shape = (None,)

# A chained comparison uses its middle twice, so a short expression can stand for a vast tree.
_MOST_STEPS = 300_000
_TALLEST = 160  # what evaluating and pickling can recurse through, with room to spare


@dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    at: int  # where its text starts
    kind: Kind
    shape: Shape = ()
    operands: tuple[Node, ...] = ()
    classes: Mapping[int, str] | None = None
    precision: np.dtype[Any] | None = None  # of stored floats, to which decimal constants are rounded
    clock: Clock | None = None  # which dates its numbers stand for
    may_fail: bool = False

    @property
    def key(self) -> Any:
        """What its values are remembered by within a block, if they are worth it."""
        return None

    @cached_property
    def reads(self) -> Mapping[str, int]:
        """The bytes that it decodes for a sample, by column."""
        return {column: cost for operand in self.operands for column, cost in operand.reads.items()}

    @cached_property
    def steps(self) -> int:
        return 1 + sum(operand.steps for operand in self.operands)

    @cached_property
    def height(self) -> int:
        return 1 + max((operand.height for operand in self.operands), default=0)

    def walk(self) -> Iterator[Node]:
        pending = [self]
        while pending:
            yield (node := pending.pop())
            pending += reversed(node.operands)

    def indexed(self, key: tuple[Any, ...]) -> Node:
        """Index within a sample of fixed shape, by passing the index down to the datasets."""
        operands = tuple(operand.indexed(key) if operand.shape else operand for operand in self.operands)
        return replace(self, operands=operands, shape=max((o.shape for o in operands), key=len))

    def describe(self) -> str:
        noun = {"truth": "truth value", "text": "string"}.get(self.kind)
        if self.classes:
            noun = "category" if self.kind == "text" else "class label"
        if not self.shape:
            return f"a {noun or 'number'}"
        return (
            f"{noun or 'number'}s of {'variable length' if self.shape == RAGGED else f'shape {self.shape}'}"
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Constant(Node):
    value: Any
    from_shape: bool = False  # it depends on the file, so dividing by it is no mistake even if it is zero

    @cached_property
    def values(self) -> Values:
        exact = float if isinstance(self.value, float) else np.min_scalar_type(self.value)
        return Values(np.array([self.value], object if self.kind == "text" else exact))


@dataclass(frozen=True, eq=False, kw_only=True)
class Operation(Node):
    """`function` takes the operands' elements or, with `whole`, their samples."""

    function: Callable[..., Values]
    whole: bool = False

    def apply(self, operands: list[Values]) -> Values:
        try:
            return self.function(*operands) if self.whole else elementwise(self.function, operands)
        except ArithmeticError as error:
            raise Mistake(self.at, str(error.args[-1])) from None


@dataclass(frozen=True, eq=False, kw_only=True)
class Reduction(Node):
    how: str

    @property
    def key(self) -> Any:
        return self.how, self.operands[0].key or self.operands[0]


def constant(at: int, value: Any, from_shape: bool = False) -> Constant:
    if isinstance(value, int) and value.bit_length() > MOST_BITS:
        raise Mistake(at, TOO_LARGE)
    kind: Kind = "truth" if isinstance(value, bool) else "text" if isinstance(value, str) else "number"
    return Constant(at=at, kind=kind, value=value, from_shape=from_shape)


def operation(function: Callable[..., Values], kind: Kind, *operands: Node, **fields: Any) -> Node:
    """Return the node that applies `function`, or its result if all operands are constants."""
    at = min(operand.at for operand in operands)
    shapes = list({operand.shape: operand for operand in operands if operand.shape}.values())
    if len(shapes) > 1:
        raise Mistake(at, f"{shapes[0].describe()} do not pair up with {shapes[1].describe()}")
    fields.setdefault("shape", shapes[0].shape if shapes else ())
    may_differ = len({frozenset(operand.reads) for operand in operands if operand.shape == RAGGED}) > 1
    fields["may_fail"] = fields.get("may_fail") or may_differ or any(operand.may_fail for operand in operands)
    node = Operation(at=at, kind=kind, operands=operands, function=function, **fields)
    if node.steps > _MOST_STEPS or node.height > _TALLEST:
        raise Mistake(at, TOO_DEEP if node.height > _TALLEST else "the expression is too complex")
    constants = [operand for operand in operands if isinstance(operand, Constant)]
    if len(constants) < len(operands):
        return node
    with np.errstate(all="ignore"):
        data, missing, _ = node.apply([operand.values for operand in constants])
    from_shape = any(operand.from_shape for operand in constants)
    if missing is not None and not from_shape:
        raise Mistake(at, "this divides by zero")
    return constant(at, data.item(), from_shape) if missing is None else node


def reduction(how: str, operand: Node) -> Node:
    """Return the node that reduces a sample. A single value counts as one element."""
    if not operand.shape and how not in ("sum", "mean"):
        return operand
    kind: Kind = "number" if how in ("sum", "mean") else operand.kind
    precision = operand.precision if how in ("min", "max") or not operand.shape else None
    return Reduction(
        at=operand.at,
        kind=kind,
        operands=(operand,),
        how=how,
        precision=precision,
        clock=operand.clock if how in ("min", "max", "mean") else None,
        may_fail=operand.may_fail,
    )
