"""The Cramér-Rao bound: the least error that an unbiased estimator can have."""

from math import nan

import numpy as np

from bayes_vs_mle.analysis.experiment import Bench
from bayes_vs_mle.estimate import quantity_slopes
from bayes_vs_mle.marginal import IntractableError, Marginal
from bayes_vs_mle.numerics import Vector, curvature, diagonal_basis, symmetric

_BUDGET_SECONDS = 0.3  # estimated


def information_bound(bench: Bench) -> Vector:
    """From the information at the truth, averaged over simulated data sets.

    It is NaN where the bound does not apply: on a boundary, with a support that moves, for whole
    numbers, or where the parameters are not identified.
    """
    density, missing = bench.density, np.full(len(bench.labels), nan)
    roles = density.roles
    if bench.experiment.design != "fixed" or roles.simulated or roles.unmarked:
        return missing

    def marginal(number: int) -> Marginal:
        found = Marginal(density.with_data(bench.replicate(number)[1]), "mle")
        return found.at(bench.truth[found.kept])

    try:
        first = marginal(0)
    except IntractableError:
        return missing
    objective, truth = first.objective, bench.truth[first.kept]
    if objective.integer.any() or objective.on_bound(truth).any() or objective.size > 100:
        return missing
    pilot = bench.pilot.mle
    if pilot.solution is None or pilot.solution.marginal.is_held_by_data(pilot.solution.best):
        return missing
    basis = pilot.solution.best.basis
    if basis.shape[1] != objective.size or not pilot.solution.diagnosis.regular.any():
        basis = diagonal_basis(objective.boxed(), truth, ~objective.integer)
    kinked = objective.constraints is not None and objective.constraints.sides(truth)[0].size > 0
    count = int(
        np.clip(_BUDGET_SECONDS / (3e-4 + 2 * objective.size * objective.seconds), 10, 1000)
    )
    information = np.zeros((objective.size,) * 2)
    for number in range(count):
        other = marginal(number).objective
        if kinked:  # There is no curvature, but the score's variance is the same thing.
            score = other.gradient(truth, basis)[1]
            information += np.outer(score, score) / count
        else:
            information += curvature(other, truth, basis, 1e-3) / count
    values, axes = np.linalg.eigh(symmetric(np.nan_to_num(information)))
    if values[0] <= 1e-8 * values[-1]:
        return missing
    slopes = quantity_slopes(first, density.main, truth, basis @ (axes / np.sqrt(values)))
    return np.linalg.norm(slopes, axis=1)[bench.columns]
