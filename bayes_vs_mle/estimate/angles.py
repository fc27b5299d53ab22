"""Cut each angle's circle open on the side away from its peaks.

An angle is a parameter whose range is one period of the density, whatever its prior is called.
"""

from typing import Literal

import numpy as np

from bayes_vs_mle import numerics
from bayes_vs_mle.estimate.findings import withheld
from bayes_vs_mle.estimate.multistart import Multistart, SearchBudget
from bayes_vs_mle.marginal import IntractableError, Marginal
from bayes_vs_mle.model import Density, ObjectiveName
from bayes_vs_mle.numerics import Vector

_CLEAR_OF_SEAM = 12.0  # standard errors


def cut_opposite_peaks(density: Density, rng: np.random.Generator, explore: bool) -> Density:
    """`density`, with the MLE of each angle in its declared range and far from the seam. The MAP
    is as far from it, so the three answers can be compared by subtraction. Without `explore`,
    one ascent finds each peak."""
    if not density.periods.any():
        return density
    methods: tuple[Literal["mle", "map"], ...] = ("mle", "map")
    try:
        found = [
            _peak(density, name, rng, explore) for name in methods if not withheld(density, name)
        ]
    except IntractableError:
        return density
    if not found or not (near := np.any([flags for _, flags in found], axis=0)).any():
        return density
    first, period = density.wrapped(found[0][0]), np.where(near, density.periods, 1.0)
    gap = (found[-1][0] - first + period / 2) % period - period / 2
    return density.centred_on(np.where(near, first + gap / 2, np.nan))


def _peak(
    density: Density, name: ObjectiveName, rng: np.random.Generator, explore: bool
) -> tuple[Vector, Vector]:
    """The highest point, and flags for the angles whose seam is near it."""
    marginal = Marginal(density, name)
    search = Multistart(marginal, rng, SearchBudget(explore))
    search.run()
    point, errors = marginal.fill(search.maxima[0].point), np.zeros(density.size)
    errors[marginal.kept] = np.linalg.norm(search.maxima[0].basis, axis=1)
    gaps = np.minimum(point - density.lower, density.upper - point)
    at_seam = gaps <= np.maximum(_CLEAR_OF_SEAM * errors, numerics.STEP * density.periods)
    if (near := at_seam & (density.periods > 0)).any():  # The peak may lie just across it.
        turned = Marginal(density.centred_on(np.where(near, point, np.nan)), marginal.name)
        point = marginal.fill(numerics.maximise(turned.objective, point[marginal.kept]).point)
    return point, near
