"""The Cramér-Rao bound: the least error that an unbiased estimator can have."""

from math import nan

import numpy as np

from bayes_vs_mle.analysis.experiment import Bench
from bayes_vs_mle.estimate import sensitivities
from bayes_vs_mle.marginal import IntractableError, Marginal
from bayes_vs_mle.numerics import Vector, bending, diagonal_basis, symmetric

_BUDGET_SECONDS = 0.3  # estimated


def information_bound(bench: Bench) -> Vector:
    """From the information at the truth, averaged over simulated data sets.

    It is NaN where the bound does not apply: on a boundary, with a support that moves, for whole
    numbers, or where the parameters are not identified.
    """
    density, missing = bench.density, np.full(len(bench.labels), nan)
    roles = density.blueprint.roles
    if bench.experiment.design != "fixed" or roles.simulated or roles.unmarked:
        return missing

    def marginal(number: int) -> Marginal:
        return Marginal(density.with_data(bench.replicate(number)[1]), "mle")

    try:
        first = marginal(0)
    except IntractableError:
        return missing
    surface, truth = first.surface, bench.truth[first.kept]
    if surface.integer.any() or surface.on_bound(truth).any() or surface.size > 100:
        return missing
    pilot = bench.pilot.mle
    if pilot.mode is None or pilot.mode.marginal.is_held_by_data(pilot.mode.peak):
        return missing
    basis = pilot.mode.peak.basis
    if basis.shape[1] != surface.size or not pilot.mode.regular.any():
        basis = diagonal_basis(surface.boxed(), truth, ~surface.integer)
    kinked = surface.edges is not None and surface.edges.sides(truth)[0].size > 0
    count = int(np.clip(_BUDGET_SECONDS / (3e-4 + 2 * surface.size * surface.seconds), 10, 1000))
    information = np.zeros((surface.size,) * 2)
    for number in range(count):
        other = marginal(number).surface
        if kinked:  # There is no curvature, but the score's variance is the same thing.
            score = other.slope(truth, basis)[1]
            information += np.outer(score, score) / count
        else:
            information += bending(other, truth, basis, np.full(surface.size, 1e-3))[0] / count
    bends, axes = np.linalg.eigh(symmetric(np.nan_to_num(information)))
    if bends[0] <= 1e-8 * bends[-1]:
        return missing
    rises = sensitivities(first, density.main, truth, basis @ (axes / np.sqrt(bends)))
    return np.linalg.norm(rises, axis=1)[bench.columns]
