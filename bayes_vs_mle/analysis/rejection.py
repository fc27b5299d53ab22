"""Rejection ABC: the plainest way to a posterior when a model can only be simulated."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from bayes_vs_mle.analysis.experiment import simulator_for
from bayes_vs_mle.errors import InputError, check_count
from bayes_vs_mle.solve.solver import Options, Target, read_target


def rejection_abc(
    target: Target,
    tolerances: Sequence[float],
    *,
    summary: Callable[[np.ndarray], object] = np.mean,
    simulations: int = 100_000,
    seed: int = 0,
) -> dict[float, pd.DataFrame]:
    """For each tolerance, the prior draws whose simulated summary lies that near the observed one.

    One set of simulations serves all tolerances. The distance is Euclidean.
    """
    density = read_target(target, Options(seed=seed))
    if not density.blueprint.is_proper:
        raise InputError("rejection ABC draws from the prior, which here is flat or a Potential")
    if not len(tolerances) or min(tolerances) < 0:
        raise InputError(f"tolerances must be a list of distances; got {tolerances!r}")
    rng, simulate = np.random.default_rng(seed), simulator_for(density, None)

    def summarised(data: dict[str, np.ndarray]) -> np.ndarray:
        return np.concatenate(
            [np.array(summary(values), float, ndmin=1) for values in data.values()]
        )

    observed, widest, kept = summarised(density.observed), max(tolerances), []
    for _ in range(check_count("simulations", simulations, 1)):
        point = density.prior_draw(rng)
        distance = float(np.linalg.norm(summarised(simulate(point, rng)) - observed))
        if distance <= widest:
            kept.append((distance, *density.quantities(point)))
    table = np.reshape(kept, (len(kept), 1 + density.main.size))
    labels = density.main.labels
    return {t: pd.DataFrame(table[table[:, 0] <= t, 1:], columns=labels) for t in tolerances}
