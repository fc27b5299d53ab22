"""Independence Metropolis on the parameters' marginal posterior (Tierney, 1994).

A draw costs one value and no gradient, and the same factor then gives the effects an exact draw.
The proposal is a Student distribution, stretched on each side of each axis to fit (Geweke, 1989).
"""

from dataclasses import dataclass, replace
from math import inf

import numpy as np

from bayes_vs_mle.mcmc.geometry import Geometry
from bayes_vs_mle.mcmc.sample import Chains
from bayes_vs_mle.numerics import Matrix, Vector
from bayes_vs_mle.runtime import shared_out, workers_for

_FREEDOM, _PROBE, _STRETCH = 5.0, 2.0, (0.3, 4.0)  # the second in standard errors
_PILOT, _PILOT_SECONDS, _LEAST_PILOT_ESS = 800, 2.0, 10  # points; for them all; for each coordinate
_BURN_IN = 10


@dataclass(frozen=True)
class Proposal:
    """Points are centre + basis @ t, with each entry of a Student vector t first multiplied by its
    `stretch`: the first row's if it is negative, and otherwise the second's."""

    centre: Vector
    basis: Matrix
    stretch: Matrix

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Matrix, Vector]:
        """Points, and their log density but for a constant."""
        size = len(self.centre)
        standard = rng.normal(size=(count, size))
        standard *= np.sqrt(_FREEDOM / rng.chisquare(_FREEDOM, (count, 1)))
        factors = np.where(standard < 0, *self.stretch)
        logs = -(_FREEDOM + size) / 2 * np.log1p((standard**2).sum(axis=1) / _FREEDOM)
        return self.centre + (standard * factors) @ self.basis.T, logs - np.log(factors).sum(axis=1)


class IndependenceSampler:
    """`heaviest` is the largest importance weight so far, as a multiple of their mean. A large one
    shows a region that the proposal seldom reaches."""

    def __init__(self, geometry: Geometry, rng: np.random.Generator) -> None:
        self._geometry, self._rng, self.heaviest = geometry, rng, 0.0
        self.seconds = geometry.marginal.objective.seconds / 2  # estimated, for one draw
        peak = geometry.maxima[0]
        basis = self._triangular(peak.basis @ peak.basis.T)
        falls = [peak.value - geometry.values(peak.point + x * basis.T) for x in (-_PROBE, _PROBE)]
        stretch = np.clip(_PROBE / np.sqrt(2 * np.maximum(falls, 1e-9)), *_STRETCH)
        self._proposal = Proposal(peak.point, basis, stretch)
        if _PILOT * self.seconds < _PILOT_SECONDS:
            self._refit()

    def _triangular(self, covariance: Matrix) -> Matrix:
        """A square root whose first axes are the scales', which are the skewed ones."""
        order = np.argsort(~self._geometry.box.bounded, kind="stable")
        return np.linalg.cholesky(covariance[order][:, order])[np.argsort(order)]

    def _refit(self) -> None:
        """To the weighted points of a pilot run, which see more than the peak's curvature."""
        points, logs = self._proposal.draw(_PILOT, self._rng)
        logs = self._geometry.values(points) - logs
        weights = np.exp(logs - np.logaddexp.reduce(logs))
        if not 1 / (weights @ weights) > _LEAST_PILOT_ESS * points.shape[1]:
            return
        basis = self._triangular(np.atleast_2d(np.cov(points.T, aweights=weights)))
        standard = np.linalg.solve(basis, (points - weights @ points).T)
        low, middle, high = np.quantile(
            standard, [0.05, 0.5, 0.95], axis=1, weights=weights, method="inverted_cdf"
        )
        stretch = np.array([middle - low, high - middle]) / 1.8  # between a normal's and Student's
        centre = weights @ points + basis @ middle
        self._proposal = replace(self._proposal, centre=centre, basis=basis, stretch=stretch)

    def chains(self, chains: int, draws: int) -> Chains:
        workers = workers_for(chains * draws * self.seconds)
        jobs = [(draws + _BURN_IN, rng) for rng in self._rng.spawn(chains)]
        points, values, odds = map(
            np.array, zip(*shared_out(self._chain, jobs, workers), strict=True)
        )
        self.heaviest = max(self.heaviest, 1 / np.exp(odds - odds.max()).mean())
        return Chains(points[:, _BURN_IN:], {"lp": values[:, _BURN_IN:]}, odds.size)

    def _chain(self, job: tuple[int, np.random.Generator]) -> tuple[Matrix, Vector, Vector]:
        (count, rng), geometry = job, self._geometry
        proposals, logs = self._proposal.draw(count, rng)
        points, marginal = np.empty((count, geometry.marginal.density.size)), geometry.marginal
        values, odds, held, value = np.empty(count), np.empty(count), -inf, -inf
        given = marginal.conditional(geometry.parameters(geometry.maxima[0].point))
        for at, least in enumerate(np.log(rng.random(count))):
            proposed = geometry.values(proposals[at : at + 1])[0]
            odds[at] = proposed - logs[at]
            if odds[at] - held > least:
                held, value = odds[at], proposed
                given = marginal.conditional(geometry.points(proposals[at]))
            assert given is not None
            points[at], values[at] = given.draw(rng), value
        return points, values, odds
