"""The Laplace approximation to the integral over latent variables u, as in lme4 and TMB.

    log ∫ exp f(θ, u) du ≈ f(θ, û) + (n/2) log 2π - (1/2) log det H,

where û maximises f for the parameters θ, and H is minus the Hessian in u there (Tierney and Kadane,
1986). The gradient follows û as it moves with θ, and needs the inverse of H only where H has
entries (Kristensen and others, 2016).
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from math import inf, log, nan, pi

import numpy as np

from bayes_vs_mle import numerics
from bayes_vs_mle.marginal.integrator import Integrator
from bayes_vs_mle.marginal.modes import Mode, Modes
from bayes_vs_mle.marginal.whole import Whole
from bayes_vs_mle.model import MismatchError
from bayes_vs_mle.numerics import NUMERICAL_FAILURES, STEP, TINY, Vector

_USUAL_ITERATIONS, _OVERHEAD_SECONDS = 4, 5e-5  # estimated; the second for each iteration
_PROBES, _LONG_STEP = 12, 0.05  # of the next term of the expansion; in standard deviations
_LEAST_PIVOT, _SHARPEST = 1e-7, 1e9  # the second: a predictor over its term's width, squared
_PATTERN_TOLERANCE = 1e-3


class Laplace:
    """An `Integrator`. Newton's method seeks û from each of `guesses` in turn. A `sequential` one
    first tries the last mode, if the density was concave there and so is unlikely to have two."""

    def __init__(self, whole: Whole, modes: Modes, *guesses: Vector) -> None:
        self.whole, self.modes, self._joint, self._guesses = whole, modes, modes.joint, guesses
        self.is_exact = modes.is_quadratic
        how = "exactly" if self.is_exact else "by the Laplace approximation"
        self.description = f"{how}; the values shown are conditional modes"
        colours, iterations = len(modes.seeds), 1 if self.is_exact else _USUAL_ITERATIONS
        each = colours * self._joint.newton_seconds + modes.equations.seconds + _OVERHEAD_SECONDS
        self.seconds = (iterations + 2) * each
        self._last: list[Vector] | None = None
        self._mode_at = lru_cache(maxsize=1)(self._find_mode)

    def near(self, point: Vector) -> "Laplace":
        if (mode := self.conditional(point)) is None:
            return self
        return Laplace(self.whole, self.modes, mode.effects, self._guesses[-1])

    def sequential(self) -> "Laplace":
        other = Laplace(self.whole, self.modes, *self._guesses)
        other._last = None if self.is_exact else []
        return other

    def is_precise(self, point: Vector) -> bool:
        if (mode := self.conditional(point)) is None:
            return False
        sharpness = (mode.weights[self.modes.diagonal] * mode.eta**2).max()
        return mode.factor.least_pivot > _LEAST_PIVOT and sharpness < _SHARPEST

    def is_mixed_model(self, point: Vector) -> bool:
        is_plain = self._joint.is_linear and not self.whole.density.may_be_periodic
        return bool(is_plain and (mode := self.conditional(point)) and mode.is_concave)

    def refined(self, points: Sequence[Vector], tolerance: float) -> Integrator:
        return self

    def conditional(self, point: Vector) -> Mode | None:
        return self._mode_at(np.where(self._joint.latent, 0.0, point).tobytes())

    def _find_mode(self, parameters: bytes) -> Mode | None:
        with suppress(*NUMERICAL_FAILURES):
            if (linear := self.whole.linear(np.frombuffer(parameters))) is not None:
                mode = self.modes.find(linear, (*(self._last or ()), *self._guesses))
                if mode and self._last is not None:
                    self._last = [mode.effects] * mode.is_concave
                return mode
        return None

    def value(self, point: Vector) -> float:
        if (mode := self.conditional(point)) is None:
            return -inf
        return mode.value + (len(mode.effects) * log(2 * pi) - mode.factor.log_determinant) / 2

    def value_and_gradient(self, point: Vector) -> tuple[float, Vector]:
        if (mode := self.conditional(point)) is None:
            return -inf, np.full(len(point), nan)
        of_design = mode.slopes[self.modes.rows] * mode.effects[self._joint.pattern.indices]
        direct = self._joint.gradient(point, mode.eta), of_design, mode.slopes
        return self.value(point), self.gradient(mode, direct, mode.factor.derivatives(), 0.0)

    def gradient(
        self, mode: Mode, direct: Sequence[Vector], of_log: Sequence[Vector], pull: Vector | float
    ) -> Vector:
        """Of a function of the parameters, A and b, with these `direct` derivatives. It also
        depends on û, with the derivative A' `pull`; and on H, as -1/2 times a function whose
        derivatives in V and A are `of_log`."""
        joint, linear, rows = self._joint, mode.linear, self.modes.rows
        of_eta, own = self._third(mode, of_log[0])
        of_design = direct[1] - of_log[1] / 2
        if not self.is_exact:
            shift = mode.solve(linear.transposed @ (of_eta + pull))
            moved, more = joint.whole_product(linear.point, mode.eta, linear.design @ shift)
            of_eta, own, columns = of_eta + moved, own + more, joint.pattern.indices
            of_design += of_eta[rows] * mode.effects[columns] + mode.slopes[rows] * shift[columns]
        return self.whole.gradient(linear, direct[0] + own, of_design, direct[2] + of_eta)

    def _third(self, mode: Mode, covariances: Vector) -> tuple[Vector, Vector]:
        """Half the derivatives in eta and in the parameters of the sum of -V times `covariances`,
        by differences of Hessian products along each colour."""
        joint, colouring, point = self._joint, self.modes.colouring, mode.linear.point
        columns, size = colouring.pattern.indices, len(mode.eta)
        variances = covariances[self.modes.diagonal]
        scales = np.sqrt(abs(variances)) * (1.0 if self.is_exact else STEP)
        scales = np.maximum(scales, numerics.EPSILON / STEP * abs(mode.eta)) + TINY
        seeded = np.where(colouring.rows == columns, self.modes.weight_rows, columns)
        of_eta, own = np.zeros(size), np.zeros(len(point) - len(mode.effects))
        for colour, seed in enumerate(self.modes.seeds):
            ahead, behind = mode.eta + scales * seed, mode.eta - scales * seed
            chosen = colouring.sources == colour
            # Dividing by the step as it was rounded keeps a large offset from spoiling it.
            parts = covariances[chosen] / (ahead - behind)[seeded[chosen]] / 2
            direction = np.bincount(colouring.rows[chosen], parts, size)
            one, other = (joint.whole_product(point, at, direction) for at in (ahead, behind))
            of_eta, own = of_eta + (one[0] - other[0]), own + (one[1] - other[1])
        return of_eta * (not self.is_exact), own

    def error(self, point: Vector) -> float:
        """The next term of the expansion (Shun and McCullagh, 1995). Its sums over the third and
        fourth derivatives are estimated along random directions, the same ones each time."""
        if self.is_exact:
            return 0.0
        if (mode := self.conditional(point)) is None:
            return nan
        linear, factor, rng = mode.linear, mode.factor, np.random.default_rng(0)

        def squared(of_eta: Vector) -> float:
            return float((factor.transposed_root(linear.transposed @ of_eta) ** 2).sum())

        sums = 0.0
        for signs in rng.choice([-1.0, 1.0], (_PROBES, 2, len(mode.effects))):
            step, other = (linear.design @ factor.root(each) for each in signs)
            places = (mode.eta + side * _LONG_STEP * step for side in (1, -1))
            ahead, behind = (self._joint.product(point, at, other) for at in places)
            here = -(numerics.with_entries(self.modes.colouring.pattern, mode.weights) @ other)
            fourth = other @ (ahead + behind - 2 * here) / _LONG_STEP**2
            sums += fourth / 8 + squared((ahead - behind) / (2 * _LONG_STEP)) / 12
        return sums / _PROBES + squared(self._third(mode, factor.derivatives()[0])[0]) / 2

    def verify(self, point: Vector) -> None:
        """Whitened by the factor, the density's own Hessian must be minus the identity."""
        if (mode := self.conditional(point)) is None:
            return
        centre, latent, spread = mode.point, self._joint.latent, mode.spread
        self.whole.verify(centre, mode.value)
        whitened, direction = np.random.default_rng(0).normal(size=latent.sum()), 0 * centre
        direction[latent] = spread.root(whitened)
        misses = []
        for step in (STEP, 100 * STEP):
            change = numerics.derivative(self.whole.own_gradient, centre, direction, step, tries=1)
            misses.append(spread.transposed_root(-change[latent]) - whitened)
        least, noise = abs(np.array(misses)).max(axis=1).min(), abs(misses[0] - misses[1]).max()
        if least > _PATTERN_TOLERANCE + noise:
            raise MismatchError(f"the latent variables' Hessian is wrong by {least:.2g} of itself")
