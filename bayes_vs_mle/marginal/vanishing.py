"""The integral's limit as a scale goes to zero.

That limit is often the maximum, but rounding error takes over on the way there: a random walk's
steps, or the noise, become smaller than the last digit of the levels. Where that has happened, the
scale is replaced by the power of ten at which the integral has settled.
"""

from math import inf, isfinite

import numpy as np

from bayes_vs_mle.marginal.integrator import Integrator
from bayes_vs_mle.numerics import Vector

_LEVELS = 10.0 ** -np.arange(2, 17)  # shares of a scale's usual size
_AROUND = 2  # levels on each side of the first imprecise one
_SETTLED, _NEARLY_SETTLED = 1e-7, 1e-3  # changes in log density


def lifted(integrator: Integrator, point: Vector, usual: Vector) -> Vector:
    """`usual` is zero for any coordinate that is no scale."""
    small = np.flatnonzero((point < _LEVELS[1] * usual) & (usual > 0))
    for index in small[np.argsort(point[small] / usual[small])]:
        if integrator.is_precise(point):
            break
        ladder = np.where(np.arange(len(point)) == index, _LEVELS[:, None] * usual[index], point)
        if (found := _settled(integrator, ladder)) is None:
            continue
        gap = abs(integrator.value(point) - integrator.value(found))
        point = found if found[index] > point[index] or gap < _NEARLY_SETTLED else point
    return point


def _settled(integrator: Integrator, ladder: Vector) -> Vector | None:
    """None if the value is still changing where it ceases to be precise."""
    first = next((at for at, x in enumerate(ladder) if not integrator.is_precise(x)), len(ladder))
    above, *rest = ladder[max(first - _AROUND, 0) : first + _AROUND + 1]
    value, last = integrator.value(above), inf
    for point in rest:
        change = abs(value - (value := integrator.value(point)))
        if last < _NEARLY_SETTLED and not change < last:
            return above
        if change < _SETTLED:
            return point
        above, last = point, change if isfinite(change) else inf
    return None
