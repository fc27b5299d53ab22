"""Logarithms and log odds, which map a box onto the whole space."""

from dataclasses import replace
from math import exp, inf, log, log1p

import numpy as np

from bayes_vs_mle.numerics.differences import Matrix, Vector
from bayes_vs_mle.numerics.objective import Objective, Pushforward

_LOOPED = 8  # Up to this many bounded coordinates, a Python loop beats NumPy's overhead.
_LARGEST = 300.0  # logarithm


def constrain_one(
    level: float, origin: float, span: float, high: float, both: bool
) -> tuple[float, float, float, float]:
    """One bounded coordinate, its derivative, and the log Jacobian's derivative and value."""
    ratio = exp(min(level, _LARGEST))
    if not both:
        return origin + span * ratio, span * ratio, 1.0, level if level < _LARGEST else -inf
    left = 1 / (1 + ratio)
    point = high - span * left if level > 0 else origin + span * ratio * left
    log_jacobian = log(span) - abs(level) - 2 * log1p(exp(-abs(level)))
    return point, span * ratio * left * left, 2 * left - 1, log_jacobian


class BoxTransform:
    """Maps free coordinates to a point of the box. Only the `chosen` bounded ones are changed."""

    def __init__(self, lower: Vector, upper: Vector, chosen: Vector | bool = True) -> None:
        has_low, has_high = np.isfinite(lower) & chosen, np.isfinite(upper) & chosen
        self.bounded, self.two_sided = has_low | has_high, has_low & has_high
        self._index = np.flatnonzero(self.bounded)
        self._high, self._both = upper[self._index], self.two_sided[self._index]
        self._origin = np.where(has_low, lower, upper)[self._index]
        self._span = np.where(has_low, np.where(has_high, upper - lower, 1.0), -1.0)[self._index]
        columns = (self._index, self._origin, self._span, self._high, self._both)
        self.rows = list(zip(*(column.tolist() for column in columns), strict=True))
        self._ones = np.ones(len(lower))

    def free(self, point: Vector) -> Vector:
        free, x = point.copy(), point[..., self._index]
        rest = np.where(self._both, self._high - x, 1.0)
        free[..., self._index] = np.log(abs(x - self._origin) / rest)
        return free

    def free_basis(self, free: Vector, basis: Matrix) -> Matrix:
        """Directions in the free coordinates, from directions in the box."""
        return basis / self.constrain(free)[1][:, None]

    def point(self, free: Vector) -> Vector:
        return self.constrain(free)[0]

    def points(self, free: Matrix) -> Matrix:
        """As `point`, for any array whose last axis runs over the coordinates."""
        points = free.copy()
        points[..., self._index] = self._constrained(free[..., self._index])[0]
        return points

    def log_jacobians(self, free: Matrix) -> Vector:
        """For each row; -inf where the point would overflow."""
        levels = free[:, self._index]
        odds = -abs(levels) - 2 * np.log1p(np.exp(-abs(levels)))
        levels = np.where(levels < _LARGEST, levels, -inf)
        return (np.log(abs(self._span)) + np.where(self._both, odds, levels)).sum(axis=1)

    def _constrained(self, free: Matrix) -> tuple[Matrix, Matrix, Matrix]:
        odds = np.exp(np.minimum(free, _LARGEST))
        rest = np.where(self._both, 1 / (1 + odds), 1.0)
        gap, near_top = self._span * odds * rest, self._both & (free > 0)
        return np.where(near_top, self._high - self._span * rest, self._origin + gap), gap, rest

    def constrain(self, free: Vector) -> tuple[Vector, Vector, float, Vector]:
        """The point, its derivative in each coordinate, the log Jacobian and its gradient."""
        point, slopes, gradient, total = free.copy(), self._ones.copy(), np.zeros(len(free)), 0.0
        if len(self.rows) > _LOOPED:
            point[self._index], gap, rest = self._constrained(free[self._index])
            slopes[self._index], gradient[self._index] = gap * rest, 2 * rest - 1
            return point, slopes, float(self.log_jacobians(free[None])[0]), gradient
        for at, *row in self.rows:
            point[at], slopes[at], gradient[at], more = constrain_one(free.item(at), *row)
            total += more
        return point, slopes, total, gradient

    def objective(self, inner: Objective, as_density: bool = False) -> Objective:
        """`inner` in free coordinates; `as_density` adds the log Jacobian."""
        if not self.rows:
            return inner

        def mapping(free: Vector) -> tuple[Vector, float, Pushforward]:
            point, slopes, added, gradient = self.constrain(free)
            if as_density:
                return inner.clip(point), added, lambda b: (slopes[:, None] * b, gradient.dot(b))
            return inner.clip(point), 0.0, lambda basis: (slopes[:, None] * basis, 0.0)

        whole = np.full(inner.size, inf)
        return replace(inner.composed(mapping), lower=-whole, upper=whole)
