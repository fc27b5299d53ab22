"""The Laplace approximation to the integral over latent variables u, as in lme4 and TMB.

    log ∫ exp f(θ, u) du ≈ f(θ, û) + (n/2) log 2π - (1/2) log det(-H),

where û maximises f for the parameters θ, and H is the Hessian in u there (Tierney and Kadane,
1986). The gradient follows û as it moves with θ (Kristensen and others, 2016).
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from math import inf, isfinite, pi, sqrt

import numpy as np

from bayes_vs_mle.graph import Function
from bayes_vs_mle.marginal.blocks import Blocks
from bayes_vs_mle.marginal.integrator import Conditional, IntractableError
from bayes_vs_mle.marginal.model_errors import ModelErrors
from bayes_vs_mle.model import Density, ObjectiveName
from bayes_vs_mle.numerics import GAIN, NUMERICAL_FAILURES, Matrix, Vector, backtrack, derivative

_MOST_ITERATIONS = 60
_SLOW_ITERATIONS = 8  # Newton's method takes longer than this only with the wrong blocks.
_CONVERGED, _STAGNANT = 1e-17, 1e-7  # the promised gain; the second once it has stopped halving
_LEAST_CURVATURE = 1e-8


@dataclass(frozen=True)
class _Mode:
    """Each of `factors` is a stack of triangular F, with F F' the inverse of a block of -H."""

    point: Vector
    value: float
    gradient: Vector
    blocks: Blocks
    factors: list[Matrix]


class Laplace:
    """An `Integrator`. Newton's method seeks û from each of `guesses` in turn, and never from the
    last call's result, which would make a value depend on the calls before it."""

    description = "by the Laplace approximation; its values are modes given the parameters"

    def __init__(
        self, joint: Function, product: Function, latent: Vector, blocks: Blocks, *guesses: Vector
    ) -> None:
        """`joint(point)` gives (f, gradient), and `product(point, v)` gives (H v,)."""
        self._joint, self._product, self._latent = joint, product, latent
        self._blocks, self._guesses = blocks, guesses
        self._hint: Blocks | None = None
        self.cost = 10.0 + 8 * blocks.width
        self._mode_at = lru_cache(maxsize=1)(self._find_mode)

    @classmethod
    def of(cls, density: Density, objective: ObjectiveName, errors: ModelErrors) -> "Laplace":
        """Raises `IntractableError` where the approximation does not apply."""
        latent = density.latent
        if (latent & density.integer).any():
            raise IntractableError("some of them are integers")
        joint = density.gradient_tape(objective) or density.value_and_gradient(objective)
        if joint is None or (product := density.hessian_product(objective)) is None:
            raise IntractableError("PyTensor has no second derivative for this model")
        if density.has_latent_kinks(objective):
            raise IntractableError("the density has kinks, where the Laplace approximation fails")
        joint, product = errors.deferred(joint), errors.deferred(product)
        # A link may vanish at the start itself.
        blocks, generic = Blocks(latent, np.arange(latent.sum())), density.jittered(density.start)
        with suppress(*NUMERICAL_FAILURES):
            blocks = blocks.joined(lambda direction: product(generic, direction)[0])
        return cls(joint, product, latent, blocks, density.start)

    def near(self, point: Vector) -> "Laplace":
        if (mode := self._mode(point)) is None:
            return self
        guesses = mode.point, self._guesses[-1]
        return Laplace(self._joint, self._product, self._latent, mode.blocks, *guesses)

    def conditional(self, point: Vector) -> Conditional | None:
        if (mode := self._mode(point)) is None:
            return None
        return Conditional(mode.point.copy(), partial(mode.blocks.assembled, mode.factors))

    def value(self, point: Vector) -> float:
        if (mode := self._mode(point)) is None:
            return -inf
        diagonals = [np.diagonal(factor, axis1=1, axis2=2) for factor in mode.factors]
        return mode.value + sum(float(np.log(sqrt(2 * pi) * each).sum()) for each in diagonals)

    def value_and_gradient(self, point: Vector) -> tuple[float, Vector]:
        if (mode := self._mode(point)) is None:
            return -inf, np.full(len(point), np.nan)
        # The gradient of -log det(-H) is that of the sum of r' H r over the factors' columns r.
        gradient = mode.gradient
        for column in mode.blocks.columns(mode.factors):
            third = derivative(lambda x, r=column: self._product(x, r)[0], mode.point, column)  # type: ignore[misc]
            gradient = gradient + third / 2
        moved = self._product(mode.point, mode.blocks.solve(mode.factors, gradient))[0]
        return self.value(point), gradient + moved

    def _mode(self, point: Vector) -> _Mode | None:
        return self._mode_at(np.where(self._latent, 0.0, point).tobytes())

    def _find_mode(self, parameters: bytes) -> _Mode | None:
        for guess in self._guesses:
            with suppress(*NUMERICAL_FAILURES):
                if mode := self._newton(np.where(self._latent, guess, np.frombuffer(parameters))):
                    return mode
        return None

    def _newton(self, point: Vector) -> _Mode | None:
        """None where there is no regular maximum."""

        def product(direction: Vector) -> Vector:
            return self._product(point, direction)[0]

        (value, gradient), blocks, previous = self._joint(point), self._blocks, inf
        for turn in range(_MOST_ITERATIONS if isfinite(value) else 0):
            hessians = blocks.hessians(product)
            factors, concave = zip(*map(_inverse_factor, hessians), strict=True)
            step = blocks.solve(list(factors), gradient)
            if not isfinite(gain := float(step[self._latent] @ gradient[self._latent])):
                return None
            converged = gain < _CONVERGED or previous / 2 < gain < _STAGNANT
            # A link can vanish over a whole region, so the blocks are tested at every mode.
            suspect = (converged or turn == _SLOW_ITERATIONS) and not blocks.fit(hessians, product)
            if suspect and (more := blocks.joined(product, self._hint)) is not blocks:
                blocks, self._hint, previous = more, more, inf
                continue
            if converged:
                return _Mode(point, value, gradient, blocks, [*factors]) if all(concave) else None
            found = backtrack(partial(self._along, point, step), value - GAIN.at(value), 0.0)
            if found is None:
                return None
            (length, value, gradient), previous = found, gain
            point = point + length * step
        return None

    def _along(self, point: Vector, step: Vector, length: float) -> tuple[float, Vector]:
        return self._joint(point + length * step)


def _inverse_factor(hessians: Matrix) -> tuple[Matrix, bool]:
    """Factors of the inverses of a stack of -H, made positive if need be, and whether all were."""
    if hessians.shape[1] == 1:
        return abs(hessians) ** -0.5, bool((hessians < 0).all())
    try:
        return np.linalg.inv(np.linalg.cholesky(-hessians)).swapaxes(1, 2), True
    except np.linalg.LinAlgError:
        curvatures, axes = np.linalg.eigh(-hessians)
        return axes / np.sqrt(np.maximum(abs(curvatures), _LEAST_CURVATURE))[:, None, :], False
