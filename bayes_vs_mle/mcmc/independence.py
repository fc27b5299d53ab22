"""Independence Metropolis on the parameters' marginal posterior (Tierney, 1994).

A draw costs one value and no gradient, and the same factor then gives the effects an exact draw.
The proposal is a Student distribution, stretched on each side of each axis to fit (Geweke, 1989).
"""

from dataclasses import dataclass
from math import inf

import numpy as np

from bayes_vs_mle.mcmc.geometry import Geometry
from bayes_vs_mle.mcmc.sample import Chains
from bayes_vs_mle.numerics import TINY, Matrix, Vector
from bayes_vs_mle.runtime import shared_out, workers_for

_FREEDOM, _PROBE, _STRETCH = 6.0, 2.0, (0.3, 4.0)  # the second in standard errors
_PILOT, _PILOT_SECONDS, _LEAST_PILOT_ESS = (400, 800), 2.0, 10  # the last: for each coordinate
_TAILS, _TAIL_REACH = [0.05, 0.5, 0.95], 1.75  # that reach lies between a normal's and Student's
_WIDEST = 3.0  # in standard errors of a scale: beyond, it widens the other axes no further
_SIGNIFICANT = 2.0  # errors of a fitted rate
_LEAST_SIZE = 0.1  # keeps a logarithm from following the entries nearest to zero
_BURN_IN = 10


@dataclass(frozen=True)
class Proposal:
    """Points are centre + basis @ s. Each entry of a Student vector is multiplied by its `stretch`:
    the first row's if it is negative, and otherwise the second's. The scales' entries then widen
    the later ones at the `rates`, as the effects' spread widens an intercept."""

    centre: Vector
    basis: Matrix
    stretch: Matrix
    rates: Matrix

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Matrix, Vector]:
        """Points, and their log density but for a constant."""
        size = len(self.centre)
        standard = rng.normal(size=(count, size))
        standard *= np.sqrt(_FREEDOM / rng.chisquare(_FREEDOM, (count, 1)))
        logs = -(_FREEDOM + size) / 2 * np.log1p((standard**2).sum(axis=1) / _FREEDOM)
        factors = np.where(standard < 0, *self.stretch)
        factors *= np.exp(np.clip(standard * factors, -_WIDEST, _WIDEST) @ self.rates)
        return self.centre + (standard * factors) @ self.basis.T, logs - np.log(factors).sum(axis=1)


class IndependenceSampler:
    """`heaviest` is the last run's largest importance weight, as a multiple of their mean. A large
    one shows a region that the proposal seldom reaches."""

    def __init__(self, geometry: Geometry, rng: np.random.Generator) -> None:
        self._geometry, self._rng, self.heaviest = geometry, rng, 0.0
        self.seconds = geometry.marginal.objective.seconds / 2  # estimated, for one draw
        peak = geometry.maxima[0]
        basis = self._triangular(peak.basis)
        falls = [peak.value - geometry.values(peak.point + x * basis.T) for x in (-_PROBE, _PROBE)]
        stretch = np.clip(_PROBE / np.sqrt(2 * np.maximum(falls, TINY)), *_STRETCH)
        self._proposal = Proposal(peak.point, basis, stretch, 0 * basis)
        count = int(np.clip(_PILOT_SECONDS / self.seconds, *_PILOT))
        points, logs = self._proposal.draw(count, rng)
        parts, workers = np.array_split(points, 4), workers_for(count * self.seconds)
        self._refit(points, np.concatenate([*shared_out(geometry.values, parts, workers)]) - logs)

    def _triangular(self, root: Matrix) -> Matrix:
        """One with the same square, whose first axes are those of the scales, which are skewed."""
        order = np.argsort(~self._geometry.box.bounded, kind="stable")
        return np.linalg.qr(root[order].T, mode="r").T[np.argsort(order)]

    def _refit(self, points: Matrix, odds: Vector) -> None:
        """To weighted points, which see more than the peak's curvature."""
        weights, scales = np.exp(odds - np.logaddexp.reduce(odds)), self._geometry.box.bounded.sum()
        if not (ess := 1 / (weights @ weights)) > _LEAST_PILOT_ESS * points.shape[1]:
            return
        basis = self._triangular((points - weights @ points).T * np.sqrt(weights))
        standard = np.linalg.solve(basis, (points - weights @ points).T).T

        def quantiles(values: Matrix) -> Matrix:
            return np.quantile(values, _TAILS, axis=0, weights=weights, method="inverted_cdf")

        standard -= (middle := quantiles(standard)[1])
        causes, rates = np.clip(standard[:, :scales], -_WIDEST, _WIDEST), 0 * basis
        design = np.c_[np.ones(len(points)), causes] * np.sqrt(weights)[:, None]
        sizes = np.log(abs(standard[:, scales:]) + _LEAST_SIZE) * np.sqrt(weights)[:, None]
        rates[:scales, scales:] = np.linalg.lstsq(design, sizes)[0][1:]
        rates[abs(rates) < _SIGNIFICANT / np.sqrt(ess)] = 0
        low, _, high = quantiles(standard * np.exp(-causes @ rates[:scales]))
        stretch = np.maximum(np.array([-low, high]) / _TAIL_REACH, _STRETCH[0])
        self._proposal = Proposal(weights @ points + basis @ middle, basis, stretch, rates)

    def chains(self, chains: int, draws: int) -> Chains:
        """The next run's proposal learns from this one."""
        workers = workers_for(chains * draws * self.seconds)
        proposed = [self._proposal.draw(draws + _BURN_IN, self._rng) for _ in range(chains)]
        jobs = list(zip(proposed, self._rng.spawn(chains), strict=True))
        points, values, odds = map(
            np.array, zip(*shared_out(self._chain, jobs, workers), strict=True)
        )
        self.heaviest = 1 / np.exp(odds - odds.max()).mean()
        self._refit(np.vstack([each for each, _ in proposed]), odds.ravel())
        return Chains(points[:, _BURN_IN:], {"lp": values[:, _BURN_IN:]}, odds.size)

    def _chain(
        self, job: tuple[tuple[Matrix, Vector], np.random.Generator]
    ) -> tuple[Matrix, Vector, Vector]:
        ((proposals, logs), rng), geometry = job, self._geometry
        count, marginal = len(logs), geometry.marginal
        points, (values, odds) = np.empty((count, marginal.density.size)), np.empty((2, count))
        given = marginal.conditional(geometry.parameters(geometry.maxima[0].point))
        held = value = -inf
        for at, least in enumerate(np.log(rng.random(count))):
            proposed = geometry.values(proposals[at : at + 1])[0]
            odds[at] = proposed - logs[at]
            if odds[at] - held > least:
                held, value = odds[at], proposed
                given = marginal.conditional(geometry.points(proposals[at]))
            assert given is not None
            points[at], values[at] = given.draw(rng), value
        return points, values, odds
