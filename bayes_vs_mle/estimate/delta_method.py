"""Standard errors of the reported quantities, by the delta method."""

from collections.abc import Callable

import numpy as np

from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.model import Quantities
from bayes_vs_mle.numerics import Matrix, Vector


def sensitivities(
    marginal: Marginal, group: Quantities, point: Vector, basis: Matrix, noise: float = 0.0
) -> Matrix:
    """Each quantity's derivative along each column of `basis`."""
    exact = marginal.coordinate if group is marginal.density.main else np.full(group.size, -1)
    rises = np.zeros((group.size, basis.shape[1]))
    if (exact < 0).any():
        step = min(max(noise ** (1 / 3), 1e-4), 0.5)
        for index, column in enumerate(basis.T):
            rises[:, index] = _rise(lambda x: marginal.quantities(x, group), point, column, step)
    rises[exact >= 0] = basis[exact[exact >= 0]]
    return rises


def latent_variance(marginal: Marginal, group: Quantities, point: Vector) -> Vector:
    """The part of each quantity's variance that is left when the parameters are known."""
    variance, laplace = np.zeros(group.size), marginal.laplace
    found = laplace.conditional(marginal.fill(point)) if laplace else None
    if laplace is None or found is None:
        return variance
    values = marginal.density.bound(group.values)
    here = values(found.point)[0]
    for blocks, roots in zip(laplace.blocks, found.roots, strict=True):
        for block, root in zip(blocks, roots, strict=True):
            for column in root.T:
                moved = found.point.copy()
                moved[block] += 1e-5 * column
                variance += ((values(moved)[0] - here) / 1e-5) ** 2
    return variance


def _rise(
    function: Callable[[Vector], Vector], point: Vector, along: Vector, step: float
) -> Vector:
    rise = np.array(np.nan)
    for _ in range(4):
        change = (function(point + step * along) - function(point - step * along)) / (2 * step)
        rise = np.where(np.isfinite(rise), rise, change)
        if np.isfinite(rise).all():
            break
        step /= 100
    return np.asarray(rise)
