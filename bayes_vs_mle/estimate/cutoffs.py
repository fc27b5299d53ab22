"""Limits where the data's support holds the maximum, and chi-square fails: Neyman's construction.

A value lies in the interval if its depth is below a quantile of the depths that data simulated at
that value give. With many rows those tend to a gamma variable of half-integer shape, which covers
what simulation cannot: a far tail, or a model that is too costly or impossible to simulate.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf, nan

import numpy as np
from scipy.special import gammaincinv

from bayes_vs_mle.estimate.limits import Limit, verified_limit
from bayes_vs_mle.estimate.profile import Profile
from bayes_vs_mle.estimate.refit import Refitter
from bayes_vs_mle.estimate.solution import Solution
from bayes_vs_mle.model import Density
from bayes_vs_mle.numerics import NUMERICAL_FAILURES, TIE, Matrix, Vector
from bayes_vs_mle.runtime import is_repeatable, shared_out, workers_for

_LATTICES = ((233, 144), (34, 21))  # Fibonacci: points, and the second axis's stride
_BUDGET_SECONDS, _CALLS_EACH = 6.0, 15  # estimated; gradients for each parameter in one ascent
_REFIT_GAIN = 1e-5
FEWEST_FOR_SHAPE, _FEWEST_FOR_QUANTILE, _FEWEST_IN_TAIL = 20, 150, 10  # simulations
_PIVOT_TESTS, _SAME_DEPTH = 8, 5e-3  # data sets that are simulated again at a limit
_MOST_ROUNDS, _SETTLED = 4, 0.05  # of simulation at a limit; the relative change in its cut-off


@dataclass(frozen=True)
class Cutoffs:
    """`depths` holds half the deviance in each data set simulated at the estimate, by a quantity's
    index. Where it is a pivot, the same random numbers give the same depths at every truth."""

    depths: Mapping[int, Vector]
    constraints: int  # the active ones, which give the gamma law's shape when nothing else does
    lattice: tuple[int, int] = _LATTICES[0]
    seed: int = 0
    pivotal: bool = True

    @property
    def simulations(self) -> int:
        return min((int(np.isfinite(each).sum()) for each in self.depths.values()), default=0)

    def at(self, index: int, level: float) -> float:
        depths = self.depths.get(index, np.zeros(0))
        if len(depths := depths[np.isfinite(depths)]) < FEWEST_FOR_SHAPE:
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
    """At the estimate, for all these quantities at once."""
    best, seconds = solution.best, _seconds_each(solution, len(indices))
    lattice = next((x for x in _LATTICES if x[0] * seconds < _BUDGET_SECONDS), _LATTICES[-1])
    active = int(best.active_set.constraints.sum()) if best.active_set else 0
    empty = Cutoffs({}, min(max(active, 1), len(best.point)), lattice, int(rng.integers(2**63)))
    table = _depths(solution, empty, best.point, indices, slice(None))
    cutoffs = replace(empty, depths=dict(zip(indices, table, strict=True)))
    outcome = f"{cutoffs.simulations} of {lattice[0]} refits usable"
    solution.marginal.log.record("simulated cut-offs", outcome)
    return cutoffs


def neyman_limit(
    solution: Solution, profile: Profile, side: int, level: float, cutoffs: Cutoffs, reused: bool
) -> tuple[Limit, bool]:
    """The limit whose depth is the cut-off simulated there, and whether that was the estimate's.
    `reused` cut-offs are another fit's, which has shown them to be those of a pivot."""
    index, some = profile.index, slice(None, None, cutoffs.lattice[0] // _PIVOT_TESTS)
    limit = verified_limit(solution, profile, side, cutoff := cutoffs.at(index, level), not reused)
    if reused or limit.point is None or limit.value == profile.centre or not cutoffs.simulations:
        return limit, True
    (again,) = _depths(solution, cutoffs, limit.point, [index], some)
    if np.allclose(again, cutoffs.depths[index][some], _SAME_DEPTH, _SAME_DEPTH, equal_nan=True):
        return limit, True

    def cutoff_at(point: Vector) -> float:
        (depths,) = _depths(solution, cutoffs, point, [index], slice(None))
        found = replace(cutoffs, depths={index: depths}).at(index, level)
        step = f"cut-off simulated at {profile.quantity.value(point):.6g}"
        solution.marginal.log.record(step, f"{found:.4g}")
        return found

    point = limit.point
    for _ in range(_MOST_ROUNDS):
        before, cutoff = cutoff, cutoff_at(point)
        last, limit = limit, verified_limit(solution, profile, side, cutoff)
        if limit.point is None or abs(cutoff - before) < _SETTLED * cutoff:
            break
        point = limit.point
    else:  # Counts can make it alternate between two values, and the outer one keeps the level.
        limit = max(last, limit, key=lambda each: side * each.value)
    # The next whole number has a cut-off of its own, which its depth may just equal.
    for _ in range(_MOST_ROUNDS if profile.whole and limit.point is not None else 0):
        found = profile.at(limit.value + side)
        if not (found.depth < inf and found.depth <= cutoff_at(found.point) + _SAME_DEPTH):
            break
        limit = Limit(found.level, found.point)
        if found.level in profile.bounds:
            break
    return limit, False


def _seconds_each(solution: Solution, quantities: int) -> float:
    calls = _CALLS_EACH * len(solution.best.point) * (1 + quantities)
    return Refitter.call_seconds(solution) * calls


def _depths(
    solution: Solution, cutoffs: Cutoffs, truth: Vector, indices: Sequence[int], chosen: slice
) -> Matrix:
    """For each quantity, its depth in the `chosen` data sets of the lattice, drawn at `truth`."""
    marginal, (count, stride) = solution.marginal, cutoffs.lattice
    levels = marginal.quantities(truth)
    refitter = Refitter(solution, truth, {i: levels[i] for i in indices}, _REFIT_GAIN)
    data_set = partial(_data_set, marginal.density, marginal.expand(truth))

    def roots_in(at: int) -> list[float]:
        strata = (at + 0.5) / count, (at * stride % count + 0.5) / count
        data = data_set(strata, np.random.default_rng([cutoffs.seed, at]))
        return [nan] * len(indices) if data is None else refitter.signed_roots(data)

    cases = range(count)[chosen]
    repeatable = is_repeatable(lambda each: (data_set((0.5, 0.5), each) or {}).values())
    seconds = len(cases) * _seconds_each(solution, len(indices)) * repeatable
    return np.transpose([*shared_out(roots_in, cases, workers_for(seconds))]) ** 2 / 2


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
