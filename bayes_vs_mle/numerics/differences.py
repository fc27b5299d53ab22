"""Finite differences: every numerical derivative in the library is taken here."""

from collections.abc import Callable
from typing import Any

import numpy as np

type Vector = np.ndarray
type Matrix = np.ndarray
type _Function = Callable[[Vector], Any]

STEP = 1e-4  # in standard errors
_MOST_TRIES = 14
_LARGEST = 1e150  # A derivative beyond this would overflow when squared.


def derivative(
    function: _Function,
    point: Vector,
    direction: Vector,
    step: float = STEP,
    centre: Any = None,
    tries: int = _MOST_TRIES,
) -> Any:
    """The derivative of a scalar or vector function along `direction`.

    The difference is central, or forward if `centre` gives the function at `point`. An entry that
    is undefined, as beyond a bound, is tried again with a tenth of the step on the other side. If
    that never helps, it is NaN.
    """
    found: Any = np.nan
    for turn in range(tries):
        ahead = function(point + step * direction)
        behind = function(point - step * direction) if centre is None else centre
        quotient = (ahead - behind) / (2 * step if centre is None else step)
        if not turn and np.dot(quotient, quotient) < _LARGEST**2:
            return quotient
        found = np.where(np.isnan(found) & (abs(quotient) < _LARGEST), quotient, found)
        if not np.isnan(found).any():
            break
        step /= -10
    return found


def jacobian(
    function: _Function, point: Vector, basis: Matrix, steps: Any = STEP, centre: Any = None
) -> Matrix:
    """A row of `derivative` for each column of `basis`, with zero where it is undefined."""
    pairs = zip(basis.T, np.full(basis.shape[1], steps).tolist(), strict=True)
    rows = np.array([derivative(function, point, column, step, centre) for column, step in pairs])
    return np.where(np.isnan(rows), 0.0, rows)
