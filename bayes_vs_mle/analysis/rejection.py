"""Rejection ABC: the plainest way to a posterior when a model can only be simulated."""

from collections.abc import Callable, Sequence
from math import sqrt
from typing import Any

import numpy as np
import pandas as pd

from bayes_vs_mle.analysis.experiment import simulating, simulator_for
from bayes_vs_mle.errors import InputError, check_count
from bayes_vs_mle.runtime import is_repeatable, shared_out, workers_for
from bayes_vs_mle.solve import Options, Target, read_target

_BLOCK = 2500  # simulations that share a generator, and so a worker


def rejection_abc(
    target: Target,
    tolerances: Sequence[float],
    *,
    summary: Callable[[np.ndarray], Any] = np.mean,
    simulations: int = 100_000,
    seed: int = 0,
) -> dict[float, pd.DataFrame]:
    """For each tolerance, the prior draws whose simulated summary lies that near the observed one.

    One set of simulations serves all tolerances. The distance is Euclidean.
    """
    density = read_target(target, Options(seed=seed))
    if not density.simulation.has_proper_prior:
        raise InputError("rejection ABC draws from the prior, which here is flat or a Potential")
    if not len(tolerances) or min(tolerances) < 0:
        raise InputError(f"tolerances must be a list of distances; got {tolerances!r}")
    check_count("simulations", simulations, 1)
    rng, names = np.random.default_rng(seed), [rv.name for rv in density.model.free_RVs]
    simulator_for(density, None)  # It refuses a likelihood that is a Potential.
    joint, widest = density.bound(density.simulation.joint), max(tolerances)
    draw = simulating()(joint)
    observed = [np.array(summary(values), float) for values in density.observed.values()]

    def kept_from(block: tuple[int, np.random.Generator]) -> list[tuple[float, ...]]:
        (count, generator), kept = block, []
        for _ in range(count):
            drawn = draw(generator)
            gaps = [
                summary(new) - old for new, old in zip(drawn[len(names) :], observed, strict=True)
            ]
            if (distance := sqrt(sum(np.vdot(gap, gap) for gap in gaps))) <= widest:
                point = density.point(dict(zip(names, drawn, strict=False)))
                kept.append((distance, *density.quantities(point)))
        return kept

    counts = [min(_BLOCK, simulations - done) for done in range(0, simulations, _BLOCK)]
    blocks = list(zip(counts, rng.spawn(len(counts)), strict=True))
    workers = workers_for(5e-5 * simulations) if is_repeatable(draw) else 1
    found = shared_out(kept_from, blocks, workers)
    table = np.reshape([row for rows in found for row in rows], (-1, 1 + density.main.size))
    labels = density.main.labels
    return {t: pd.DataFrame(table[table[:, 0] <= t, 1:], columns=labels) for t in tolerances}
