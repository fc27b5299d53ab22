"""The likelihood-ratio cut-off where chi-square does not apply, found by simulation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaincinv

from bayes_vs_mle.density.density import Density
from bayes_vs_mle.solve.landscape import Landscape
from bayes_vs_mle.solve.mode import Mode
from bayes_vs_mle.solve.profile import Profile
from bayes_vs_mle.solve.search import nearest_top
from bayes_vs_mle.solve.starts import is_possible
from bayes_vs_mle.solve.surface import NUMERICAL_FAILURES, Vector

_LATTICES = ((233, 144), (34, 21))  # Fibonacci: points, and the second axis's stride
_BUDGET_SECONDS = 6.0  # estimated


@dataclass(frozen=True)
class Calibration:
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


def calibrate(mode: Mode, indices: Sequence[int], rng: np.random.Generator) -> Calibration:
    """Simulate from the fitted model and refit."""
    landscape, truth = mode.landscape, mode.peak.point
    each = (landscape.surface.seconds + 1e-4) * 15 * landscape.surface.size * (1 + len(indices))
    lattice = next((pair for pair in _LATTICES if pair[0] * each < _BUDGET_SECONDS), _LATTICES[-1])
    levels = landscape.quantities(truth)
    drops: dict[int, list[float]] = {index: [] for index in indices}
    for data in _data_sets(landscape.density, landscape.expand(truth), lattice, rng):
        other = Landscape(landscape.density.with_data(data), "mle")
        if not is_possible(other.surface, truth):
            continue
        peak = nearest_top(other.surface, truth, mode.peak.basis, 1e-5)
        for index in indices:
            scale = mode.profile(index).scale
            profile = Profile(other, peak, index, scale, strict=False, also=truth)
            drops[index].append(profile.at(levels[index]).drop)
    walls = max(int(mode.peak.contact.walls.sum()) if mode.peak.contact else 0, 1)
    finite = {
        index: np.array([d for d in found if np.isfinite(d)]) for index, found in drops.items()
    }
    return Calibration(finite, min(walls, landscape.surface.size))


def _data_sets(
    density: Density, truth: Vector, lattice: tuple[int, int], rng: np.random.Generator
) -> Iterator[dict[str, np.ndarray]]:
    if "likelihood" in density.blueprint.roles.sides.values():
        return
    count, stride = lattice
    program = density.blueprint.simulation.quantiles
    for turn in range(count):
        strata = ((turn + 0.5) / count, (turn * stride % count + 0.5) / count)
        try:
            if program is None or len(density.observed) > 1:
                yield density.simulate(truth, rng)
            else:
                ((name, old),) = density.observed.items()
                chances = _stratified(old.size, strata, rng).reshape(old.shape)
                yield {name: density.bound(program)(truth, chances)[0]}
        except (NotImplementedError, *NUMERICAL_FAILURES):
            return


def _stratified(size: int, strata: tuple[float, float], rng: np.random.Generator) -> Vector:
    """A uniform sample whose extremes, which decide the fit, lie at the given quantiles."""
    largest = strata[0] ** (1 / size)
    smallest = largest * (1 - strata[1] ** (1 / max(size - 1, 1)))
    between = rng.uniform(smallest, largest, max(size - 2, 0))
    return rng.permutation(np.concatenate([[largest, smallest], between])[:size])
