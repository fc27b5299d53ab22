"""The findings about a posterior, in plain words."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import ceil

import numpy as np

from bayes_vs_mle.estimate import Solution
from bayes_vs_mle.mcmc.geometry import Geometry
from bayes_vs_mle.mcmc.moments import NO_MEAN, Moments
from bayes_vs_mle.mcmc.sample import Sample, SamplingGoal
from bayes_vs_mle.mcmc.tails import OUT_OF_REACH, Tail, walk
from bayes_vs_mle.numerics import AS_ZERO, Vector
from bayes_vs_mle.results.digits import listed
from bayes_vs_mle.results.estimate import Finding

_MODERATE_LOG = 5.0  # where a log-scale coordinate is put to see which quantities it moves
_FEW_BEYOND, _GAP = 0.004, 0.6  # shares for a gap: of the draws beyond it, and of their range
_MOST_SHARES = 6  # that a message lists
_APART, _LEAST_SHARE = 0.3, 0.025  # of a quantity's range; of the probability, for a peak to count


def improper(geometry: Geometry, solution: Solution, tails: Sequence[Tail]) -> Finding | None:
    """Under a proper prior, only a walk into a pole that the MAP has found can show it."""
    best, peak = solution.best, geometry.maxima[0]
    shown = [] if geometry.marginal.density.simulation.has_proper_prior else list(tails)
    start = replace(peak, point=geometry.start, status="stalled")
    for index in np.flatnonzero(best.collapsed & geometry.box.bounded).tolist():
        side = 1 if geometry.free(best.point)[index] > start.point[index] else -1
        shown.append(walk(geometry, start, index, side))
    if not (coordinates := [t.coordinate for t in shown if t.is_improper and not _is_far(t)]):
        return None
    labels = _moved_by(geometry, coordinates)
    message = (
        f"The posterior does not exist: its density in {listed(labels)} falls too slowly to "
        "have a finite total, so any draws would be meaningless. Use a proper prior that keeps "
        "scales away from zero, or more data."
    )
    return Finding("improper_posterior", labels, message, "posterior")


def _is_far(tail: Tail) -> bool:
    return tail.valley > OUT_OF_REACH


def improper_far_out(geometry: Geometry, tails: Sequence[Tail]) -> Iterator[Finding]:
    far = [tail for tail in tails if tail.is_improper and _is_far(tail)]
    if far and not geometry.marginal.density.simulation.has_proper_prior:
        labels = _moved_by(geometry, [tail.coordinate for tail in far])
        message = (
            f"Strictly, the posterior does not exist: far out in {listed(labels)}, its density "
            f"levels off {min(tail.valley for tail in far):.0f} log units below the peak, and the "
            "prior has no end. The numbers describe the peak alone, as any proper prior of "
            "moderate width would. Use one."
        )
        yield Finding("improper_posterior", labels, message, "posterior")


def _moved_by(geometry: Geometry, coordinates: Sequence[int]) -> tuple[str, ...]:
    """The parameters that these coordinates of the geometry move."""
    marginal, point = geometry.marginal, geometry.maxima[0].point
    point = np.where(geometry.box.bounded, np.clip(point, -_MODERATE_LOG, _MODERATE_LOG), point)
    step = np.isin(np.arange(len(point)), coordinates) * (0.5 + 0.1 * abs(point))
    here, there = (marginal.quantities(geometry.parameters(at)) for at in (point, point + step))
    return marginal.density.main.labelled((here != there) & marginal.density.main.is_parameter)


def heavy_tail(sample: Sample, moments: Moments, errors: Vector) -> Iterator[Finding]:
    """`errors` are the standard deviations that are reported."""
    orders, labelled = moments.orders, sample.density.main.labelled
    advice = "The median and the interval are unaffected: quote those."
    for chosen, missing in (
        (orders < NO_MEAN, "no mean and no standard deviation"),
        (np.isfinite(orders) & (orders >= NO_MEAN), "no standard deviation"),
    ):
        if labels := labelled(chosen):
            message = (
                f"The posterior of {listed(labels)} has so heavy a tail that it has {missing}."
            )
            yield Finding("heavy_tail", labels, f"{message} {advice}", "posterior")
    for chosen, how in ((np.isfinite(errors), "is"), (np.isnan(errors), "is withheld, as it is")):
        if labels := labelled(moments.remote & chosen):
            message = (
                f"The standard deviation of {listed(labels)} {how} set by a far tail that the "
                f"draws seldom reach. {advice}"
            )
            yield Finding("heavy_tail", labels, message, "posterior")


def missed_mass(geometry: Geometry, flags: Vector) -> Iterator[Finding]:
    if flags.any():
        labels = _moved_by(geometry, np.flatnonzero(flags).tolist())
        message = (
            f"An independent check found probability in {listed(labels)} that the draws miss, and "
            "no sampler could cover it, so the posterior's numbers are unreliable. Narrow the "
            "prior if its far reaches are not meant."
        )
        yield Finding("sampler_unreliable", labels, message, "posterior")


def underflow(sample: Sample) -> Iterator[Finding]:
    main, series = sample.density.main, abs(sample.values.reshape(sample.count, -1))
    is_tiny = (series < AS_ZERO).mean(axis=0) > _LEAST_SHARE
    if labels := main.labelled(is_tiny & (main.coordinate >= 0) & ~main.is_integer):
        message = (
            f"The posterior of {listed(labels)} piles up so close to zero that floating-point "
            "numbers cannot follow it, so its numbers are unreliable. Use a prior that keeps it "
            "away from zero."
        )
        yield Finding("sampler_unreliable", labels, message, "posterior")


def unsearched(geometry: Geometry, solution: Solution, is_weighed: bool) -> Iterator[Finding]:
    flags = solution.unsearched
    if not is_weighed and len(solution.aliases) > 2 * len(geometry.maxima):
        flags = flags | (solution.aliases != solution.best.point).all(axis=0)
    if flags.any():
        labels = _moved_by(geometry, np.flatnonzero(flags).tolist())
        message = (
            f"New peaks of the posterior in {listed(labels)} were still turning up when the search "
            "ended, so the draws may miss some. Narrow the prior's range."
        )
        yield Finding("search_incomplete", labels, message, "posterior")


def unreliable(sample: Sample, goal: SamplingGoal) -> Iterator[Finding]:
    if not sample.meets(goal):
        labels = sample.density.main.labelled(sample.failing(goal))
        seen = [f"{sample.chains.divergences:,} divergences"] * (sample.divergent > goal.divergent)
        seen += [f"an effective sample size of {sample.ess:,.0f}"] * (sample.ess < goal.ess)
        seen += [f"R-hat {sample.worst_r_hat:.3f}"] * (sample.worst_r_hat > goal.r_hat)
        message = (
            f"The sampler used up its budget with {listed(seen)}"
            f"{' for ' + listed(labels) if labels else ''}, so the posterior's numbers may be "
            "wrong. Reparametrise the model or tighten its priors."
        )
        yield Finding("sampler_unreliable", labels, message, "posterior")


def multimodal(sample: Sample, peaks: Sequence[Vector]) -> Iterator[Finding]:
    """`peaks` holds the main quantities at each peak that the draws cover."""
    if len(peaks) < 2:
        return
    main, series = sample.density.main, sample.values.reshape(sample.count, -1)
    spread = np.subtract(*np.quantile(series, [0.99, 0.01], axis=0))
    differ = (np.ptp(peaks, axis=0) > _APART * spread) & (spread > 0)
    differ &= main.flags([variable.role != "latent" for variable in main.variables])
    gaps = [(((series - peak)[:, differ] / spread[differ]) ** 2).sum(axis=1) for peak in peaks]
    shares = np.sort(np.bincount(np.argmin(gaps, axis=0)) / len(series))[::-1]
    if (shares := shares[shares > _LEAST_SHARE]).size > 1:
        parts = listed(f"{share:.0%}" for share in shares)
        parts = parts if len(shares) <= _MOST_SHARES else f"{shares[-1]:.0%} to {shares[0]:.0%}"
        message = (
            f"The posterior has {len(shares)} peaks in {listed(main.labelled(differ))}, holding "
            f"{parts} of the probability. The median and interval pool them, and the median may "
            "lie where little probability does."
        )
        yield Finding("multimodal", main.labelled(differ), message, "posterior")


def split(sample: Sample) -> Iterator[Finding]:
    """For Deterministics that jump, as an angle does at the end of its range."""
    main, series = sample.density.main, sample.values.reshape(sample.count, -1)
    chosen = np.flatnonzero((main.coordinate < 0) & ~main.is_integer & ~main.uses_latent)
    few = ceil(_FEW_BEYOND * sample.count)
    ordered = np.sort(series[:, chosen], axis=0)[few : sample.count - few]
    steps = np.diff(ordered, axis=0)
    widest = steps[few:-few].max(axis=0)  # A heavy tail has its widest gaps at its end.
    is_split = (widest > _GAP * np.ptp(ordered, axis=0)) & (np.median(steps, axis=0) > 0)
    if labels := main.labelled(chosen[is_split & np.isfinite(sample.ess_bulk[chosen])]):
        message = (
            f"The draws of {listed(labels)} fall in separate groups, as an angle's do at the end "
            "of its range. The error and interval span the gap, and the MLE's interval stops at "
            "it. Shift the range, or make the angle a parameter."
        )
        yield Finding("multimodal", labels, message, "posterior")


def undefined(sample: Sample) -> Iterator[Finding]:
    shares = np.isnan(sample.values).mean(axis=(0, 1))
    if labels := sample.density.main.labelled(shares > 0):
        message = (
            f"{listed(labels)} is undefined in up to {shares.max():.1%} of the draws, and so has "
            "no posterior. Bound the prior to where it is defined."
        )
        yield Finding("model_error", labels, message, "posterior")
