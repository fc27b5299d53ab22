"""The integral's limit as a scale goes to zero.

That limit is often the maximum, but rounding error takes over on the way there: a random walk's
steps, or the noise, become smaller than the last digit of the levels. So a scale that is far below
its usual size is replaced by the power of ten at which the integral has settled.
"""

from collections.abc import Callable
from math import inf, isfinite

import numpy as np

from bayes_vs_mle.numerics import Vector

_SMALL, _FACTOR, _MOST_LEVELS = 1e-2, 10.0, 14  # a share of the usual size; between levels
_UNCHANGED, _SETTLED, _NEARLY_SETTLED = 1e-10, 1e-7, 1e-3  # changes in log density


def lifted(value: Callable[[Vector], float], point: Vector, usual: Vector) -> Vector:
    """`usual` is zero for any coordinate that is no scale."""
    for index in np.flatnonzero((point < _SMALL**2 * usual) & (usual > 0)):
        axis = np.arange(len(point)) == index

        def at(level: float, point: Vector = point, axis: Vector = axis) -> float:
            return value(np.where(axis, level, point))

        if not abs(at(2 * point[index]) - at(point[index])) < _UNCHANGED:
            point = np.where(axis, _settled(at, _SMALL * usual[index], point[index]), point)
    return point


def _settled(value: Callable[[float], float], level: float, wanted: float) -> float:
    """`wanted` if the value is still changing there."""
    above, last = value(level), inf
    for _ in range(_MOST_LEVELS):
        if level / _FACTOR <= wanted:
            break
        change = abs((below := value(level / _FACTOR)) - above)
        if last < _NEARLY_SETTLED and not change < last:
            return level
        if change < _SETTLED:
            return level / _FACTOR
        level, above, last = level / _FACTOR, below, change if isfinite(change) else inf
    return wanted
