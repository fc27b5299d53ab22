"""The posterior: choose how to sample it, check that it exists, and summarise it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf, isfinite, nan

import numpy as np
from arviz_stats.base import array_stats

from bayes_vs_mle.estimate import Mode, empty_fit, feasible_start, model_error
from bayes_vs_mle.marginal import IntractableError, Marginal
from bayes_vs_mle.mcmc import pymc_smc, samplers
from bayes_vs_mle.mcmc.convergence import median_error
from bayes_vs_mle.mcmc.export import build_tree, evaluate_draws, summarise
from bayes_vs_mle.mcmc.geometry import Geometry, UnconstrainedDensity, axis_frame
from bayes_vs_mle.mcmc.preconditioned import PreconditionedDensity
from bayes_vs_mle.mcmc.sample import Sample, SamplingGoal
from bayes_vs_mle.mcmc.strategy import Drawing
from bayes_vs_mle.mcmc.tails import Tail, slow_tails
from bayes_vs_mle.model import Density, ObjectiveName
from bayes_vs_mle.numerics import Vector
from bayes_vs_mle.results.digits import listed
from bayes_vs_mle.results.estimate import Estimate, Finding, IntervalKind
from bayes_vs_mle.results.fit import Diagnostics, Fit, Later, Sampling
from bayes_vs_mle.runtime import silently

_MOST_INTEGERS_SLICED = 8


@dataclass(frozen=True)
class Posterior:
    """A fit with the draws behind it; `drawn` is None where no posterior exists."""

    fit: Fit
    drawn: Sample | None = None


@silently()
def sample_posterior(
    density: Density,
    mode: Mode | None,
    level: float,
    rng: np.random.Generator,
    *,
    interval: IntervalKind = "equal-tailed",
    goal: SamplingGoal | None = None,
    thorough: bool = True,
) -> Posterior:
    """Sample the posterior, helped by the MAP's `mode` where there is one."""
    goal = goal or SamplingGoal()
    geometry, tails = None, list[Tail]()
    if mode is not None and density.blueprint.integer.sum() <= _MOST_INTEGERS_SLICED:
        objective: ObjectiveName = "informed" if density.blueprint.predictive.any() else "posterior"
        irregular = bool(mode.unidentified) or mode.sharp.any() or mode.peak.verdict == "stalled"
        stepped = irregular and density.blueprint.objectives.jumps(objective)
        with suppress(IntractableError):  # The sampler needs no integral.
            surveyed = Geometry(Marginal(density, objective), mode.search.peaks, stepped)
            geometry, tails = surveyed, slow_tails(surveyed, thorough)
            geometry.marginal.judge_errors(geometry.parameters(geometry.peaks[0].point))
    if mode is not None and geometry is not None and (found := _improper(geometry, mode, tails)):
        return Posterior(empty_fit(density, "posterior", level, found))
    drawn, peaks = _draw(density, mode, geometry, goal, rng)
    orders = _moment_orders(drawn, geometry, tails, thorough)
    findings = [*_unreliable(drawn, goal), *_heavy(drawn, orders), *_multimodal(drawn, peaks)]
    if mode is not None:
        marginals = [each.marginal for each in (geometry, mode) if each]
        findings += [found for each in marginals for found in model_error(each, "posterior")][:1]
    return Posterior(_fit(drawn, level, interval, orders, findings, thorough), drawn)


def _draw(
    density: Density,
    mode: Mode | None,
    geometry: Geometry | None,
    goal: SamplingGoal,
    rng: np.random.Generator,
) -> tuple[Sample, list[Vector]]:
    """The draws, and the main quantities at each peak that they cover."""
    drawing, blueprint = Drawing(goal, rng), density.blueprint
    if blueprint.roles.simulated:
        return drawing.repeatedly("SMC-ABC", density, lambda n: pymc_smc.abc(density, n, rng)), []
    if blueprint.integer.sum() > _MOST_INTEGERS_SLICED:
        start = mode.marginal.expand(mode.peak.point) if mode else feasible_start(density, rng)
        return drawing.repeatedly(
            "PyMC's compound step", density, lambda n: samplers.compound(density, start, n, rng)
        ), []
    peaks: list[Vector] = []

    def targets() -> Iterator[PreconditionedDensity]:
        can_centre = bool(blueprint.symbolic.standardised & blueprint.roles.latent)
        order = [False, True][: 1 + can_centre]
        for centred in order[::-1] if geometry and geometry.prefers_centred() else order:
            other = density.in_form(centred=True) if centred else density
            if target := geometry and _shaped(geometry, other):
                centres = (target.space.points(frame.centre) for frame in target.frames)
                peaks[:] = map(other.quantities, centres)
                yield target
            else:
                space = UnconstrainedDensity(other)
                frame = axis_frame(space, space.free(feasible_start(other, rng)))
                yield PreconditionedDensity(space, [frame], shaped=False)

    return drawing.best_of(targets()), peaks


