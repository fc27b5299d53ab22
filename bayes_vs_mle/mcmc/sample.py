"""Chains with their diagnostics, and the goal that they are held to."""

from dataclasses import dataclass

import numpy as np

from bayes_vs_mle.mcmc.convergence import mixing
from bayes_vs_mle.mcmc.samplers import CHAINS, Chains
from bayes_vs_mle.model import Density
from bayes_vs_mle.numerics import Vector


@dataclass(frozen=True)
class SamplingGoal:
    """When to stop drawing."""

    ess: float = 1000
    r_hat: float = 1.01
    divergent: float = 0.002
    chains: int = CHAINS
    draws: int = 600
    tune: int = 60
    accept: float = 0.88
    seconds: float = 120.0  # estimated from the size of the graph, never read from the clock
    calls_ahead: float = 0.0  # gradients in later runs, which also repay starting Numba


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
    def divergent(self) -> float:
        return self.chains.divergences / self.values[..., 0].size

    @property
    def ess(self) -> float:
        return float(np.nanmin([*self.ess_bulk, *self.ess_tail, np.inf]))

    def failing(self, goal: SamplingGoal) -> Vector:
        """Flags the quantities that miss the goal."""
        return (np.fmin(self.ess_bulk, self.ess_tail) < goal.ess) | (self.r_hat > goal.r_hat)

    def meets(self, goal: SamplingGoal) -> bool:
        return not self.failing(goal).any() and self.divergent <= goal.divergent


def diagnosed(sampler: str, density: Density, chains: Chains) -> Sample:
    values = quantities_at(density, chains.points)
    series = np.moveaxis(values, -1, 0)
    spread = np.ptp(series, axis=(1, 2))
    parameter = density.main.flags(
        [v.role != "derived" and not v.integer for v in density.main.variables]
    )
    varies = spread > np.where(parameter, 0, 1e-14 * abs(series).max(axis=(1, 2)))
    bulk, tail, r_hat = np.full((3, len(series)), np.nan)
    if varies.any():
        bulk[varies], tail[varies], r_hat[varies] = mixing(series[varies])
    if not np.ptp(chains.points, axis=(0, 1))[~density.blueprint.integer].all():
        bulk[:] = 1.0  # A chain that never moved has no variance for ArviZ to judge.
    return Sample(sampler, density, chains, values, bulk, tail, r_hat)


def quantities_at(density: Density, points: np.ndarray) -> np.ndarray:
    """The main quantities for an array of points."""
    if (density.main.coordinate >= 0).all():
        return points[..., density.main.coordinate]
    flat = points.reshape(-1, points.shape[-1])
    return np.reshape([density.quantities(point) for point in flat], (*points.shape[:-1], -1))
