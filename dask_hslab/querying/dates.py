"""Dates in an expression. A quoted one stands for a period, and one without quotes is refused."""

from __future__ import annotations

import ast
from fractions import Fraction

from .nodes import Constant, QueryNode, constant
from .parsing import QUOTE_THE_DATE, Mistake


def period_of(date: Constant, time: QueryNode) -> tuple[Constant, Constant]:
    """Return the numbers at which a date starts and ends, as `time` counts. The end is not within it."""
    assert time.clock
    try:
        period = time.clock.period(date.value)
    except ValueError as error:
        raise Mistake(date.at, str(error)) from None
    if period is None:
        raise Mistake(
            date.at, f"{date.value!r} is no date, or could mean two; write it as '2020-10-12 06:30'"
        )
    start, end = period
    return constant(date.at, _as_number(start)), constant(date.at, _as_number(end))


def _as_number(count: Fraction) -> int | float:
    return count.numerator if count.denominator == 1 else float(count)


def refuse_bare_dates(tree: ast.expr) -> None:
    """Beside a time, 2020-10 and 2020 - 10 - 12 are no subtractions either."""
    for node in ast.walk(tree):
        match node:
            case ast.BinOp(ast.Constant(int() as year), ast.Sub() | ast.Div(), ast.Constant(int() as month)):
                if 1000 <= year <= 9999 and 1 <= month <= 12:
                    raise Mistake(node.col_offset, QUOTE_THE_DATE)
