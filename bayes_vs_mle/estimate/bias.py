"""How far an approximate integral has moved the estimates, to first order."""

from math import nan

import numpy as np

from bayes_vs_mle.estimate.solution import Solution
from bayes_vs_mle.numerics import Vector, jacobian

_NEGLIGIBLE = 1e-3  # an error in log density
_STEP = 0.1  # in standard errors


def approximation_shifts(solution: Solution) -> Vector:
    """What the exact integral would add to each coordinate: the covariance times the gradient of
    the integral's estimated error."""
    marginal, best = solution.marginal, solution.best
    if marginal.integrator is None or best.hessian is None:
        return np.zeros(len(best.point))
    integrator, objective, basis = marginal.integrator, marginal.objective, best.hessian.basis

    def error(point: Vector) -> float:
        is_inside = (point == objective.clip(point)).all()
        return integrator.error(marginal.fill(point)) if is_inside else nan

    if not (basis.size and abs(here := error(best.point)) > _NEGLIGIBLE):
        return np.zeros(len(best.point))
    return basis @ jacobian(error, best.point, basis, _STEP, here)
