"""Refute a maximum by the points that another method has found."""

import numpy as np

from bayes_vs_mle import numerics
from bayes_vs_mle.estimate.solution import Solution
from bayes_vs_mle.numerics import Matrix, Vector

_HIGHER = numerics.Resolution(1e-4, 1e-10)
_SECONDS, _FEWEST, _MOST_TRIED = 0.01, 3, 3  # estimated, for the points; points; ascents


def higher_points(solution: Solution, points: Matrix) -> list[Vector]:
    """Maxima above the best, from those of `points` that are higher than it. The points hold all
    of the density's coordinates, and as many are looked at as is cheap, from the first on."""
    marginal, best = solution.marginal, solution.best
    if best.status == "unbounded":
        return []
    objective, count = marginal.objective, int(_SECONDS / marginal.row_seconds) + _FEWEST
    points = objective.clip(points[:count, marginal.kept])
    values, found = marginal.values(points), list[Vector]()
    floor = best.value + _HIGHER.at(best.value)
    for at in np.argsort(-values)[:_MOST_TRIED]:
        if not found and values[at] > floor:
            higher = numerics.maximise(objective, points[at])
            noise = numerics.NOISE_MARGIN * numerics.rounding_error(objective, higher.point)
            found += [higher.point] * (
                higher.status != "unbounded" and higher.value > floor + noise
            )
    return found
