"""Find the coordinates whose two bounds are one point of a circle."""

from collections.abc import Callable, Sequence

import numpy as np

from bayes_vs_mle.numerics import Vector

_SHARES = (0.19, 0.43, 0.71)  # of the range, at which a shift by the whole of it is tried
_TOLERANCE = 1e-5  # of the density's variation; a bound of π may be in single precision
_MOST_TESTED = 200


def periods(
    values: Sequence[Callable[[Vector], float]], point: Vector, low: Vector, high: Vector
) -> Vector:
    """For each coordinate, `high - low` if all of `values` repeat after that, and otherwise 0.
    `point` is in general position."""
    found = np.zeros(len(point))
    for index in np.flatnonzero(np.isfinite(high - low) & (high > low))[:_MOST_TESTED]:
        span, axis = high[index] - low[index], np.arange(len(point)) == index
        inside = [np.where(axis, low[index] + share * span, point) for share in _SHARES]
        if all(_repeats(value, inside, span * axis) for value in values):
            found[index] = span
    return found


def _repeats(value: Callable[[Vector], float], points: list[Vector], shift: Vector) -> bool:
    here = [value(each) for each in points]
    if not (np.isfinite(here).all() and (allowed := _TOLERANCE * np.ptp(here)) > 0):
        return False
    pairs = zip(points, here, strict=True)
    return all(abs(value(x + sign * shift) - y) < allowed for x, y in pairs for sign in (1, -1))
