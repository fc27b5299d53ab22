"""The likelihood-ratio cut-off where chi-square does not apply, found by simulation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import nan

import numpy as np
from scipy.special import gammaincinv

from bayes_vs_mle.estimate.identifiability import Mode
from bayes_vs_mle.estimate.multistart import nearest_top
from bayes_vs_mle.estimate.profile import Profile
from bayes_vs_mle.estimate.starts import is_possible
from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.model import Density
from bayes_vs_mle.numerics import NUMERICAL_FAILURES, Vector
from bayes_vs_mle.runtime import is_repeatable, shared_out, workers_for

_LATTICES = ((233, 144), (34, 21))  # Fibonacci: points, and the second axis's stride
_BUDGET_SECONDS = 6.0  # estimated


@dataclass(frozen=True)
class Cutoffs:
    """For each quantity, its profile's drop at the true value in each simulated data set."""

    drops: dict[int, Vector]
    walls: int

    @property
    def simulations(self) -> int:
        return min(map(len, self.drops.values()), default=0)

    def cutoff(self, index: int, level: float) -> float:
        """With many rows the drop tends to a gamma variable of half-integer shape. That law covers
        what the simulations cannot: a far tail, or a model too costly or impossible to simulate."""
        drops = self.drops.get(index, np.zeros(0))
        if len(drops) < 20:
            return float(gammaincinv(self.walls, level))
        shape = max(round(2 * drops.mean()) / 2, 0.5)
        if len(drops) < 150:
            return float(gammaincinv(shape, level))
        reached = min(level, 1 - 10 / len(drops))
        stretch = gammaincinv(shape, level) / gammaincinv(shape, reached)
        return max(float(np.quantile(drops, reached, method="hazen") * stretch), 1e-6)


def calibrate(mode: Mode, indices: Sequence[int], rng: np.random.Generator) -> Cutoffs:
    """Simulate from the fitted model and refit."""
    marginal, truth = mode.marginal, mode.peak.point
    seconds = (marginal.surface.seconds + 1e-4) * 15 * marginal.surface.size * (1 + len(indices))
    count, stride = next(
        (pair for pair in _LATTICES if pair[0] * seconds < _BUDGET_SECONDS), _LATTICES[-1]
    )
    levels = marginal.quantities(truth)
    data_set = partial(_data_set, marginal.density, marginal.expand(truth))
    scales = [mode.profile(index).scale for index in indices]

    def drops_in(case: tuple[tuple[float, float], np.random.Generator]) -> list[float]:
        data = data_set(*case)
        other = None if data is None else Marginal(marginal.density.with_data(data), "mle")
        if other is None or not is_possible(other.surface, truth):
            return [nan] * len(indices)
        peak = nearest_top(other.surface, truth, mode.peak.basis, 1e-5)
        return [
            Profile(other, peak, index, scale, strict=False, also=truth).at(levels[index]).drop
            for index, scale in zip(indices, scales, strict=True)
        ]

    strata = [((at + 0.5) / count, (at * stride % count + 0.5) / count) for at in range(count)]
    cases = list(zip(strata, rng.spawn(count), strict=True))
    repeatable = is_repeatable(lambda each: (data_set(strata[0], each) or {}).values())
    workers = workers_for(count * seconds) if repeatable else 1
    table = np.transpose(list(shared_out(drops_in, cases, workers)))
    drops = {index: row[np.isfinite(row)] for index, row in zip(indices, table, strict=True)}
    walls = max(int(mode.peak.active_set.walls.sum()) if mode.peak.active_set else 0, 1)
    return Cutoffs(drops, min(walls, marginal.surface.size))


def _data_set(
    density: Density, truth: Vector, strata: tuple[float, float], rng: np.random.Generator
) -> dict[str, np.ndarray] | None:
    """None where the model cannot be simulated."""
    if "likelihood" in density.blueprint.roles.sides.values():
        return None
    program = density.blueprint.simulation.quantiles
    try:
        if program is None or len(density.observed) > 1:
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