def _shaped(geometry: Geometry, density: Density) -> PreconditionedDensity | None:
    """The posterior of `density` in the geometry's frames; None if its latent ones have no mode."""
    marginal = geometry.marginal
    try:
        if density is not marginal.density:
            marginal = Marginal(density, marginal.objective)
        return PreconditionedDensity(*geometry.frames(marginal))
    except (IntractableError, FloatingPointError):
        return None


def _labels_moved(geometry: Geometry, coordinates: Sequence[int]) -> Vector:
    """Flags the parameters that these coordinates of the geometry move."""
    marginal, point = geometry.marginal, geometry.peaks[0].point
    main = marginal.density.main
    point = np.where(geometry.warp.bounded, np.clip(point, -5, 5), point)
    step = np.isin(np.arange(len(point)), coordinates) * (0.5 + 0.1 * abs(point))
    here, there = (marginal.quantities(geometry.parameters(at)) for at in (point, point + step))
    return (here != there) & main.is_parameter


def _improper(geometry: Geometry, mode: Mode, tails: list[Tail]) -> Finding | None:
    peak, labels = geometry.peaks[0], np.array(mode.main.labels)
    coordinates = [tail.coordinate for tail in tails if tail.is_improper]
    if mode.peak.collapsed is not None and (
        peak.verdict != "converged" or abs(peak.point[mode.peak.collapsed]).max() > 200
    ):
        coordinates += np.flatnonzero(mode.peak.collapsed).tolist()
    if not coordinates:
        return None
    named = tuple(labels[_labels_moved(geometry, coordinates)].tolist())
    message = (
        f"The posterior does not exist: its density in {listed(named)} falls too slowly to "
        "have a finite total, so any draws would be meaningless. Use a proper prior that keeps "
        "scales away from zero, or more data."
    )
    return Finding("improper_posterior", named, message, "posterior")


def _moment_orders(
    drawn: Sample, geometry: Geometry | None, tails: list[Tail], thorough: bool
) -> Vector:
    """For each quantity, the order from which its moments cease to exist."""
    main = drawn.density.main
    orders = np.full(main.size, inf)
    for tail in tails:
        assert geometry is not None
        moved = _labels_moved(geometry, [tail.coordinate])
        orders[moved] = np.minimum(orders[moved], tail.index)
    if not thorough:
        return orders
    # A derived quantity, such as a ratio, has no axis to walk along, so its draws must tell.
    lows, highs = drawn.density.support(main)
    unwalked = main.flags(
        [(v.role == "derived" or geometry is None) and not v.integer for v in main.variables]
    )
    series = drawn.values.reshape(-1, main.size)
    quantiles = np.quantile(series, [0, 0.25, 0.75, 1], axis=0)
    middle = quantiles[2] - quantiles[1]
    wild = (quantiles[3] - quantiles[0] > 60 * middle) & (middle > 0) & np.isfinite(drawn.ess_bulk)
    for index in np.flatnonzero(unwalked & wild & np.isinf(highs - lows)):
        try:
            shape = float(array_stats.pareto_khat(drawn.values[..., index], r_eff=1))
        except ValueError:  # One tail is a single repeated value, as after a clip.
            continue
        if shape > 0.7:
            orders[index] = 1.0 if shape < 1.5 else 1 / shape
    return orders


def _heavy(drawn: Sample, orders: Vector) -> Iterator[Finding]:
    if (heavy := np.isfinite(orders)).any():
        labels = tuple(np.array(drawn.density.main.labels)[heavy].tolist())
        missing = (
            "no mean and no standard deviation" if orders.min() < 1.05 else "no standard deviation"
        )
        message = (
            f"The posterior of {listed(labels)} has so heavy a tail that it has {missing}. The "
            "median and the interval are unaffected: quote those."
        )
        yield Finding("heavy_tail", labels, message, "posterior")


