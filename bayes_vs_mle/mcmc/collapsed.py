"""The posterior of the parameters alone, where the latent variables can be drawn exactly later."""

from collections.abc import Callable

import numpy as np

from bayes_vs_mle.backend import Tape
from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.mcmc.unconstrained import LogDensity, UnconstrainedDensity
from bayes_vs_mle.numerics import STEP, Matrix, SlackTransform, Vector
from bayes_vs_mle.runtime import shared_out, workers_for


class CollapsedDensity(UnconstrainedDensity):
    """Its coordinates are the marginal's."""

    def __init__(self, marginal: Marginal, slack: SlackTransform, jumps: bool) -> None:
        super().__init__(marginal.density, slack, jumps, marginal.objective.integer)
        self.marginal = marginal

    @property
    def seconds(self) -> float:
        return self.marginal.objective.seconds

    def declared_value(self, taped: bool) -> Callable[[Vector], float]:
        return self.marginal.objective.value

    def declared_gradient(self) -> LogDensity:
        objective = self.marginal.objective

        def function(point: Vector) -> tuple[float, Vector]:
            # Should differences be needed, they stay inside the box.
            room = np.minimum(point - objective.lower, objective.upper - point)
            scales = np.clip(np.minimum(room, abs(point) + STEP), STEP**3, None)
            value, slopes = objective.gradient(point, np.diag(scales))
            return value, slopes / scales

        return function

    def tape(self) -> Tape | None:
        return None

    def completed(self, points: Matrix, rng: np.random.Generator) -> Matrix:
        def job(part: tuple[Matrix, np.random.Generator]) -> Matrix:
            return np.array([self.marginal.draw(point, part[1]) for point in part[0]])

        parts = list(zip(points, rng.spawn(len(points)), strict=True))
        workers = workers_for(points[..., 0].size * self.seconds / 2)
        return np.array(list(shared_out(job, parts, workers)))
