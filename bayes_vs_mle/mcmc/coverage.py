"""Whether the draws cover the posterior: a check that shares nothing with the chains."""

from collections.abc import Sequence

import numpy as np

from bayes_vs_mle.mcmc.geometry import Geometry
from bayes_vs_mle.mcmc.importance import ImportanceSampler
from bayes_vs_mle.mcmc.sample import Sample
from bayes_vs_mle.mcmc.tails import Tail
from bayes_vs_mle.numerics import Matrix, Vector

_CHANCES = np.array([0.025, 0.16, 0.5, 0.84, 0.975])
_MOST_ERRORS = 4.0  # Monte Carlo errors, between the two answers
_UNVISITED_DRAWS, _LEAST_MISSED = 8.0, 0.002  # effective draws that a region was due; its share
_MISSED_ON_PATH = 0.02  # The Laplace approximation along a path is rough.
_TRUSTED_ESS = 800
_SECONDS, _SECONDS_IF_SUSPECT = 0.03, 2.0  # estimated, beyond the first points
_MOST_ROUNDS, _ERROR_NOISE = 60, 0.03  # of adapting to a variance; the relative error that ends it
_MOST = 0.75  # of a variance
_FEW_COORDINATES = 4  # So few are always worth the longer time.


def missed_by_weights(sampler: ImportanceSampler, sample: Sample) -> Vector:
    """Flags the coordinates in which the weighted points refute the draws."""
    drawn = sample.chains.points.reshape(sample.count, -1)
    least, ess = max(_UNVISITED_DRAWS / sample.ess, _LEAST_MISSED), min(sample.ess, sample.count)

    def unvisited() -> Vector:
        points, weights = sampler.geometry.points(sampler.points), sampler.weights
        beyond = weights @ (points < drawn.min(axis=0)), weights @ (points > drawn.max(axis=0))
        return np.maximum(*beyond) > least

    start = sampler.seconds
    sampler.adapt(_TRUSTED_ESS, start + _SECONDS)
    if unvisited().any() or drawn.shape[1] <= _FEW_COORDINATES:
        sampler.adapt(_TRUSTED_ESS, start + _SECONDS_IF_SUSPECT)
    points, weights, flags = sampler.geometry.points(sampler.points), sampler.weights, unvisited()
    for cuts in np.quantile(drawn, _CHANCES, axis=0) if sampler.ess >= _TRUSTED_ESS else ():
        below, ours = points <= cuts, (drawn <= cuts).mean(axis=0)
        theirs = weights @ below
        variance = weights**2 @ (below - theirs) ** 2 + np.fmax(ours * (1 - ours), 1 / ess) / ess
        flags |= (ours - theirs) ** 2 > _MOST_ERRORS**2 * variance
    return flags


def missed_on_paths(geometry: Geometry, tails: Sequence[Tail], sample: Sample) -> Vector:
    """Flags the coordinates whose walks found mass beyond all the draws."""
    drawn = sample.chains.points.reshape(sample.count, -1)[:, geometry.marginal.kept]
    flags = np.zeros(drawn.shape[1], bool)
    for tail in (each for each in tails if each.rises_again and not each.is_improper):
        levels, seen = geometry.points(tail.points)[:, tail.coordinate], drawn[:, tail.coordinate]
        masses = np.exp(-tail.depths) * np.gradient(tail.reaches)
        beyond = (levels < seen.min()) | (levels > seen.max())
        flags[tail.coordinate] |= masses[beyond].sum() > 2 * _MISSED_ON_PATH * masses.sum()
    return flags


def weighted_errors(sampler: ImportanceSampler, wanted: Vector) -> Matrix:
    """Three rows: each main quantity's standard deviation, the Monte Carlo error of that, and the
    probability of the tail that holds most of its variance. The proposal is adapted to the far
    regions that decide the `wanted` ones."""
    deadline = sampler.seconds + (_SECONDS_IF_SUSPECT if sampler.ess >= _TRUSTED_ESS else 0)
    for _ in range(_MOST_ROUNDS):
        points, weights = sampler.points[(weights := sampler.weights) > 0], weights[weights > 0]
        values = sampler.geometry.quantities(points)
        values = values - values[weights.argmax()]
        squares = (values - weights @ values) ** 2
        variance = weights @ squares
        parts = weights[:, None] * (squares / variance - 1)
        noise = np.linalg.norm(parts, axis=0) / 2
        worst = np.nan_to_num(noise * wanted).argmax()
        if not (wanted[worst] and noise[worst] > _ERROR_NOISE and sampler.seconds < deadline):
            break
        sampler.add_at(points[parts[:, worst].argmax()])
    order = np.argsort(-squares, axis=0)
    shares = np.cumsum(np.take_along_axis(weights[:, None] * squares, order, 0), axis=0) / variance
    tails = np.cumsum(weights[order], axis=0)[(shares > _MOST).argmax(axis=0), range(len(noise))]
    return np.array([np.sqrt(variance), np.sqrt(variance) * noise, tails])
