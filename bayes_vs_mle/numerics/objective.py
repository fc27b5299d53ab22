"""A function to maximise over a box.

Derivatives are taken along the columns of a basis, each about one standard error long. Every step
and tolerance is then free of the parameters' units.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, isfinite, sqrt
from typing import Any

import numpy as np

from bayes_vs_mle.numerics.differences import STEP, Matrix, Vector, jacobian
from bayes_vs_mle.numerics.tolerances import BOUND_MARGIN, EPSILON

type Gradient = Callable[[Vector, Matrix], tuple[float, Vector]]
type Pushforward = Callable[[Matrix], tuple[Matrix, Any]]

# A model may fail in these ways at a point far from any that matters.
NUMERICAL_FAILURES = (np.linalg.LinAlgError, ArithmeticError)
_STEP_FOR_SIZE = 1e-5  # times the root of the value, whose rounding a difference must exceed


@dataclass(frozen=True)
class Constraints:
    """Kinks, the arguments z of terms |z|, and inequality constraints, margin >= 0.

    `sides(x)` gives (kinks, margins). `lagrangian(x, basis, signs, multipliers)` gives the gradient
    with the kinks' signs frozen and the margins weighted in, then the kinks, the margins and the
    weight of each |z|.
    """

    sides: Callable[[Vector], tuple[Vector, Vector]]
    lagrangian: Callable[[Vector, Matrix, Vector, Vector], tuple[Vector, Vector, Vector, Vector]]


@dataclass(frozen=True)
class Objective:
    """`value(x)` is -inf where undefined. `gradient(x, basis)` gives it and its derivatives."""

    value: Callable[[Vector], float]
    gradient: Gradient
    lower: Vector
    upper: Vector
    integer: Vector
    constraints: Constraints | None = None
    seconds: float = 1e-5  # estimated, for one gradient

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

    def allows(self, point: Vector) -> bool:
        return isfinite(self.value(self.clip(point)))

    def on_bound(self, point: Vector) -> Vector:
        return (point <= self.floor) | (point >= self.ceiling)

    def nearer_bound(self, point: Vector) -> Vector:
        return np.where(point - self.lower <= self.upper - point, self.lower, self.upper)

    def plus(self, value: Callable[[Vector], float], gradient: Gradient) -> "Objective":
        """This objective with a smooth function added."""

        def both(point: Vector, basis: Matrix) -> tuple[float, Vector]:
            (own, slopes), (more, steeper) = self.gradient(point, basis), gradient(point, basis)
            return own + more, slopes + steeper

        def lagrangian(point: Vector, basis: Matrix, *duals: Vector) -> Any:
            assert self.constraints is not None
            slopes, *rest = self.constraints.lagrangian(point, basis, *duals)
            return (slopes + gradient(point, basis)[1], *rest)

        constraints = self.constraints and Constraints(self.constraints.sides, lagrangian)
        added = replace(self, gradient=both, constraints=constraints)
        return replace(added, value=lambda x: self.value(x) + value(x))

    def composed(
        self, mapping: Callable[[Vector], tuple[Vector, float, Pushforward]]
    ) -> "Objective":
        """f(g(u)) + h(u), with the box left for the caller to replace. `mapping(u)` gives g, h and
        a function from a basis to the derivatives of g and of h along it."""

        def value(outer: Vector) -> float:
            point, added, _ = mapping(outer)
            return self.value(point) + added

        def gradient(outer: Vector, basis: Matrix) -> tuple[float, Vector]:
            point, added, push = mapping(outer)
            inner, more = push(basis)
            own, slopes = self.gradient(point, inner)
            return own + added, slopes + more

        def lagrangian(outer: Vector, basis: Matrix, *duals: Vector) -> Any:
            assert given is not None
            point, _, push = mapping(outer)
            inner, more = push(basis)
            slopes, *rest = given.lagrangian(point, inner, *duals)
            return (slopes + more, *rest)

        given = self.constraints
        constraints = given and Constraints(lambda u: given.sides(mapping(u)[0]), lagrangian)
        return replace(self, value=value, gradient=gradient, constraints=constraints)

    def boxed(self) -> "Objective":
        """This objective, undefined outside its box."""
        if not (np.isfinite(self.lower).any() or np.isfinite(self.upper).any()):
            return self

        def out(point: Vector) -> bool:
            return bool(np.count_nonzero((point < self.lower) | (point > self.upper)))

        def gradient(point: Vector, basis: Matrix) -> tuple[float, Vector]:
            return _undefined(basis) if out(point) else self.gradient(point, basis)

        return replace(self, value=lambda x: -inf if out(x) else self.value(x), gradient=gradient)

    def penalised(self, quantity: "Objective", target: float, width: float) -> "Objective":
        """This objective minus ((quantity - target) / width)² / 2, a quadratic penalty.

        Its maximum misses `target`, but lies exactly on the quantity's profile.
        """

        def penalty(level: float) -> float:
            miss = (level - target) / width
            return -0.5 * miss * miss

        def gradient(point: Vector, basis: Matrix) -> tuple[float, Vector]:
            level, slopes = quantity.gradient(point, basis)
            return penalty(level), (target - level) / width / width * slopes

        return self.plus(lambda point: penalty(quantity.value(point)), gradient)


def _margin(side: Vector) -> Vector:
    return np.where(np.isfinite(side), np.maximum(1.04 * EPSILON * abs(side), BOUND_MARGIN), 0)


def _undefined(basis: Matrix) -> tuple[float, Vector]:
    return -inf, np.full(basis.shape[1], np.nan)


def rounded(points: Matrix, integer: Vector) -> Matrix:
    return np.where(integer, np.round(points), points)


def safe_value(function: Callable[[Vector], Any]) -> Callable[[Vector], float]:
    """`function`, giving -inf where it fails or is not finite."""

    def value(point: Vector) -> float:
        try:
            result = float(function(point))
        except NUMERICAL_FAILURES:
            return -inf
        return result if isfinite(result) else -inf

    return value


def safe_gradient(
    value: Callable[[Vector], float], exact: Callable[[Vector], tuple[Any, Vector]] | None = None
) -> Gradient:
    """From the `exact` value and gradient where those work, and otherwise by central differences:
    a formula such as 0 * log(0) can spoil the gradient of a smooth function."""

    def gradient(point: Vector, basis: Matrix) -> tuple[float, Vector]:
        try:
            if exact is not None:
                own, full = exact(point)
                if not isfinite(own):
                    return _undefined(basis)
                slopes = full.dot(basis)
                if isfinite(slopes.dot(slopes)):
                    return float(own), slopes
        except NUMERICAL_FAILURES:
            pass
        if (own := value(point)) == -inf:
            return _undefined(basis)
        return own, jacobian(value, point, basis, max(STEP, _STEP_FOR_SIZE * sqrt(abs(own))))

    return gradient
