"""Whether the draws cover the posterior: checks that do not rest on the chains."""

from collections.abc import Callable, Sequence
from math import isfinite

import numpy as np

from bayes_vs_mle.mcmc.geometry import Geometry
from bayes_vs_mle.mcmc.importance import ImportanceSampler
from bayes_vs_mle.mcmc.sample import Sample
from bayes_vs_mle.mcmc.strategy import Strategy
from bayes_vs_mle.mcmc.tails import Tail
from bayes_vs_mle.numerics import Vector

_CHANCES = np.array([0.025, 0.16, 0.5, 0.84, 0.975])
_MOST_ERRORS = 4.0  # Monte Carlo errors, between the two answers
_UNVISITED_DRAWS, _LEAST_MISSED = 8.0, 0.002  # effective draws that a region was due; its share
_MISSED_ON_PATH = 0.04  # The Laplace approximation along a path is rough.
_TRUSTED_ESS = 800
_SECONDS, _SECONDS_IF_SUSPECT = 0.03, 2.0  # estimated, beyond the first points
_FEW_COORDINATES = 4  # So few are always worth the longer time.
_COLLAPSED_SECONDS = 1e-3  # one point's cost, with latent variables integrated out
_MOST_WEIGHED, _WEIGHED_SECONDS = 20, 1e-4  # coordinates, and one point's cost
# With so few coordinates, resampling is quicker than NUTS's retries; with more peaks, than NUTS.
_MOST_RESAMPLED, _FEW_PEAKS = 6, 3


def can_weigh(geometry: Geometry, is_suspect: bool) -> bool:
    """With latent variables a point costs more, so the draws must be suspect."""
    marginal = geometry.marginal
    is_whole, most_seconds = len(marginal.kept) == marginal.density.size, _WEIGHED_SECONDS
    if geometry.can_collapse and is_suspect:
        is_whole, most_seconds = True, _COLLAPSED_SECONDS
    is_cheap = len(marginal.kept) <= _MOST_WEIGHED and marginal.row_seconds < most_seconds
    return is_whole and is_cheap and isfinite(geometry.maxima[0].value)


def cross_checked(
    sampler: ImportanceSampler, strategy: Strategy, draw: Callable[[], Sample]
) -> tuple[Sample, Vector]:
    """The draws of `draw`, or of resampling where those fail or the weights refute them. Also
    flags the coordinates in which mass is still missed."""
    geometry, sample = sampler.geometry, None
    density, none = geometry.marginal.density, np.zeros(geometry.objective.size, bool)
    if is_small := len(none) <= _MOST_RESAMPLED and geometry.is_smooth:
        target = geometry.collapsed() if geometry.can_collapse else geometry.preconditioned(density)
        if target and len(target.peaks) <= _FEW_PEAKS and (sample := strategy.briefly(target)):
            sampler.cover(sample.chains.points)
        if not (sample and sample.meets(strategy.goal)):
            if resampled := strategy.resampled(sampler):
                return resampled, none
            # With many peaks, NUTS would take minutes and do no better.
            sample = strategy.best() if target and len(target.peaks) > _FEW_PEAKS else None
    if sample is None:
        sampler.cover((sample := draw()).chains.points)
    missed = _missed_by_weights(sampler, sample)
    verdict = "refute the draws" if missed.any() else "agree with the draws"
    outcome = f"weights worth {sampler.ess:,.0f} points {verdict}"
    geometry.marginal.log.record("importance sampling", outcome)
    is_due = missed.any() or not (is_small or sample.meets(strategy.goal))
    resampled = strategy.resampled(sampler) if is_due else None
    return (resampled, none) if resampled else (sample, missed)


def _missed_by_weights(sampler: ImportanceSampler, sample: Sample) -> Vector:
    """Flags the coordinates in which the weighted points refute the draws."""
    drawn = sample.chains.points.reshape(sample.count, -1)[:, sampler.geometry.marginal.kept]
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
        flags[tail.coordinate] |= masses[beyond].sum() > _MISSED_ON_PATH * masses.sum()
    return flags
