"""One objective as a surface over the parameters, with latent variables integrated out."""

from dataclasses import replace
from functools import cached_property
from math import inf
from typing import Any

import numpy as np

from bayes_vs_mle.graph import Function
from bayes_vs_mle.marginal.laplace import IntractableError, Laplace
from bayes_vs_mle.marginal.model_errors import ModelErrors
from bayes_vs_mle.model import Density, ObjectiveName, Quantities
from bayes_vs_mle.numerics import (
    NUMERICAL_FAILURES,
    Constraints,
    LocalMaximum,
    Matrix,
    Objective,
    Vector,
    safe_value,
    slope_from_gradient,
    slope_from_values,
)

MOST_PARAMETERS = 2500


class Marginal:
    """`surface` takes the `kept` coordinates; `expand` fills in the others. A `joint` landscape
    keeps them all, and integrates nothing out."""

    def __init__(self, density: Density, objective: ObjectiveName, joint: bool = False) -> None:
        self.density, self.objective = density, objective
        blueprint = density.blueprint
        self.kept = np.flatnonzero(joint | ~(blueprint.latent | blueprint.predictive))
        self.start = density.start[self.kept]
        self.laplace: Laplace | None = None
        if len(self.kept) > MOST_PARAMETERS and not joint:
            raise IntractableError(f"it has more than {MOST_PARAMETERS:,} parameters")
        value, function = density.value(objective), density.value_and_gradient(objective)
        self.errors = ModelErrors(value, blueprint.integer)
        value, function = self.errors.deferred(value), function and self.errors.deferred(function)
        seconds = density.cost.seconds * (1 if function else 2 * len(self.kept))
        if blueprint.latent.any() and not joint:
            self.laplace = self._laplace()
            value, function = self.laplace.value, self.laplace.value_and_gradient
            seconds *= 10 + 8 * self.laplace.width
        self.calls = 0
        self.surface = self._surface(
            self._counted(value), function and self._counted(function), seconds
        )
        if self.laplace is None:
            self.surface = replace(self.surface, edges=self._edges())

    def _counted(self, function: Function) -> Function:
        def counted(*arguments: Any) -> Any:
            self.calls += 1
            return function(*arguments)

        return counted

    @property
    def seconds_spent(self) -> float:
        """An estimate from the number of calls: the clock would make results unrepeatable."""
        return self.calls * (self.surface.seconds + 3e-5 + 3e-9 * self.surface.size**2)

    def _laplace(self) -> Laplace:
        density, latent = self.density, self.density.blueprint.latent
        if (latent & density.blueprint.integer).any():
            raise IntractableError("some of them are integers")
        objectives = density.blueprint.objectives
        joint, product = (
            objectives.with_gradient(self.objective),
            objectives.hessian_product(self.objective),
        )
        if joint is None or product is None:
            raise IntractableError("PyTensor has no second derivative for this model")
        if objectives.has_latent_kinks(self.objective):
            raise IntractableError("the density has kinks, where the Laplace approximation fails")
        first, second = (self.errors.deferred(density.taped_once_busy(p)) for p in (joint, product))
        return Laplace(first, second, density.start, density.jittered(density.start), latent)

    def fill(self, point: Vector) -> Vector:
        """All coordinates, with those that are not kept at their start."""
        if len(point) == self.density.size:
            return point
        full = self.density.start.copy()
        full[self.kept] = point
        return full

    def expand(self, point: Vector) -> Vector:
        """All coordinates, with latent ones at their conditional mode."""
        full = self.fill(point)
        if self.laplace is not None:
            found = self.laplace.conditional(self.fill(self.surface.clip(point)))
            latent = self.density.blueprint.latent
            full[latent] = np.nan if found is None else found.point[latent]
        return full

    def quantities(self, point: Vector, group: Quantities | None = None) -> Vector:
        group = group or self.density.main
        try:
            return self.errors.deferred(self.density.bound(group.values))(self.expand(point))[0]
        except NUMERICAL_FAILURES:
            return np.full(group.size, np.nan)

    @cached_property
    def coordinate(self) -> Vector:
        """For each main quantity, the coordinate of the surface that it equals, or -1."""
        positions = np.full(self.density.size + 1, -1)
        positions[self.kept] = np.arange(len(self.kept))
        return positions[self.density.main.coordinate]

    def quantity(self, index: int) -> Objective:
        """One main quantity as a function of the surface's coordinates."""
        if (at := self.coordinate[index]) >= 0:
            return replace(
                self.surface, value=lambda x: x[at], slope=lambda x, b: (x[at], b[at]), edges=None
            )
        density = self.density
        program, weights = density.main.weighted_sum, np.eye(1, density.main.size, index)[0]
        deferred = self.errors.deferred
        function = program and deferred(lambda full: density.bound(program)(full, weights))
        return self._surface(deferred(lambda full: density.quantities(full)[index]), function, 0.0)

    def _surface(self, value: Function, function: Any, seconds: float) -> Objective:
        density, kept = self.density, self.kept
        whole = len(kept) == density.size
        height = safe_value(value if whole else lambda point: value(self.fill(point)))

        def restricted(point: Vector) -> tuple[float, Vector]:
            level, gradient = function(self.fill(point))
            return level, gradient[kept]

        slope = slope_from_values(height)
        if function is not None:
            slope = slope_from_gradient(function if whole else restricted, height)
        integer = density.blueprint.integer[kept]
        return Objective(
            height, slope, density.lower[kept], density.upper[kept], integer, None, seconds
        )

    def _edges(self) -> Constraints | None:
        edges = self.density.edges(self.objective)
        if edges is None:
            return None
        sides_at, lagrangian_at = map(self.errors.deferred, (edges.sides, edges.lagrangian))

        def sides(point: Vector) -> tuple[Vector, Vector]:
            try:
                return sides_at(self.fill(point))
            except NUMERICAL_FAILURES:
                kinks, walls = edges.sides(self.density.start)
                return np.zeros(len(kinks)), np.full(len(walls), -inf)

        @self._counted
        def lagrangian(
            point: Vector, basis: Matrix, signs: Vector, multipliers: Vector
        ) -> tuple[Vector, Vector, Vector, Vector]:
            try:
                gradient, *rest = lagrangian_at(self.fill(point), signs, multipliers)
            except NUMERICAL_FAILURES:
                gradient, rest = np.full(self.density.size, np.nan), [*sides(point), 0 * signs]
            moving = gradient[self.kept]
            if not np.isfinite(moving).all():  # A coordinate held on its bound may have none.
                moving = np.where(basis.any(axis=1), moving, 0.0)
            return (moving.dot(basis), *rest)

        return Constraints(sides, lagrangian)

    def judge_errors(self, point: Vector) -> None:
        """Raise any error of the model's own that occurred near this peak."""
        self.errors.judge(self.expand(point))

    def is_held_by_data(self, peak: LocalMaximum) -> bool:
        """Whether the data's support holds the peak, as the longest wait holds a bus's period."""
        density, active_set = self.density, peak.active_set
        edges = density.edges(self.objective)
        if (
            active_set
            and edges
            and edges.set_by_data(self.fill(peak.point))[0][active_set.walls].any()
        ):
            return True
        for index in np.flatnonzero(self.surface.integer)[:20]:
            priors = density.bound(density.blueprint.objectives.pointwise("prior")[1])
            for step in np.outer([-1, 1], np.arange(len(peak.point)) == index):
                allowed = all(
                    np.isfinite(logp).all() for logp in priors(self.fill(peak.point + step))
                )
                if allowed and self.surface.value(peak.point + step) == -inf:
                    return True
        return False
