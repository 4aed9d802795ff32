"""Closing a dataset, which lets xarray's own writers replace its files. See `read.claims`."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

from ..read.claims import Claim, noting_claims

_Arguments = ParamSpec("_Arguments")
_Opened = TypeVar("_Opened")


class _Close:
    """The `close` of a dataset. It keeps no claim alive, so a dataset that was loaded need not be closed."""

    def __init__(self, claims: Iterable[weakref.ref[Claim]] = ()) -> None:
        self._claims = [reference for reference in claims if reference() is not None]

    def __call__(self) -> None:
        for reference in self._claims:
            if claim := reference():
                claim.is_released = True

    def __reduce__(self) -> tuple[Any, ...]:
        return _Close, ()


def closable(open_: Callable[_Arguments, _Opened]) -> Callable[_Arguments, _Opened]:
    """Decorate a function that returns a dataset, a tree or a dict of datasets, so that they close."""

    @functools.wraps(open_)
    def open_closable(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Opened:
        with noting_claims() as claims:
            opened: Any = open_(*arguments, **options)
        close = _Close(claims)
        for dataset in opened.values() if isinstance(opened, dict) else [opened]:
            dataset.set_close(close)
        result: _Opened = opened
        return result

    return open_closable
