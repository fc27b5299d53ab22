"""One objective over the parameters alone, as the optimiser takes it."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from math import inf, nan
from typing import Any

import numpy as np

from bayes_vs_mle import numerics
from bayes_vs_mle.graph import Function
from bayes_vs_mle.marginal.choice import choose_integrator
from bayes_vs_mle.marginal.integrator import Conditional, Integrator, IntractableError
from bayes_vs_mle.marginal.model_errors import ModelErrors
from bayes_vs_mle.marginal.vanishing import lifted
from bayes_vs_mle.model import Density, ObjectiveName, Quantities
from bayes_vs_mle.numerics import Constraints, LocalMaximum, Matrix, Objective, Vector
from bayes_vs_mle.runtime import AttemptLog

type _Log = AttemptLog | None

MOST_PARAMETERS = 2500
SETTLED = 1e-5  # the error of an integral, in log density
# The optimiser's own work for each evaluation, estimated: fixed, and for each entry of its basis.
_STEP_SECONDS, _BASIS_SECONDS = 3e-5, 3e-9
_RESOLVED = 1e-3  # a share of a scale's usual size
_MOST_PROBED, _BESIDE_CLIFF = 20, 1e-6  # coordinates; a relative step


class Marginal:
    """`objective` takes the `kept` coordinates, and `expand` fills in the others. A `joint` one
    keeps them all, and integrates nothing out. Evaluations are counted in `log`."""

    def __init__(
        self, density: Density, name: ObjectiveName, log: _Log = None, joint: bool = False
    ) -> None:
        self.density, self.name, self.log = density, name, log or AttemptLog()
        self.kept = np.flatnonzero(joint | ~(density.latent | density.predictive))
        if len(self.kept) > MOST_PARAMETERS and not joint:
            raise IntractableError(f"it has more than {MOST_PARAMETERS:,} parameters")
        self.start = density.start[self.kept]
        self.errors = ModelErrors(density.value(name), density.integer)
        positions = np.full(density.size + 1, -1)
        positions[self.kept] = np.arange(len(self.kept))
        # For each main quantity, the objective's coordinate that it equals, or -1.
        self.coordinate = positions[density.main.coordinate]
        integrates = density.latent.any() and not joint
        self.integrator = choose_integrator(density, name, self.errors) if integrates else None
        is_scale = (density.lower == 0) & ~density.latent & ~density.integer
        self._usual = np.where(is_scale, density.start, 0.0)
        self._floors = np.full(density.size, -inf)
        self.objective = self._objective()
        # The sides beyond which a search has found the objective to be rounding error.
        self.trusted = np.array([self.objective.lower, self.objective.upper])

    def near(self, point: Vector) -> "Marginal":
        """The same objective, quicker close to `point`."""
        if self.integrator is None:
            return self
        other, whole = copy(self), self._whole(point)
        is_lifted = whole != self.fill(self.objective.clip(point))
        # The level at which a vanished scale has settled need not be sought again.
        other._floors = np.where(is_lifted, whole, self._floors)
        other._usual = np.where(is_lifted, 0.0, self._usual)
        other.integrator = self.integrator.near(whole)
        other.objective = other._objective()
        return other

    def sequential(self) -> "Marginal":
        """The same objective but for rounding, quicker along one caller's path."""
        return self._with(self.integrator and self.integrator.sequential())

    def is_mixed_model(self, point: Vector) -> bool:
        return self.integrator is not None and self.integrator.is_mixed_model(self._whole(point))

    def refined(self, points: Sequence[Vector], tolerance: float = SETTLED) -> "Marginal":
        """With an integral that is accurate at these points, as far as that is affordable. It is
        this one if that will do."""
        whole = [*map(self._whole, points)]
        return self._with(self.integrator and self.integrator.refined(whole, tolerance))

    def at(self, point: Vector, tolerance: float = SETTLED) -> "Marginal":
        """Both quick and accurate around `point`."""
        return self.near(point).refined([point], tolerance)

    def _with(self, integrator: Integrator | None) -> "Marginal":
        if integrator is self.integrator:
            return self
        other = copy(self)
        other.integrator = integrator
        other.objective = other._objective()
        return other

    def _whole(self, point: Vector) -> Vector:
        return self._lifted(self.fill(self.objective.clip(point)))

    def _lifted(self, full: Vector) -> Vector:
        if self.integrator is None:
            return full
        return lifted(self.integrator, np.maximum(full, self._floors), self._usual)

    @property
    def seconds_spent(self) -> float:
        """An estimate from the number of evaluations: the clock would make results unrepeatable."""
        each = self.objective.seconds + _STEP_SECONDS + _BASIS_SECONDS * len(self.kept) ** 2
        return (self.log.evaluations - self.log.batched) * each

    @property
    def is_batched(self) -> bool:
        return self.integrator is None and self.density.batch(self.name).is_vectorised

    @property
    def row_seconds(self) -> float:
        """Estimated, for each point of `values`."""
        return self.density.batch(self.name).seconds if self.is_batched else self.objective.seconds

    def values(self, points: Matrix) -> Vector:
        """The objective at each row."""
        if not self.is_batched:
            return np.array([*map(self.objective.value, points)], float)
        self.log.evaluations += len(points)
        self.log.batched += len(points)
        single = numerics.safe_value(self.errors.deferred(self.density.value(self.name)))
        values = self.density.batch(self.name)(self.fill(points), single)
        return np.where(np.isfinite(values), values, -inf)

    def fill(self, point: Vector) -> Vector:
        """All coordinates, with those that are not kept at their start. It takes rows as well."""
        if point.shape[-1] == self.density.size:
            return point
        full = np.tile(self.density.start, (*point.shape[:-1], 1))
        full[..., self.kept] = point
        return full

    def conditional(self, point: Vector) -> Conditional | None:
        if self.integrator is None:
            return None
        return self.integrator.conditional(self._whole(point))

    def draw(self, point: Vector, rng: np.random.Generator) -> Vector:
        """All coordinates, with latent ones drawn given these."""
        found = self.conditional(point)
        return found.draw(rng) if found else self.fill(point)

    def expand(self, point: Vector) -> Vector:
        """All coordinates, with latent ones at their conditional mode."""
        if self.integrator is None:
            return self.fill(point)
        found = self.conditional(point)
        return np.where(self.density.latent, found.point if found else nan, self.fill(point))

    def quantities(self, point: Vector, group: Quantities | None = None) -> Vector:
        return self._quantities(self.expand(point), group)

    def many_quantities(self, points: Matrix) -> Matrix:
        """The main quantities at each row, with the latent variables left at their start."""
        return self.density.many_quantities(self.fill(points), self._quantities)

    def _quantities(self, full: Vector, group: Quantities | None = None) -> Vector:
        """From all of the density's coordinates; NaN where the model has no value."""
        try:
            return self.errors.deferred(self.density.quantities)(full, group)
        except numerics.NUMERICAL_FAILURES:
            return np.full((group or self.density.main).size, nan)

    def quantity(self, index: int) -> Objective:
        """One main quantity as a function of the objective's coordinates."""
        if (at := self.coordinate[index]) >= 0:
            value, gradient = (lambda x: x[at]), (lambda x, basis: (x[at], basis[at]))
            return replace(self.objective, value=value, gradient=gradient, constraints=None)
        density = self.density
        program, weights = density.main.weighted_sum, np.eye(1, density.main.size, index)[0]
        exact = program and self.errors.deferred(lambda full: density.bound(program)(full, weights))
        value = self.errors.deferred(lambda full: density.quantities(full)[index])
        return self._of_kept(value, exact)

    def judge_errors(self, point: Vector) -> None:
        """Raise any error of the model's own that occurred near this maximum."""
        self.errors.judge(self.expand(point))

    def verify(self, point: Vector) -> None:
        """Raise `MismatchError` if the integral rests on a structure that the density lacks."""
        if self.integrator is not None:
            # Differences cannot resolve a scale that has vanished.
            least = np.where(self.density.lower == 0, _RESOLVED * self.density.start, -inf)
            self.integrator.verify(np.maximum(self._whole(point), least))

    def is_held_by_data(self, maximum: LocalMaximum) -> bool:
        """Whether the data's support holds the maximum, as a uniform sample's largest does."""
        density, point = self.density, maximum.point
        if maximum.active_set and (programs := density.constraints(self.name)):
            (flags,) = density.bound(programs.set_by_data)(self.fill(point))
            if flags[maximum.active_set.constraints].any():
                return True
        return bool(self.cliffs(maximum, self.objective.integer).any())

    def cliffs(self, maximum: LocalMaximum, chosen: Vector) -> Vector:
        """Flags the `chosen` coordinates in which the least step makes the data impossible, though
        the prior allows it. This finds the edges that the graph does not show."""
        objective, point, flags = self.objective, maximum.point, np.zeros(len(self.kept), bool)
        steps = np.where(objective.integer, 1.0, _BESIDE_CLIFF * abs(point))
        for index in np.flatnonzero(chosen)[:_MOST_PROBED]:
            for beside in point + np.outer([-1, 1], steps * (np.arange(len(point)) == index)):
                if (beside != objective.clip(beside)).any() or objective.value(beside) > -inf:
                    continue
                priors = self.density.pointwise("prior")(self.fill(beside)).values()
                flags[index] |= all(np.isfinite(logp).all() for logp in priors)
        return flags

    def _objective(self) -> Objective:
        density, integrator = self.density, self.integrator
        exact: Any
        if integrator is not None:

            def with_gradient(full: Vector) -> tuple[float, Vector]:
                total, gradient = integrator.value_and_gradient(moved := self._lifted(full))
                return total, np.where(moved == full, gradient, 0.0)

            value = self._counted(lambda full: integrator.value(self._lifted(full)))
            return self._of_kept(value, self._counted(with_gradient), integrator.seconds)
        value = self._counted(self.errors.deferred(density.value(self.name)))
        exact = density.value_and_gradient(self.name)
        seconds = density.seconds * (1 if exact else 2 * len(self.kept))
        exact = exact and self._counted(self.errors.deferred(exact))
        found = self._of_kept(value, exact, seconds)
        return replace(found, constraints=self._constraints(found.value))

    def _counted(self, function: Function) -> Function:
        def counted(*arguments: Any) -> Any:
            self.log.evaluations += 1
            return function(*arguments)

        return counted

    def _of_kept(self, value: Function, exact: Any, seconds: float = 0.0) -> Objective:
        """Functions of all coordinates, as an objective over the kept ones."""
        density, kept = self.density, self.kept

        def restricted(point: Vector) -> tuple[float, Vector]:
            total, gradient = exact(self.fill(point))
            return total, gradient[kept]

        whole = len(kept) == density.size
        safe = numerics.safe_value(value if whole else lambda point: value(self.fill(point)))
        gradient = numerics.safe_gradient(safe, exact if whole or exact is None else restricted)
        box = density.lower[kept], density.upper[kept], density.integer[kept]
        return Objective(safe, gradient, *box, seconds=seconds)

    def _constraints(self, value: Function) -> Constraints | None:
        density = self.density
        if (programs := density.constraints(self.name)) is None:
            return None
        sides_at = self.errors.deferred(density.bound(programs.sides))
        lagrangian_at = self._counted(self.errors.deferred(density.bound(programs.lagrangian)))

        def sides(point: Vector) -> tuple[Vector, Vector]:
            try:
                return sides_at(self.fill(point))
            except numerics.NUMERICAL_FAILURES:
                kinks, margins = density.bound(programs.sides)(density.start)
                return np.zeros(len(kinks)), np.full(len(margins), -inf)

        def lagrangian(point: Vector, basis: Matrix, signs: Vector, multipliers: Vector) -> Any:
            try:
                gradient, *rest = lagrangian_at(self.fill(point), signs, multipliers)
            except numerics.NUMERICAL_FAILURES:
                gradient, rest = np.full(density.size, nan), [*sides(point), 0 * signs]
            moving = gradient[self.kept]
            if not np.isfinite(moving).all():  # A coordinate held on its bound may have none.
                moving = np.where(basis.any(axis=1), moving, 0.0)
            slopes = moving.dot(basis)
            if not (np.isfinite(slopes).all() or len(signs)):  # as with 0 * log(0) at a tie

                def weighted(at: Vector) -> float:
                    return value(at) + multipliers.dot(np.where(multipliers, sides(at)[1], 0.0))

                slopes = numerics.safe_gradient(weighted)(point, basis)[1]
            return (slopes, *rest)

        return Constraints(sides, lagrangian)
