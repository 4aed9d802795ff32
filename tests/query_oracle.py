"""The query language on one sample, in plain Python. None is a missing value, or an unknown truth."""

import ast
import math
import operator

import numpy as np

OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


class Labels(list):
    """The class names of one sample."""


def matches(expression, samples):
    tree = ast.parse(expression, mode="eval").body
    return [number for number, sample in enumerate(samples) if value(tree, sample) is True]


def value(tree, sample):
    match tree:
        case ast.Constant():
            return tree.value
        case ast.Name():
            return sample[tree.id]
        case ast.List():
            return [value(item, sample) for item in tree.elts]
        case ast.Tuple():
            return tuple(value(item, sample) for item in tree.elts)
        case ast.Slice():
            return slice(*(part and value(part, sample) for part in (tree.lower, tree.upper, tree.step)))
        case ast.Subscript():
            try:
                found = np.array(value(tree.value, sample), object)[value(tree.slice, sample)]
            except IndexError:
                return None
            return found.tolist() if isinstance(found, np.ndarray) else found
        case ast.Attribute(value=ast.Name(id="meta")):
            return sample[f"meta/{tree.attr}"]
        case ast.Attribute():
            return reduced(tree.attr, flat(value(tree.value, sample)))
        case ast.Call():
            return compared(ast.In(), value(tree.args[0], sample), value(tree.func.value, sample))
        case ast.UnaryOp(op=ast.Not()):
            return negated(value(tree.operand, sample))
        case ast.UnaryOp(op=ast.USub()):
            return applied(ast.Sub(), 0, value(tree.operand, sample))
        case ast.BinOp():
            return applied(tree.op, value(tree.left, sample), value(tree.right, sample))
        case ast.BoolOp():
            join = every if isinstance(tree.op, ast.And) else some
            return join([value(term, sample) for term in tree.values])
        case ast.Compare():
            sides = [value(side, sample) for side in (tree.left, *tree.comparators)]
            return every(list(map(compared, tree.ops, sides, sides[1:])))
    raise NotImplementedError(ast.dump(tree))


def flat(nested):
    return [item for part in nested for item in flat(part)] if isinstance(nested, list) else [nested]


def negated(truth):
    return None if truth is None else not truth


def some(truths):
    return True if True in truths else None if None in truths else False


def every(truths):
    if len(truths) == 1:
        return truths[0]
    return negated(some([negated(truth) for truth in truths]))


def applied(sign, left, right):
    if isinstance(left, list):
        return [applied(sign, item, right) for item in left]
    if left is None or right is None:
        return None
    try:
        return OPERATORS[type(sign)](left, right)
    except ZeroDivisionError:
        return None


def reduced(how, elements):
    if how == "size":
        return len(elements)
    known = [item for item in elements if item is not None]
    if not known:
        return None if elements else {"sum": 0, "any": False}.get(how)
    if any(item != item for item in known):
        return math.nan
    if how == "mean":
        return sum(known) / len(known)
    return {"min": min, "max": max, "sum": sum, "any": any}[how](known)


def compared(sign, left, right):
    if isinstance(sign, ast.NotIn):
        return negated(compared(ast.In(), left, right))
    if isinstance(left, Labels):
        known = set(left) - {None}
        if left and not known:
            return None
        if isinstance(sign, ast.In):
            return bool(known & set(right))
        equal = known == set(right) if isinstance(right, list) else right in known
        return equal == isinstance(sign, ast.Eq)
    if not isinstance(sign, ast.In):
        return applied(sign, left, right)
    if isinstance(left, str) and isinstance(right, str):
        return left in right
    return reduced("any", [applied(ast.Eq(), item, left) for item in flat(right)])