def _unreliable(drawn: Sample, goal: SamplingGoal) -> Iterator[Finding]:
    if drawn.meets(goal):
        return
    labels = tuple(np.array(drawn.density.main.labels)[drawn.failing(goal)].tolist())
    worst = float(np.nanmax([*drawn.r_hat, 1]))
    seen = [f"{drawn.chains.divergences:,} divergences"] * (drawn.divergent > goal.divergent)
    seen += [f"an effective sample size of {drawn.ess:,.0f}"] * (drawn.ess < goal.ess)
    seen += [f"R-hat {worst:.3f}"] * (worst > goal.r_hat)
    message = (
        f"The sampler used up its budget with {listed(seen)}"
        f"{' for ' + listed(labels) if labels else ''}, so the posterior's numbers may be wrong. "
        "Reparametrise the model or tighten its priors."
    )
    yield Finding("sampler_unreliable", labels, message, "posterior")


def _multimodal(drawn: Sample, peaks: list[Vector]) -> Iterator[Finding]:
    if len(peaks) < 2:
        return
    main, series = drawn.density.main, drawn.values.reshape(-1, drawn.values.shape[-1])
    spread = np.subtract(*np.quantile(series, [0.99, 0.01], axis=0))
    differ = np.ptp(peaks, axis=0) > 0.3 * spread
    differ &= main.flags([variable.role != "latent" for variable in main.variables]) & (spread > 0)
    if not differ.any():
        return
    gaps = [(((series - peak)[:, differ] / spread[differ]) ** 2).sum(axis=1) for peak in peaks]
    shares = np.sort(np.bincount(np.argmin(gaps, axis=0)) / len(series))[::-1]
    if (shares := shares[shares > 0.025]).size > 1:
        labels = tuple(np.array(main.labels)[differ].tolist())
        message = (
            f"The posterior has {len(shares)} peaks in {listed(labels)}, holding "
            f"{listed(f'{share:.0%}' for share in shares)} of the probability. The median and "
            "interval pool them, and the median may lie where little probability does."
        )
        yield Finding("multimodal", labels, message, "posterior")


def _estimates(
    values: np.ndarray, level: float, interval: IntervalKind, short: bool = False
) -> list[Estimate]:
    series = values.reshape(-1, values.shape[-1])
    # From a short chain the usual quantiles cover too little, on average; Weibull's do not.
    chances = [(1 - level) / 2, 0.5, (1 + level) / 2]
    low, middle, high = np.quantile(
        series, chances, axis=0, method="weibull" if short else "linear"
    )
    if interval == "hdi":
        low, high = array_stats.hdi(series.T, prob=level).T
    columns = (middle, series.std(axis=0, ddof=1), low, high)
    return [
        Estimate(value, error, low, high, interval)
        for value, error, low, high in zip(*(c.tolist() for c in columns), strict=True)
    ]


def _fit(
    drawn: Sample,
    level: float,
    interval: IntervalKind,
    orders: Vector,
    findings: list[Finding],
    thorough: bool,
) -> Fit:
    density = drawn.density
    main, long = density.main, density.blueprint.long
    estimates = {
        label: replace(e, error=nan if order < 1.05 else inf) if isfinite(order) else e
        for label, e, order in zip(
            main.labels,
            _estimates(drawn.values, level, interval, not thorough),
            orders,
            strict=True,
        )
    }
    errors = np.full(main.size, nan)
    wanted = np.isfinite(drawn.ess_bulk) & main.flags(
        [v.role != "latent" or v.size <= 50 for v in main.variables]
    )
    if thorough and wanted.any():
        errors[wanted] = median_error(np.moveaxis(drawn.values, -1, 0)[wanted])
    columns = (drawn.ess_bulk, drawn.ess_tail, drawn.r_hat, errors)
    rows = (Diagnostics(*row) for row in zip(*(c.tolist() for c in columns), strict=True))
    tree = Later(lambda: build_tree(drawn))
    sampling = Sampling(
        drawn.sampler,
        tuple(main.labels),
        drawn.values,
        drawn.chains.divergences,
        dict(zip(main.labels, rows, strict=True)),
        tree,
        Later(lambda: summarise(tree.value, main.variables, estimates, level)),
    )

    def long_estimates() -> Mapping[str, Estimate]:
        (values,) = evaluate_draws(drawn, long.values)
        return dict(zip(long.labels, _estimates(values, level, interval), strict=True))

    variables = (*main.variables, *long.variables)
    later = Later(long_estimates if long.size else dict)
    return Fit("posterior", level, variables, estimates, tuple(findings), nan, sampling, later)
