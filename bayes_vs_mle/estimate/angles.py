"""Cut each angle's circle open on the side away from its peaks.

An angle is a parameter whose range is one period of the density, whatever its prior is called.
"""

from math import nan
from typing import Literal

import numpy as np

from bayes_vs_mle import numerics
from bayes_vs_mle.estimate.findings import withheld
from bayes_vs_mle.estimate.multistart import Multistart, SearchBudget
from bayes_vs_mle.marginal import IntractableError, Marginal
from bayes_vs_mle.model import Density, ObjectiveName
from bayes_vs_mle.numerics import Matrix, Vector

_CLEAR_OF_SEAM, _MOST_PEAKS = 12.0, 6  # standard errors; of each method


def cut_opposite_peaks(density: Density, rng: np.random.Generator, explore: bool) -> Density:
    """`density`, with each angle's seam in the widest gap between the peaks of both methods, and
    its MLE in the declared range. Without `explore`, one ascent finds each method's peak."""
    if not density.periods.any():
        return density
    methods: tuple[Literal["mle", "map"], ...] = ("mle", "map")
    try:
        found = [
            _peaks(density, name, rng, explore) for name in methods if not withheld(density, name)
        ]
    except IntractableError:
        return density
    if not found or not (near := np.any([flags for _, flags in found], axis=0)).any():
        return density
    peaks, centres = (
        density.wrapped(np.vstack([each for each, _ in found])),
        np.full(len(near), nan),
    )
    for index in np.flatnonzero(near):
        period, first = density.periods[index], peaks[0, index]
        ahead = np.append(np.sort((peaks[:, index] - first) % period), period)
        widest = np.diff(ahead).argmax()
        centres[index] = first + (ahead[widest] + ahead[widest + 1]) / 2 - period / 2
    return density.centred_on(centres)


def _peaks(
    density: Density, name: ObjectiveName, rng: np.random.Generator, explore: bool
) -> tuple[Matrix, Vector]:
    """The maxima, highest first, and flags for the angles whose seam is near one."""
    marginal, points, flags = Marginal(density, name), [], np.zeros(density.size, bool)
    search = Multistart(marginal, rng, SearchBudget(explore))
    search.run()
    for maximum in search.maxima[:_MOST_PEAKS]:
        point, errors = marginal.fill(maximum.point), np.zeros(density.size)
        errors[marginal.kept] = np.linalg.norm(maximum.basis, axis=1)
        gaps = np.minimum(point - density.lower, density.upper - point)
        at_seam = gaps <= np.maximum(_CLEAR_OF_SEAM * errors, numerics.STEP * density.periods)
        if (near := at_seam & (density.periods > 0)).any():  # The peak may lie just across it.
            turned = Marginal(density.centred_on(np.where(near, point, nan)), name)
            point = marginal.fill(numerics.maximise(turned.objective, point[marginal.kept]).point)
        points.append(point)
        flags |= near
    return np.array(points), flags
