"""The findings about a posterior, in plain words."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import inf

import numpy as np
from arviz_stats.base import array_stats

from bayes_vs_mle.mcmc.geometry import Geometry
from bayes_vs_mle.mcmc.sample import Sample, SamplingGoal
from bayes_vs_mle.mcmc.tails import NO_MEAN, Tail
from bayes_vs_mle.numerics import LocalMaximum, Vector
from bayes_vs_mle.results.digits import listed
from bayes_vs_mle.results.estimate import Finding

_COLLAPSED_LOG = 200.0  # A peak this far out on a log scale is on its way to the bound.
_MODERATE_LOG = 5.0  # where a log-scale coordinate is put to see which quantities it moves
_WILD_RANGE = 60.0  # of the draws, in quartile ranges
_PARETO_NO_MEAN, _PARETO_TRUSTED = 0.7, 1.5  # estimated shapes
_APART, _LEAST_SHARE = 0.3, 0.025  # of a quantity's range; of the probability, for a peak to count


def improper(geometry: Geometry, best: LocalMaximum, tails: list[Tail]) -> Finding | None:
    """`best` is the MAP's maximum."""
    peak, coordinates = geometry.maxima[0], [tail.coordinate for tail in tails if tail.is_improper]
    if not peak.converged or (abs(peak.point[best.collapsed]) > _COLLAPSED_LOG).any():
        coordinates += np.flatnonzero(best.collapsed).tolist()
    if not coordinates:
        return None
    labels = geometry.marginal.density.main.labelled(_moved_by(geometry, coordinates))
    message = (
        f"The posterior does not exist: its density in {listed(labels)} falls too slowly to "
        "have a finite total, so any draws would be meaningless. Use a proper prior that keeps "
        "scales away from zero, or more data."
    )
    return Finding("improper_posterior", labels, message, "posterior")


def _moved_by(geometry: Geometry, coordinates: Sequence[int]) -> Vector:
    """Flags the parameters that these coordinates of the geometry move."""
    marginal, point = geometry.marginal, geometry.maxima[0].point
    point = np.where(geometry.box.bounded, np.clip(point, -_MODERATE_LOG, _MODERATE_LOG), point)
    step = np.isin(np.arange(len(point)), coordinates) * (0.5 + 0.1 * abs(point))
    here, there = (marginal.quantities(geometry.parameters(at)) for at in (point, point + step))
    return (here != there) & marginal.density.main.is_parameter


def moment_orders(
    sample: Sample, geometry: Geometry | None, tails: list[Tail], from_draws: bool
) -> Vector:
    """For each quantity, the order from which its moments cease to exist. `from_draws` fits a
    Pareto tail to those that have no axis to walk along, such as a ratio."""
    main, orders = sample.density.main, np.full(sample.density.main.size, inf)
    for tail in tails:
        assert geometry is not None
        moved = _moved_by(geometry, [tail.coordinate])
        orders[moved] = np.minimum(orders[moved], tail.index)
    if not from_draws:
        return orders
    unwalked = main.flags([v.role == "derived" or not geometry for v in main.variables])
    least, first, third, most = np.quantile(sample.values, [0, 0.25, 0.75, 1], axis=(0, 1))
    wild = (most - least > _WILD_RANGE * (third - first)) & (third > first) & ~main.is_integer
    endless = np.isinf(np.subtract(*sample.density.support(main)))
    for index in np.flatnonzero(unwalked & wild & endless & np.isfinite(sample.ess_bulk)):
        with suppress(ValueError):  # One tail may be a single repeated value, as after a clip.
            shape = array_stats.pareto_khat(sample.values[..., index], r_eff=1)
            if shape > _PARETO_NO_MEAN:
                orders[index] = 1.0 if shape < _PARETO_TRUSTED else 1 / shape
    return orders


def heavy_tail(sample: Sample, orders: Vector) -> Iterator[Finding]:
    if labels := sample.density.main.labelled(np.isfinite(orders)):
        missing = "no mean and " * bool(orders.min() < NO_MEAN) + "no standard deviation"
        message = (
            f"The posterior of {listed(labels)} has so heavy a tail that it has {missing}. The "
            "median and the interval are unaffected: quote those."
        )
        yield Finding("heavy_tail", labels, message, "posterior")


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
        message = (
            f"The posterior has {len(shares)} peaks in {listed(main.labelled(differ))}, holding "
            f"{listed(f'{share:.0%}' for share in shares)} of the probability. The median and "
            "interval pool them, and the median may lie where little probability does."
        )
        yield Finding("multimodal", main.labelled(differ), message, "posterior")
