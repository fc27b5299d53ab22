"""The mode of the latent variables u given the parameters, by Newton's method.

With g a function of the predictors A u + b, minus the Hessian is H = A' V A. V is minus g's own
Hessian, which a product or two give.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from math import inf, isfinite

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayes_vs_mle import numerics
from bayes_vs_mle.marginal.integrator import IntractableError, Spread
from bayes_vs_mle.model import Joint, Linear
from bayes_vs_mle.numerics import GAIN, NUMERICAL_FAILURES, Factor, Matrix, Vector

MOST_COLOURS = 250
_MOST_ITERATIONS = 60
_CONVERGED, _STAGNANT = 1e-17, 1e-7  # the promised gain; the second once it has stopped halving
_LEAST_CURVATURE = 1e-8


@dataclass(frozen=True)
class Mode:
    """A `Conditional`. `value` is the joint log density, and `slopes` its gradient in `eta`."""

    modes: "Modes"
    linear: Linear
    effects: Vector
    eta: Vector
    value: float
    slopes: Vector
    weights: Vector  # the entries of V
    factor: Factor

    @property
    def is_concave(self) -> bool:
        """Whether each term is, in the one predictor that it has."""
        return len(self.weights) == len(self.eta) and bool((self.weights >= 0).all())

    def solve(self, vector: Vector) -> Vector:
        return self.factor.root(self.factor.transposed_root(vector))

    @property
    def point(self) -> Vector:
        return self._placed(self.effects)

    @property
    def spread(self) -> Spread:
        modes, seconds = self.modes, 2 * self.modes.equations.solve_seconds
        return Spread(self.factor, modes.joint.basis, modes.blocks, modes.places, seconds)

    def draw(self, rng: np.random.Generator) -> Vector:
        return self._placed(self.effects + self.factor.root(rng.normal(size=len(self.effects))))

    def _placed(self, effects: Vector) -> Vector:
        joint, point = self.modes.joint, self.linear.point.copy()
        point[joint.latent] = effects if joint.basis is None else joint.basis @ effects
        return point


class Modes:
    """What all modes of one density share."""

    def __init__(self, joint: Joint) -> None:
        self.joint, self.is_quadratic = joint, joint.is_quadratic
        self.colouring = numerics.colouring(joint.curvature_pattern, symmetric=True)
        if (count := self.colouring.count) > MOST_COLOURS:
            raise IntractableError(
                f"{count:,} of them enter one term together and not as a sum, and the limit for "
                f"that is {MOST_COLOURS}"
            )
        self.seeds = self.colouring.seeds
        self.equations = numerics.normal_equations(joint.pattern, self.colouring.pattern)
        self.rows, pattern = numerics.row_numbers(joint.pattern), self.colouring.pattern
        self.weight_rows = numerics.row_numbers(pattern)
        self.diagonal = np.flatnonzero(self.weight_rows == pattern.indices)

    @classmethod
    def of(cls, joint: Joint) -> "Modes":
        """The three methods share one."""
        if joint.modes is None:
            joint.modes = cls(joint)
        return joint.modes

    @cached_property
    def labels(self) -> tuple[Vector, Vector]:
        """The independent block of each latent variable, and of each predictor."""
        design, size = self.joint.pattern, self.joint.pattern.shape[1]
        links = sparse.block_array([[None, design.T], [design, self.colouring.pattern]])
        labels = connected_components(links, directed=False)[1]
        return labels[:size], labels[size:]

    @property
    def blocks(self) -> Vector:
        return self.labels[0]

    @cached_property
    def places(self) -> Vector:
        """Each latent variable's within its block, in the order of elimination."""
        return numerics.places_in_groups(self.blocks, self.equations.order)

    def find(self, linear: Linear, guesses: tuple[Vector, ...]) -> Mode | None:
        """None where no guess leads to a regular maximum."""
        for guess in guesses:
            with suppress(*NUMERICAL_FAILURES):
                if mode := self._newton(linear, guess):
                    return mode
        return None

    def _newton(self, linear: Linear, effects: Vector) -> Mode | None:
        value, (eta, slopes, product) = self._along(linear, effects, effects, 0.0)
        previous, factor, concave = inf, None, False
        for _ in range(_MOST_ITERATIONS if isfinite(value) else 0):
            if not (self.is_quadratic and concave):
                more = (self.joint.product(linear.point, eta, seed) for seed in self.seeds[1:])
                weights = -self.colouring.entries(np.array([product, *more]))
                factor = self.equations.factor(linear.design.data, weights)
                if not (concave := factor is not None):
                    factor = self.equations.factor(linear.design.data, self._dominant(weights))
            if factor is None:
                return None
            whitened = factor.transposed_root(linear.transposed @ slopes)
            if not isfinite(gain := float(whitened @ whitened)):
                return None
            if gain < _CONVERGED or previous / 2 < gain < _STAGNANT:
                found = Mode(self, linear, effects, eta, value, slopes, weights, factor)
                return found if concave else None
            trial = partial(self._along, linear, effects, step := factor.root(whitened))
            if (taken := numerics.backtrack(trial, value - GAIN.at(value), 0.0)) is None:
                return None
            (length, value, (eta, slopes, product)), previous = taken, gain
            effects = effects + length * step
        return None

    def _along(
        self, linear: Linear, effects: Vector, step: Vector, length: float
    ) -> tuple[float, Matrix]:
        eta = linear.design @ (effects + length * step) + linear.offset
        value, *derivatives = self.joint.newton(linear.point, eta, self.seeds[0])
        return linear.constant + float(value), [eta, *derivatives]  # type: ignore[return-value]

    def _dominant(self, weights: Vector) -> Vector:
        """V with a diagonal that makes it positive definite, for a step that rises."""
        sums, weights = np.bincount(self.weight_rows, abs(weights)), weights.copy()
        weights[self.diagonal] = np.maximum(sums, _LEAST_CURVATURE)
        return weights
