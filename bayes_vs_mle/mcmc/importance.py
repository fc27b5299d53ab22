"""Integrate the posterior by importance sampling, to find the mass that chains miss.

The proposal starts as a mixture over the peaks, wider copies of them, the tails' paths and the
prior's range. A component is then added wherever the weight is highest, until the weights are even
(Raftery and Bao, 2010). Iterated resampling from that mixture (Andrieu, Lee and Vihola, 2018) is a
Markov chain on the posterior, which crosses any valley.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import ceil, inf, log, sqrt

import numpy as np

from bayes_vs_mle import numerics
from bayes_vs_mle.mcmc.geometry import Geometry
from bayes_vs_mle.mcmc.mixture import Component, log_mixture
from bayes_vs_mle.mcmc.sample import Chains
from bayes_vs_mle.mcmc.tails import NEGLIGIBLE, Tail
from bayes_vs_mle.numerics import Matrix, Vector

_AT_PEAKS, _LEAST_AT_PEAK = 2000, 100  # points
_WIDENED = ((3.0, 300), (10.0, 200), (100.0, 100))  # factors on the highest peak, and their points
_ON_PATH, _FROM_PRIOR, _ALONG_AXES, _ADDED = 40, 300, 600, 300  # points
_NEAR_PEAK = 3.0  # in its standard deviations: a path's points within this add nothing
_MOST_COMPONENTS = 700
_DRAWS_COVERED, _MOST_COVERS, _HEAVY_DRAW = 500, 20, 0.01  # the last: a share of all the weight
_PARENT_SHARE = 0.7  # the largest size of a new component, unless it lies far out in its parent
_DEFENSIVE, _LIGHTEST = 0.2, 1e-6  # the share that is not tuned to the posterior; relative weight
_EXCESS, _MOST_PROPOSALS = 4.0, 2_000_000  # proposals for a draw, in independent draws; in all
_BURN_IN, _STICKY = 20, 10  # steps
_MIXTURE_SECONDS, _CALL_SECONDS = 2e-8, 3e-5  # estimated for one component: at a point; for a call


class ImportanceSampler:
    """Points are in the geometry's free coordinates. `seconds` estimates the work so far."""

    def __init__(self, geometry: Geometry, tails: Sequence[Tail], rng: np.random.Generator) -> None:
        self.geometry, self._rng, self.seconds = geometry, rng, 0.0
        self._components: list[Component] = []
        self._counts: list[int] = []
        self.points = np.zeros((0, geometry.objective.size))
        self._values, self._proposal = np.zeros(0), np.zeros(0)
        self._add([*self._around_peaks(), *self._along(tails), *self._over_prior()])

    @property
    def weights(self) -> Vector:
        """They sum to one."""
        weights = _relative(self._values - self._proposal)
        return weights / weights.sum()

    @property
    def ess(self) -> float:
        return float(1 / (self.weights**2).sum())

    def _around_peaks(self) -> Iterator[tuple[Component, int]]:
        peaks = self.geometry.peaks()
        shares = np.exp([peak.log_weight - peaks[0].log_weight for peak in peaks])
        for peak, share in zip(peaks, shares / shares.sum(), strict=True):
            yield Component(peak.centre, peak.basis), max(int(_AT_PEAKS * share), _LEAST_AT_PEAK)
        for alias in self.geometry.aliases():
            yield Component(alias.centre, alias.basis), _ON_PATH
        for factor, count in _WIDENED:
            yield Component(peaks[0].centre, factor * peaks[0].basis), count

    def _along(self, tails: Sequence[Tail]) -> Iterator[tuple[Component, int]]:
        top, integer = self.geometry.peaks()[0], self.geometry.objective.integer
        peak, units = Component(top.centre, top.basis), np.eye(len(integer))[:, integer]
        for tail in tails:
            steps = np.diff(tail.points, axis=0, prepend=self.geometry.maxima[0].point[None])
            for at in np.flatnonzero(tail.depths < NEGLIGIBLE):
                basis = np.hstack([tail.bases[at], units, steps[at][:, None] / 2])
                is_new = not peak.is_usable or peak.squares(tail.points[at]) > _NEAR_PEAK**2
                if is_new and basis.shape[0] == basis.shape[1]:
                    yield Component(tail.points[at], basis), _ON_PATH

    def _over_prior(self) -> Iterator[tuple[Component, int]]:
        top, (middle, spread) = self.geometry.peaks()[0], self.geometry.prior_spread()
        spread = np.fmax(spread, np.linalg.norm(top.basis, axis=1))
        yield Component(middle, np.diag(spread)), _FROM_PRIOR
        for index, axis in enumerate(np.eye(len(middle), dtype=bool)):
            basis = np.diag(np.where(axis, spread, 2 * np.linalg.norm(top.basis, axis=1)))
            centre = np.where(axis, middle[index], top.centre)
            yield Component(centre, basis), _ALONG_AXES // len(middle)

    def _add(self, new: Sequence[tuple[Component, int]]) -> None:
        """All points are weighed against the whole mixture (Owen and Zhou, 2000)."""
        if not (new := [pair for pair in new if pair[0].is_usable]):
            return
        components, counts = map(list, zip(*new, strict=True))
        points = np.vstack([each.draw(count, self._rng) for each, count in new])
        before = np.logaddexp(self._proposal, log_mixture(components, counts, self.points))
        self._components, self._counts = self._components + components, self._counts + counts
        self._proposal = np.append(before, log_mixture(self._components, self._counts, points))
        self.seconds += _MIXTURE_SECONDS * len(self.points) * len(new)
        self.points = np.vstack([self.points, points])
        self._values = np.append(self._values, self._evaluated(points))

    def _evaluated(self, points: Matrix) -> Vector:
        each = self.geometry.marginal.row_seconds + _MIXTURE_SECONDS * len(self._components)
        self.seconds += each * len(points)
        return self.geometry.values(points)

    def adapt(self, ess: float, seconds: float) -> bool:
        """Add components until the weights are worth `ess` points, within `seconds` in all."""
        for _ in range(_MOST_COMPONENTS - len(self._components)):
            if self.ess >= ess or self.seconds > seconds:
                break
            self.add_at(self.points[self.weights.argmax()])
        return self.ess >= ess

    def cover(self, draws: np.ndarray) -> None:
        """Add components where the chains have been and the proposal is too thin."""
        points = draws.reshape(-1, draws.shape[-1])[:, self.geometry.marginal.kept]
        points = self.geometry.free(points[:: 1 + len(points) // _DRAWS_COVERED])
        points = points[np.isfinite(points).all(axis=1)]
        values = self._evaluated(points)
        for _ in range(_MOST_COVERS if len(points) else 0):
            logs = values - log_mixture(self._components, self._counts, points)
            total = np.logaddexp.reduce(np.nan_to_num(self._values - self._proposal, nan=-inf))
            if not np.nanmax(logs) - total > log(_HEAVY_DRAW):
                break
            self.add_at(points[np.nanargmax(logs)])

    def add_at(self, point: Vector) -> None:
        """A component shaped by the curvature there, and no wider than the one that drew it."""
        pairs = zip(self._components, self._counts, strict=True)
        parent = self._components[np.argmax([c.log_density(point) + log(n) for c, n in pairs])]
        reach = max(_PARENT_SHARE, sqrt(parent.squares(point) / len(point)) / 2)
        basis, objective = reach * parent.basis, self.geometry.objective
        if self.geometry.is_smooth:
            gradient = objective.gradient(point, basis)[1]
            with suppress(np.linalg.LinAlgError):
                matrix = numerics.curvature(objective, point, basis, numerics.STEP, gradient)
                values, axes = np.linalg.eigh(numerics.symmetric(np.nan_to_num(matrix)))
                basis = basis @ axes / np.sqrt(np.maximum(abs(values), 1))
        self.seconds += (len(point) + 1) * objective.seconds + _CALL_SECONDS * len(self._counts)
        shaped = Component(point, basis)
        self._add([(shaped if shaped.is_usable else Component(point, parent.basis / 2), _ADDED)])

    def chains(self, chains: int, draws: int, most_seconds: float) -> Chains:
        """Each draw is chosen among the last one and fresh proposals, by their weights."""
        (shares, inefficiency), steps = self._tuned(), chains * (draws + _BURN_IN)
        each = self.geometry.marginal.row_seconds + _MIXTURE_SECONDS * len(shares)
        most = min(most_seconds / each, _MOST_PROPOSALS) / steps
        size = max(ceil(min(_EXCESS * inefficiency, most)), 1)
        pairs = zip(self._components, self._rng.multinomial(steps * size, shares), strict=True)
        fresh = self._rng.permutation(np.vstack([c.draw(count, self._rng) for c, count in pairs]))
        values = self._evaluated(fresh)
        odds = _relative(values - log_mixture(self._components, shares, fresh))
        chosen = _resampled(odds.reshape(chains, -1, size), self._rng)[:, _BURN_IN:]
        if odds.max() > _STICKY * size * odds.mean():  # It holds up a chain, so the next covers it.
            self.add_at(fresh[odds.argmax()])
        points = self.geometry.points(fresh[chosen])
        if self.geometry.can_collapse:
            points = self.geometry.collapsed().space.completed(points, self._rng)
        return Chains(points, {"lp": values[chosen]}, len(fresh))

    def _tuned(self) -> tuple[Vector, float]:
        """The components' shares of the posterior, and the proposals that one draw then costs."""
        weights, counts = self.weights, np.array(self._counts, float)
        heavy = weights > _LIGHTEST * weights.max()
        points, weights, proposal = self.points[heavy], weights[heavy], self._proposal[heavy]
        shares = [
            weights @ np.exp(each.log_density(points) - proposal) for each in self._components
        ]
        shares = (1 - _DEFENSIVE) * counts * shares + _DEFENSIVE * counts / counts.sum()
        shares /= shares.sum()
        gains = np.exp(proposal - log_mixture(self._components, shares, points))
        return shares, float(weights**2 @ gains)


def _relative(logs: Vector) -> Vector:
    """Weights from their logarithms, with the largest at one."""
    logs = np.where(np.isfinite(logs), logs, -inf)
    return np.exp(logs - logs.max())


def _resampled(odds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`odds` is (chain, step, proposal). Gives the flat index of the state after each step."""
    totals, size = odds.sum(axis=2), odds.shape[2]
    picks = (odds.cumsum(axis=2) < (rng.random(totals.shape) * totals)[..., None]).sum(axis=2)
    picks = np.arange(totals.size).reshape(totals.shape) * size + np.minimum(picks, size - 1)
    # A step leaves its state if that state's weight is below this.
    limits = totals * (1 / rng.random(totals.shape) - 1)
    for chain, limit in zip(picks, limits.tolist(), strict=True):
        weights, held = odds.flat[chain].tolist(), 0
        for step in range(1, len(chain)):
            held = step if weights[held] <= limit[step] else held
            chain[step] = chain[held]
    return picks
