"""The likelihood-ratio cut-off where the data's support holds the maximum, and chi-square fails.

It is a quantile of half the deviance at the truth, over data sets simulated from the fit. With many
rows that tends to a gamma variable of half-integer shape, which covers what simulation cannot: a
far tail, or a model that is too costly or impossible to simulate.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import nan

import numpy as np
from scipy.special import gammaincinv

from bayes_vs_mle.estimate.refit import Refitter
from bayes_vs_mle.estimate.solution import Solution
from bayes_vs_mle.model import Density
from bayes_vs_mle.numerics import NUMERICAL_FAILURES, TIE, Vector
from bayes_vs_mle.runtime import is_repeatable, shared_out, workers_for

_LATTICES = ((233, 144), (34, 21))  # Fibonacci: points, and the second axis's stride
_BUDGET_SECONDS, _CALLS_EACH = 6.0, 15  # estimated; gradients for each parameter in one ascent
_REFIT_GAIN = 1e-5
FEWEST_FOR_SHAPE, _FEWEST_FOR_QUANTILE, _FEWEST_IN_TAIL = 20, 150, 10  # simulations


@dataclass(frozen=True)
class Cutoffs:
    """`depths` holds half the deviance in each simulated data set, by a quantity's index."""

    depths: Mapping[int, Vector]
    constraints: int  # the active ones, which give the gamma law's shape when nothing else does

    @property
    def simulations(self) -> int:
        return min(map(len, self.depths.values()), default=0)

    def at(self, index: int, level: float) -> float:
        depths = self.depths.get(index, np.zeros(0))
        if len(depths) < FEWEST_FOR_SHAPE:
            return float(gammaincinv(self.constraints, level))
        shape = max(round(2 * depths.mean()), 1) / 2
        if len(depths) < _FEWEST_FOR_QUANTILE:
            return float(gammaincinv(shape, level))
        reached = min(level, 1 - _FEWEST_IN_TAIL / len(depths))
        stretch = gammaincinv(shape, level) / gammaincinv(shape, reached)
        return max(float(np.quantile(depths, reached, method="hazen") * stretch), TIE.absolute)


def simulate_cutoffs(
    solution: Solution, indices: Sequence[int], rng: np.random.Generator
) -> Cutoffs:
    marginal, best = solution.marginal, solution.best
    levels = marginal.quantities(best.point)
    refitter = Refitter(solution, best.point, {i: levels[i] for i in indices}, _REFIT_GAIN)
    seconds = refitter.call_seconds * _CALLS_EACH * len(best.point) * (1 + len(indices))
    count, stride = next((x for x in _LATTICES if x[0] * seconds < _BUDGET_SECONDS), _LATTICES[-1])
    data_set = partial(_data_set, marginal.density, solution.point)

    def roots_in(case: tuple[tuple[float, float], np.random.Generator]) -> list[float]:
        data = data_set(*case)
        return [nan] * len(indices) if data is None else refitter.signed_roots(data)

    strata = [((at + 0.5) / count, (at * stride % count + 0.5) / count) for at in range(count)]
    cases = list(zip(strata, rng.spawn(count), strict=True))
    repeatable = is_repeatable(lambda each: (data_set(strata[0], each) or {}).values())
    table = np.transpose([*shared_out(roots_in, cases, workers_for(count * seconds * repeatable))])
    depths = {i: row[np.isfinite(row)] ** 2 / 2 for i, row in zip(indices, table, strict=True)}
    active = int(best.active_set.constraints.sum()) if best.active_set else 0
    cutoffs = Cutoffs(depths, min(max(active, 1), len(best.point)))
    marginal.log.record("simulated cut-offs", f"{cutoffs.simulations} of {count} refits usable")
    return cutoffs


def _data_set(
    density: Density, truth: Vector, strata: tuple[float, float], rng: np.random.Generator
) -> dict[str, np.ndarray] | None:
    """None where the model cannot be simulated."""
    if "likelihood" in density.roles.sides.values():
        return None
    try:
        if (program := density.simulation.quantiles) is None or len(density.observed) > 1:
            return density.simulate(truth, rng)
        ((name, old),) = density.observed.items()
        chances = _stratified(old.size, strata, rng).reshape(old.shape)
        return {name: density.bound(program)(truth, chances)[0]}
    except (NotImplementedError, *NUMERICAL_FAILURES):
        return None


def _stratified(size: int, strata: tuple[float, float], rng: np.random.Generator) -> Vector:
    """A uniform sample whose extremes, which decide the fit, lie at the given quantiles."""
    largest = strata[0] ** (1 / size)
    smallest = largest * (1 - strata[1] ** (1 / max(size - 1, 1)))
    between = rng.uniform(smallest, largest, max(size - 2, 0))
    return rng.permutation(np.concatenate([[largest, smallest], between])[:size])
