"""The log posterior in free coordinates, which cover the whole space."""

from collections.abc import Callable
from math import inf

import numpy as np

from bayes_vs_mle.backend import Tape
from bayes_vs_mle.mcmc.stretch import LogDensity, Stretch
from bayes_vs_mle.model import Density
from bayes_vs_mle.numerics import BoxTransform, Matrix, SlackTransform, Vector, rounded, safe_value


class UnconstrainedDensity:
    """A `smooth` one has no jumps and no integers, so that its gradient is a guide."""

    def __init__(
        self,
        density: Density,
        slack: SlackTransform | None = None,
        jumps: bool = False,
        integer: Vector | None = None,
    ) -> None:
        self.density, self.slack = density, slack or SlackTransform(density.lower, density.upper)
        self.stretch: Stretch | None = None
        self.integer = density.integer if integer is None else integer
        # Spreading each whole number over its unit interval lets a continuous sampler move it.
        self.box = BoxTransform(self.slack.lower, self.slack.upper, ~self.integer)
        self.smooth, self.size = not (jumps or self.integer.any()), len(self.integer)

    @property
    def seconds(self) -> float:
        """Estimated, for one gradient."""
        return self.density.seconds

    def declared_value(self, taped: bool) -> Callable[[Vector], float]:
        return safe_value(self.density.value("posterior", taped))

    def declared_gradient(self) -> LogDensity | None:
        return self.density.value_and_gradient("posterior")

    def tape(self) -> Tape | None:
        return self.density.gradient_tape("posterior")

    def completed(self, points: Matrix, rng: np.random.Generator) -> Matrix:
        """Chains in all of the density's coordinates."""
        return points

    def points(self, free: Matrix) -> Matrix:
        free = self.stretch.forward(free) if self.stretch else free
        return self._rounded(self.slack.point(self.box.points(free)))

    def _rounded(self, points: Matrix) -> Matrix:
        return points if self.smooth else rounded(points, self.integer)

    def free(self, point: Vector) -> Vector:
        free = self.box.free(self.slack.slack(point))
        return self.stretch.inverse(free) if self.stretch else free

    def value(self, taped: bool = False) -> Callable[[Vector], float]:
        inner = self.declared_value(taped)

        def value(free: Vector) -> float:
            slack, _, log_jacobian, _ = self.box.constrain(free)
            point = self._rounded(self.slack.point(slack))
            return inner(point) + log_jacobian if self.slack.allows(point) else -inf

        if (stretch := self.stretch) is None:
            return value
        return lambda point: value(stretch.forward(point)) + stretch.logs(point).sum()

    def log_density(self, function: LogDensity) -> LogDensity:
        """The value and gradient in free coordinates, from those in the declared ones."""
        free = self._unboxed(function)
        return self.stretch.log_density(free) if self.stretch else free

    def _unboxed(self, function: LogDensity) -> LogDensity:
        constrain, slack = self.box.constrain, self.slack
        if slack.matrix is None and not self.box.rows:
            return function

        def log_density(free: Vector) -> tuple[float, Vector]:
            point, slopes, log_jacobian, more = constrain(free)
            if slack.matrix is None:
                value, gradient = function(point)
            else:
                point = slack.point(point)
                value, gradient = function(point) if slack.allows(point) else (-inf, point)
                gradient = gradient.dot(slack.matrix)
            return value + log_jacobian, gradient * slopes + more

        return log_density
