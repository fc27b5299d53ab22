"""Simulate and refit: the likelihood-ratio statistic in data that come from a known truth.

This parametric bootstrap gives both the simulated cut-offs and the simulated p-values.
"""

from collections.abc import Mapping
from math import copysign, nan, sqrt
from typing import Any

import numpy as np

from bayes_vs_mle.estimate.profile import Profile
from bayes_vs_mle.estimate.solution import Solution
from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.numerics import AscentOptions, Vector, ascend, ascend_integers

_CALL_SECONDS = 1e-4  # the optimiser's own work for each gradient, estimated


class Refitter:
    """Tests the quantities at `levels`, by index, in data sets that were drawn at `truth`."""

    def __init__(
        self, solution: Solution, truth: Vector, levels: Mapping[int, float], gain: float
    ) -> None:
        self._solution, self._truth, self._levels, self._gain = solution, truth, levels, gain
        self._scales = {index: solution.profile(index).scale for index in levels}

    @staticmethod
    def call_seconds(solution: Solution) -> float:
        return solution.marginal.objective.seconds + _CALL_SECONDS

    def signed_roots(self, data: Mapping[str, Any]) -> list[float]:
        """For each level, the root of the deviance there, with the sign of the estimate's excess.
        NaN if these data are impossible at the truth."""
        density = self._solution.marginal.density.with_data(data)
        if density.periods.any():
            centres = self._solution.marginal.fill(self._truth)
            density = density.centred_on(np.where(density.periods, centres, nan))
        marginal = Marginal(density, "mle").at(self._truth)
        objective, truth = marginal.objective, self._truth
        if not objective.allows(truth):
            return [nan] * len(self._levels)
        # The maximum is close, and needs no polish or diagnosis.
        options = AscentOptions(self._gain, warm=True, log_scale=objective.constraints is None)
        if objective.integer.any():
            maximum = ascend_integers(objective, truth)
        else:
            maximum = ascend(objective, truth, options, self._solution.best.basis)
        walks = (Profile(marginal, maximum, *pair, also=truth) for pair in self._scales.items())
        return list(map(signed_root, walks, self._levels.values()))


def signed_root(profile: Profile, level: float) -> float:
    return copysign(sqrt(2 * max(profile.at(level).depth, 0)), profile.centre - level)
