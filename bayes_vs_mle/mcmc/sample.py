"""What a sampler returns, its diagnostics, and the goal that it is held to."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import ceil, inf, nan

import numpy as np

from bayes_vs_mle.mcmc.convergence import ess_and_r_hat
from bayes_vs_mle.model import Density
from bayes_vs_mle.numerics import Vector

CHAINS = 4
_FEWEST_DRAWS, MOST_DRAWS, _DRAWS_FOR_ESS = 100, 25_000, 2.5  # in each chain
_CONSTANT = 1e-14  # the relative range of a derived quantity that only rounding moves


@dataclass(frozen=True)
class SamplingGoal:
    """When to stop drawing, and what to start with."""

    ess: float = 1000  # in the bulk and in the tails, for every quantity
    r_hat: float = 1.01
    divergent: float = 0.002  # the share of the draws
    seconds: float = 120.0  # estimated from the size of the graph, never read from the clock
    chains: int = CHAINS
    draws: int = 600  # in each chain's first run
    most_draws: int = MOST_DRAWS
    tune: int = 60  # steps for a nearly normal posterior; others get two or five times as many
    accept: float = 0.88  # the target acceptance for one that is far from normal
    calls_ahead: float = 0.0  # gradients in later fits, which also repay starting Numba
    spent: float = 0.0  # seconds of other work. Draws beyond the goal may add a third to that.

    def for_ess(self, ess: float) -> "SamplingGoal":
        """This goal, with the draws and the budget that another effective sample size needs."""
        factor = ess / self.ess
        draws, more = max(ceil(self.draws * factor), _FEWEST_DRAWS), max(factor, 1)
        most = max(self.most_draws, ceil(_DRAWS_FOR_ESS * ess))
        return replace(self, ess=ess, draws=draws, seconds=self.seconds * more, most_draws=most)


@dataclass(frozen=True)
class Chains:
    """`points` is (chain, draw, coordinate). `work` counts evaluations of the density."""

    points: np.ndarray
    statistics: Mapping[str, np.ndarray]
    work: int

    @property
    def divergences(self) -> int:
        return int(np.sum(self.statistics.get("diverging", 0)))

    def followed_by(self, more: "Chains") -> "Chains":
        statistics = {k: np.hstack([v, more.statistics[k]]) for k, v in self.statistics.items()}
        return Chains(np.hstack([self.points, more.points]), statistics, self.work + more.work)


@dataclass(frozen=True)
class Sample:
    """Chains in the coordinates of `density`, with the main quantities and their diagnostics."""

    sampler: str
    density: Density
    chains: Chains
    values: np.ndarray
    ess_bulk: Vector
    ess_tail: Vector
    r_hat: Vector

    @property
    def count(self) -> int:
        return self.values[..., 0].size

    @property
    def divergent(self) -> float:
        return self.chains.divergences / self.count

    @property
    def ess(self) -> float:
        return float(np.nanmin([*self.ess_bulk, *self.ess_tail, inf]))

    @property
    def worst_r_hat(self) -> float:
        return float(np.nanmax([*self.r_hat, 1]))

    def failing(self, goal: SamplingGoal) -> Vector:
        """Flags the quantities that miss the goal."""
        return (np.fmin(self.ess_bulk, self.ess_tail) < goal.ess) | (self.r_hat > goal.r_hat)

    def meets(self, goal: SamplingGoal) -> bool:
        return not self.failing(goal).any() and self.divergent <= goal.divergent


def diagnosed(sampler: str, density: Density, chains: Chains) -> Sample:
    main, points = density.main, chains.points
    values = density.many_quantities(points)
    series = np.moveaxis(values, -1, 0)
    own = main.flags([v.role != "derived" and not v.integer for v in main.variables])
    least = np.where(own, 0, _CONSTANT * abs(series).max(axis=(1, 2)))
    varies = np.ptp(series, axis=(1, 2)) > least
    bulk, tail, r_hat = np.full((3, len(series)), nan)
    if varies.any():
        bulk[varies], tail[varies], r_hat[varies] = ess_and_r_hat(series[varies])
    if not np.ptp(points, axis=(0, 1))[~density.integer].all():
        bulk[:] = 1.0  # A chain that never moved has no variance to be judged by.
    return Sample(sampler, density, chains, values, bulk, tail, r_hat)
