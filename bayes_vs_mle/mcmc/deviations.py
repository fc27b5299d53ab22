"""The posterior's standard deviations, which a tail beyond all the draws can decide."""

from dataclasses import replace
from math import inf, nan

import numpy as np

from bayes_vs_mle.mcmc.importance import ImportanceSampler
from bayes_vs_mle.mcmc.moments import NO_MEAN, Moments
from bayes_vs_mle.mcmc.sample import Sample
from bayes_vs_mle.numerics import Matrix, Vector

_LEAST_ESS, _PRECISION = 200, 0.1  # of the weights; relative, in a standard deviation
_MOST_ROUNDS, _SECONDS, _NOISE = 60, 2.0, 0.03  # of adapting to a variance; the error that ends it
# If most of a variance lies in a tail of the first probability, it gets a finding; if in one of the
# second, no number.
_MOST, _REMOTE, _UNFATHOMED = 0.75, 1e-3, 1e-16
_LEAST_IF_CUT = 1e-10  # replaces the last where rounding error hides the end of a tail


def standard_deviations(
    sample: Sample, known: Moments, sampler: ImportanceSampler | None
) -> tuple[Vector, Moments]:
    """Those of the draws, unless the weights correct them. Where there are weights, they also
    judge anew which tails are remote."""
    errors = sample.values.reshape(sample.count, -1).std(axis=0, ddof=1)
    withheld, varies = known.remote, np.isinf(known.orders) & np.isfinite(sample.ess_bulk)
    if sampler is not None and sampler.ess >= _LEAST_ESS:
        varies &= ~sample.density.main.uses_latent
        weighted, noise, tails = _weighted(sampler, varies)
        is_precise = varies & (noise < _PRECISION * weighted)
        is_remote = varies & np.isfinite(weighted) & (tails < _REMOTE)
        differs = abs(errors - weighted) > np.maximum(_PRECISION * weighted, 2 * noise)
        errors = np.where(is_precise & (differs | known.remote), weighted, errors)
        marginal = sampler.geometry.marginal
        is_cut = (marginal.trusted != [marginal.objective.lower, marginal.objective.upper]).any()
        least = _LEAST_IF_CUT if is_cut else _UNFATHOMED
        withheld = np.where(is_precise, tails < least, withheld | is_remote)
        known = replace(known, remote=withheld | is_remote)
    missing = [withheld | (known.orders < NO_MEAN), known.orders < inf]
    return np.select(missing, [nan, inf], errors), known


def _weighted(sampler: ImportanceSampler, wanted: Vector) -> Matrix:
    """Three rows: each main quantity's standard deviation, the Monte Carlo error of that, and the
    probability of the tail that holds most of its variance. The proposal is adapted to the far
    regions that decide the `wanted` ones."""
    deadline = sampler.seconds + _SECONDS
    for _ in range(_MOST_ROUNDS):
        points, weights = sampler.points[(weights := sampler.weights) > 0], weights[weights > 0]
        values = sampler.geometry.quantities(points)
        values = values - values[weights.argmax()]
        lost = ~np.isfinite(values)  # as a logarithm is, far out where the weight is negligible
        values = np.where(lost & (weights @ lost < _LEAST_IF_CUT), 0.0, values)
        squares = (values - weights @ values) ** 2
        variance = weights @ squares
        parts = weights[:, None] * (squares / variance - 1)
        noise = np.linalg.norm(parts, axis=0) / 2
        worst = np.nan_to_num(noise * wanted).argmax()
        if not (wanted[worst] and noise[worst] > _NOISE and sampler.seconds < deadline):
            break
        sampler.add_at(points[parts[:, worst].argmax()])
    order = np.argsort(-squares, axis=0)
    shares = np.cumsum(np.take_along_axis(weights[:, None] * squares, order, 0), axis=0) / variance
    tails = np.cumsum(weights[order], axis=0)[(shares > _MOST).argmax(axis=0), range(len(noise))]
    return np.array([np.sqrt(variance), np.sqrt(variance) * noise, tails])
