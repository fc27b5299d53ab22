"""Logarithms and log odds, which open a box onto the whole space."""

from dataclasses import replace
from math import exp, inf, log, log1p
from typing import Any

import numpy as np

from bayes_vs_mle.numerics.objective import Constraints, Matrix, Objective, Vector

_LOOPED = 8  # Up to this many bounded coordinates, a Python loop beats NumPy's overhead.
_LARGEST = 300.0


def unfold_one(
    level: float, origin: float, span: float, high: float, both: bool
) -> tuple[float, float, float, float]:
    """One bounded coordinate, its derivative, and the log Jacobian's derivative and value."""
    ratio = exp(min(level, _LARGEST))
    if not both:
        return origin + span * ratio, span * ratio, 1.0, level
    left = 1 / (1 + ratio)
    point = high - span * left if level > 0 else origin + span * ratio * left
    volume = log(span) - abs(level) - 2 * log1p(exp(-abs(level)))
    return point, span * ratio * left * left, 2 * left - 1, volume


class BoxTransform:
    """Maps free coordinates u to a point of the box; only `chosen` bounded coordinates bend."""

    def __init__(self, lower: Vector, upper: Vector, chosen: Vector | bool = True) -> None:
        has_low, has_high = np.isfinite(lower) & chosen, np.isfinite(upper) & chosen
        self.bounded = has_low | has_high
        self._index = np.flatnonzero(self.bounded)
        self._low, self._high = lower[self._index], upper[self._index]
        self._both = (has_low & has_high)[self._index]
        self._origin = np.where(has_low, lower, upper)[self._index]
        self._span = np.where(has_low, np.where(has_high, upper - lower, 1.0), -1.0)[self._index]
        columns = (self._index, self._origin, self._span, self._high, self._both)
        self.rows = list(zip(*(column.tolist() for column in columns), strict=True))
        self._ones = np.ones(len(lower))

    def free(self, point: Vector) -> Vector:
        free, x = point.copy(), point[self._index]
        far = np.where(self._both, self._high - x, 1.0)
        free[self._index] = np.log(abs(x - self._origin) / far)
        return free

    def point(self, free: Vector) -> Vector:
        return self.unfold(free)[0]

    def points(self, free: Matrix) -> Matrix:
        """As `point`, for any array whose last axis runs over the coordinates."""
        points = free.copy()
        points[..., self._index] = self._bounded(free[..., self._index])[0]
        return points

    def is_endless(self, index: int, side: int) -> bool:
        """Whether the point goes to infinity when the free coordinate does, on that side."""
        return not self.bounded[index] or (side > 0 and not self._both[self._index == index][0])

    def _bounded(self, free: Matrix) -> tuple[Matrix, Matrix, Matrix]:
        odds = np.exp(np.minimum(free, _LARGEST))
        rest = np.where(self._both, 1 / (1 + odds), 1.0)
        rise = self._span * odds * rest
        near_top = self._both & (free > 0)
        return np.where(near_top, self._high - self._span * rest, self._origin + rise), rise, rest

    def unfold(self, free: Vector) -> tuple[Vector, Vector, float, Vector]:
        """The point, its derivative in each coordinate, the log Jacobian and its gradient."""
        point, pull = free.copy(), np.zeros(len(free))
        stretch = self._ones.copy()
        if len(self.rows) > _LOOPED:
            point[self._index], rise, rest = self._bounded(free[self._index])
            stretch[self._index] = rise * rest
            pull[self._index] = 2 * rest - 1
            shrink = np.log(abs(self._span)) + free[self._index] + 2 * np.log(rest)
            return point, stretch, float(shrink.sum()), pull
        volume = 0.0
        for at, origin, span, high, both in self.rows:
            point[at], stretch[at], pull[at], more = unfold_one(
                free.item(at), origin, span, high, both
            )
            volume += more
        return point, stretch, volume, pull

    def surface(self, inner: Objective, jacobian: bool = False) -> Objective:
        """`inner` in free coordinates; as a density, with `jacobian`."""
        if not self.rows:
            return inner

        def place(free: Vector) -> tuple[Vector, Vector, float, Vector]:
            point, stretch, volume, pull = self.unfold(free)
            return inner.clip(point), stretch, volume if jacobian else 0.0, pull

        def value(free: Vector) -> float:
            point, _, volume, _ = place(free)
            return inner.value(point) + volume

        def slope(free: Vector, basis: Matrix) -> tuple[float, Vector]:
            point, stretch, volume, pull = place(free)
            height, rise = inner.slope(point, stretch[:, None] * basis)
            return height + volume, rise + pull.dot(basis) if jacobian else rise

        edges = given = inner.edges
        if given is not None:

            def lagrangian(free: Vector, basis: Matrix, *duals: Vector) -> Any:
                point, stretch, _, pull = place(free)
                rise, *rest = given.lagrangian(point, stretch[:, None] * basis, *duals)
                return (rise + pull.dot(basis) if jacobian else rise, *rest)

            edges = Constraints(lambda free: given.sides(place(free)[0]), lagrangian)
        whole = np.full(inner.size, inf)
        return replace(inner, value=value, slope=slope, lower=-whole, upper=whole, edges=edges)
