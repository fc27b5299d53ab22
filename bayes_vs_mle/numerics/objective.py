"""A function to maximise over a box, as the optimiser sees it.

Derivatives are always taken along the columns of a basis whose columns are about one standard error
long. Every step and tolerance is then free of the parameters' units.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, isfinite, sqrt
from typing import Any

import numpy as np

type Vector = np.ndarray
type Matrix = np.ndarray
type Slope = Callable[[Vector, Matrix], tuple[float, Vector]]

# A model may fail in these ways at a point far from any that matters.
NUMERICAL_FAILURES = (np.linalg.LinAlgError, ArithmeticError)


@dataclass(frozen=True)
class Constraints:
    """`sides(x)` gives (kinks, walls). `lagrangian(x, basis, signs, multipliers)` gives the slope
    with the kinks' signs frozen and the walls weighted in, the kinks, the walls and the kinks'
    weights. A wall must not be negative."""

    sides: Callable[[Vector], tuple[Vector, Vector]]
    lagrangian: Callable[[Vector, Matrix, Vector, Vector], tuple[Vector, Vector, Vector, Vector]]


@dataclass(frozen=True)
class Objective:
    """`value` is -inf where the function is undefined. `slope` also gives the derivatives."""

    value: Callable[[Vector], float]
    slope: Slope
    lower: Vector
    upper: Vector
    integer: Vector
    edges: Constraints | None = None
    seconds: float = 1e-5  # estimated, for one slope

    # On a bound itself, gradients are often 0/0.
    @cached_property
    def floor(self) -> Vector:
        return self.lower + _margin(self.lower)

    @cached_property
    def ceiling(self) -> Vector:
        return self.upper - _margin(self.upper)

    @property
    def size(self) -> int:
        return len(self.lower)

    def clip(self, point: Vector) -> Vector:
        return np.minimum(np.maximum(point, self.floor), self.ceiling)

    def on_bound(self, point: Vector) -> Vector:
        return (point <= self.floor) | (point >= self.ceiling)

    def exact(self, point: Vector) -> Vector:
        """`point` with the coordinates that touch a bound put exactly on it."""
        return np.where(
            point <= self.floor, self.lower, np.where(point >= self.ceiling, self.upper, point)
        )

    def plus(self, extra_value: Callable[[Vector], float], extra_slope: Slope) -> "Objective":
        """This surface with a smooth function added."""

        def slope(point: Vector, basis: Matrix) -> tuple[float, Vector]:
            (height, rise), (more, steeper) = self.slope(point, basis), extra_slope(point, basis)
            return height + more, rise + steeper

        def lagrangian(point: Vector, basis: Matrix, *duals: Vector) -> Any:
            assert self.edges is not None
            rise, *rest = self.edges.lagrangian(point, basis, *duals)
            return (rise + extra_slope(point, basis)[1], *rest)

        edges = self.edges and Constraints(self.edges.sides, lagrangian)
        return replace(
            self, value=lambda x: self.value(x) + extra_value(x), slope=slope, edges=edges
        )

    def boxed(self) -> "Objective":
        """This surface, undefined outside its box."""
        if not (np.isfinite(self.lower).any() or np.isfinite(self.upper).any()):
            return self

        def outside(point: Vector) -> bool:
            return bool(np.count_nonzero((point < self.lower) | (point > self.upper)))

        def slope(point: Vector, basis: Matrix) -> tuple[float, Vector]:
            return undefined(basis) if outside(point) else self.slope(point, basis)

        return replace(self, value=lambda x: -inf if outside(x) else self.value(x), slope=slope)


def _margin(side: Vector) -> Vector:
    return np.where(np.isfinite(side), np.maximum(2.3e-16 * abs(side), 1e-100), 0)


def rounded(points: Matrix, integer: Vector) -> Matrix:
    return np.where(integer, np.round(points), points)


def undefined(basis: Matrix) -> tuple[float, Vector]:
    return -inf, np.full(basis.shape[1], np.nan)


def safe_value(function: Callable[[Vector], Any]) -> Callable[[Vector], float]:
    def value(point: Vector) -> float:
        try:
            result = float(function(point))
        except NUMERICAL_FAILURES:
            return -inf
        return result if isfinite(result) else -inf

    return value


def slope_from_gradient(
    function: Callable[[Vector], tuple[Any, Vector]], value: Callable[[Vector], float]
) -> Slope:
    numerical = slope_from_values(value)

    def slope(point: Vector, basis: Matrix) -> tuple[float, Vector]:
        try:
            height, gradient = function(point)
        except NUMERICAL_FAILURES:  # The value may exist all the same.
            return numerical(point, basis)
        if not isfinite(height):
            return undefined(basis)
        result = gradient.dot(basis)
        if isfinite(result.dot(result)):
            return float(height), result
        # A formula such as 0 * log(0) can spoil the gradient of a smooth function.
        return numerical(point, basis)

    return slope


def slope_from_values(value: Callable[[Vector], float]) -> Slope:
    """Central differences, for a function with no gradient."""

    def slope(point: Vector, basis: Matrix) -> tuple[float, Vector]:
        height = value(point)
        if height == -inf:
            return undefined(basis)
        result = np.zeros(basis.shape[1])
        for index, column in enumerate(basis.T):
            step = max(1e-4, 1e-5 * sqrt(abs(height)))
            for _ in range(12):
                change = value(point + step * column) - value(point - step * column)
                if isfinite(change):
                    result[index] = change / (2 * step)
                    break
                step /= 30
        return height, result

    return slope


def penalised(surface: Objective, quantity: Objective, target: float, width: float) -> Objective:
    """`surface` with a spring that pulls `quantity` to `target`.

    Wherever the spring comes to rest, the point lies exactly on the quantity's profile.
    """

    def spring(point: Vector, basis: Matrix) -> tuple[float, Vector]:
        level, direction = quantity.slope(point, basis)
        miss = (level - target) / width
        return -0.5 * miss * miss, -miss / width * direction

    def value(point: Vector) -> float:
        miss = (quantity.value(point) - target) / width
        return -0.5 * miss * miss

    return surface.plus(value, spring)
