"""The posterior: check that it exists, choose how to sample it, and summarise it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from math import nan
from typing import Any, Literal

import numpy as np
from arviz_stats.base import array_stats

from bayes_vs_mle.estimate import Solution, empty_fit, feasible_start, model_error
from bayes_vs_mle.marginal import IntractableError, Marginal
from bayes_vs_mle.mcmc.convergence import median_error
from bayes_vs_mle.mcmc.coverage import can_weigh, cross_checked, missed_on_paths
from bayes_vs_mle.mcmc.deviations import standard_deviations
from bayes_vs_mle.mcmc.export import evaluate_draws, inference_data, summary_table
from bayes_vs_mle.mcmc.findings import (
    heavy_tail,
    improper,
    improper_far_out,
    missed_mass,
    multimodal,
    split,
    undefined,
    underflow,
    unreliable,
    unsearched,
)
from bayes_vs_mle.mcmc.geometry import Geometry
from bayes_vs_mle.mcmc.importance import ImportanceSampler
from bayes_vs_mle.mcmc.independence import IndependenceSampler
from bayes_vs_mle.mcmc.moments import Moments, is_wild, moments, with_poles_among_draws
from bayes_vs_mle.mcmc.preconditioned import PreconditionedDensity
from bayes_vs_mle.mcmc.preconditioner import Preconditioner
from bayes_vs_mle.mcmc.pymc_smc import smc_sample
from bayes_vs_mle.mcmc.pymc_steps import compound_sample
from bayes_vs_mle.mcmc.sample import Sample, SamplingGoal
from bayes_vs_mle.mcmc.strategy import Strategy
from bayes_vs_mle.mcmc.tails import Tail, walked_tails
from bayes_vs_mle.mcmc.unconstrained import UnconstrainedDensity
from bayes_vs_mle.model import Density, ObjectiveName, Quantities
from bayes_vs_mle.numerics import Vector
from bayes_vs_mle.results.estimate import Estimate, Finding, IntervalKind
from bayes_vs_mle.results.fit import Diagnostics, Fit, Later, Sampling
from bayes_vs_mle.runtime import AttemptLog, silently

_MOST_INTEGERS_SLICED = 8
_MOST_PROPOSED = 20  # parameters, for the independence sampler
_ROUGH = 0.5  # an integral's error in log density, where it only shapes the sampler
_READING_SECONDS = 0.05  # estimated, for building any model's density
_WILD_IF_LONG = 60.0  # quartile ranges
_MOST_LATENT = 50  # entries of a latent variable whose Monte Carlo errors are worked out


@dataclass(frozen=True)
class PosteriorChecks:
    """What is done for a single posterior, and spared in each replicate of a study."""

    every_tail: bool = True  # In a small model, check even a posterior that looks normal.
    derived_moments: bool = True  # Judge whether the Deterministics have moments.
    spare_draws: bool = True  # Draw beyond the goal where that costs little.
    median_error: bool = True  # Estimate each median's Monte Carlo error.
    # From a short chain the usual quantiles cover too little, on average; Weibull's do not.
    quantiles: Literal["linear", "weibull"] = "linear"


@dataclass(frozen=True)
class Posterior:
    """A fit with the draws behind it; `sample` is None where no posterior exists."""

    fit: Fit
    sample: Sample | None = None


@silently()
def sample_posterior(
    density: Density,
    solution: Solution | None,
    level: float,
    interval: IntervalKind,
    rng: np.random.Generator,
    goal: SamplingGoal,
    checks: PosteriorChecks,
) -> Posterior:
    """Sample the posterior, helped by the MAP's `solution` where there is one."""
    log, geometry, tails = AttemptLog(density.attempts), None, list[Tail]()
    found, missed, weigher = list[Finding](), np.zeros(0, bool), None
    summed = density.latent & (not density.predictive.any())
    if solution is not None and (density.integer & ~summed).sum() <= _MOST_INTEGERS_SLICED:
        try:
            surveyed = _geometry(density, solution, log)
            geometry, tails = surveyed, walked_tails(surveyed, checks.every_tail)
            geometry.marginal.judge_errors(geometry.parameters(geometry.maxima[0].point))
        except IntractableError as error:  # The sampler needs no integral.
            log.record("the posterior's peaks", f"given up, as {error}")
        if geometry and (reason := improper(geometry, solution, tails)):
            return Posterior(empty_fit(density, level, reason, log))
    if checks.spare_draws:
        spent = _READING_SECONDS + (solution.seconds if solution else 0.0)
        goal = replace(goal, spent=spent)
    strategy, known = Strategy(goal, rng, log), Moments.regular(density.main.size)
    draw = partial(_draw, density, solution, geometry, strategy)
    if geometry is None or solution is None:
        sample, peaks = draw()
    else:
        if far_out := [*improper_far_out(geometry, tails)]:  # The numbers are the peak's alone.
            tails = [tail.within_reach() for tail in tails]
        is_suspect = bool(solution.aliases.size or any(tail.rises_again for tail in tails))
        is_due = (checks.every_tail or is_suspect) and not far_out
        is_weighed = is_due and can_weigh(geometry, is_suspect)
        found += [*far_out, *unsearched(geometry, solution, is_weighed)]
        if is_weighed:
            weigher = ImportanceSampler(geometry, tails, *rng.spawn(1))
            peaks = [*geometry.quantities(np.array([each.centre for each in geometry.peaks()]))]
            sample, missed = cross_checked(weigher, strategy, lambda: draw()[0])
        else:
            sample, peaks = draw()
            missed = missed_on_paths(geometry, tails, sample) | geometry.unshared()
        found += missed_mass(geometry, missed) if sample.meets(goal) else ()
        known = moments(geometry, tails, checks.derived_moments)
        known = replace(known, remote=known.remote & (not far_out))
    known = with_poles_among_draws(known, sample) if checks.derived_moments else known
    errors, known = standard_deviations(sample, known, weigher)
    failed = [f for x in (geometry, solution) if x for f in model_error(x.marginal, "posterior")]
    found += [*unreliable(sample, goal), *underflow(sample), *heavy_tail(sample, known, errors)]
    found += [*(list(multimodal(sample, peaks)) or split(sample)), *undefined(sample), *failed[:1]]
    fit = _fit(sample, level, interval, errors, checks)
    return Posterior(replace(fit, findings=tuple(found), attempts=log.attempts), sample)


def _geometry(density: Density, solution: Solution, log: AttemptLog) -> Geometry:
    name: ObjectiveName = "informed" if density.predictive.any() else "posterior"
    diagnosis, best = solution.diagnosis, solution.best
    irregular = diagnosis.unidentified or diagnosis.sharp.any() or best.status == "stalled"
    jumps = bool(irregular) and density.has_jumps(name)
    return Geometry(Marginal(density, name, log).at(best.point, _ROUGH), solution, jumps)


def _draw(
    density: Density, solution: Solution | None, geometry: Geometry | None, strategy: Strategy
) -> tuple[Sample, list[Vector]]:
    """Choose the sampler. Gives its draws, and the main quantities at each peak that they cover."""
    rng = strategy.rng
    if density.roles.simulated:
        return strategy.repeatedly("SMC-ABC", density, partial(smc_sample, density, rng)), []
    collapsed = geometry.collapsed() if geometry and geometry.can_collapse else None
    is_discrete = (density.integer & density.latent).any()
    if density.integer.sum() > _MOST_INTEGERS_SLICED and not collapsed:
        start = solution.point if solution else feasible_start(density, rng)
        run = partial(compound_sample, density, start, rng)
        return strategy.repeatedly("PyMC's compound step", density, run), []
    peaks: list[Vector] = []
    if geometry and collapsed:
        peaks = [*geometry.quantities(np.array([each.centre for each in collapsed.peaks]))]
        if is_discrete:
            return strategy.best_of([collapsed]), peaks
        is_plain = len(peaks) == 1 and geometry.is_smooth and geometry.maxima[0].is_isolated
        is_plain = is_plain and collapsed.size <= _MOST_PROPOSED and geometry.maxima[0].converged
        if is_plain and (
            found := strategy.independently(IndependenceSampler(geometry, rng), density)
        ):
            return found, peaks

    def joint_targets() -> Iterator[PreconditionedDensity]:
        for centred in [False, True] if density.can_be_centred else [False]:
            other = density.in_form(centred=centred)
            if target := geometry and not is_discrete and geometry.preconditioned(other):
                peaks[:] = (other.quantities(target.space.points(p.centre)) for p in target.peaks)
                yield target
            else:
                space = UnconstrainedDensity(other)
                diagonal = Preconditioner.diagonal(space, space.free(feasible_start(other, rng)))
                yield PreconditionedDensity(space, [diagonal], shaped=False)

    # Without the effects there is no funnel, whichever way they are written.
    return strategy.best_of(chain([collapsed] if collapsed else [], joint_targets())), peaks


def _fit(
    sample: Sample,
    level: float,
    interval: IntervalKind,
    deviations: Vector,
    checks: PosteriorChecks,
) -> Fit:
    density, main, long = sample.density, sample.density.main, sample.density.long

    def summarised(
        group: Quantities, values: np.ndarray, errors: Any = None
    ) -> dict[str, Estimate]:
        series, chances = values.reshape(sample.count, -1), [0.5, (1 - level) / 2, (1 + level) / 2]
        middle, low, high = np.quantile(series, chances, axis=0, method=checks.quantiles)
        if interval == "hdi":
            low, high = array_stats.hdi(series.T, prob=level).T
        if errors is None:  # Such draws give no standard deviation, even if one exists.
            errors = np.where(is_wild(series, _WILD_IF_LONG), nan, series.std(axis=0, ddof=1))
        columns = np.array([middle, errors, low, high]).tolist()
        kinds = [interval] * group.size
        return dict(zip(group.labels, map(Estimate, *columns, kinds), strict=True))

    def long_estimates() -> dict[str, Estimate]:
        return summarised(long, *evaluate_draws(sample, density.bound(long.values)))

    estimates, errors = summarised(main, sample.values, deviations), np.full(main.size, nan)
    wanted = main.flags([v.role != "latent" or v.size <= _MOST_LATENT for v in main.variables])
    if checks.median_error and (wanted := wanted & np.isfinite(sample.ess_bulk)).any():
        errors[wanted] = median_error(np.moveaxis(sample.values, -1, 0)[wanted])
    rows = np.transpose([sample.ess_bulk, sample.ess_tail, sample.r_hat, errors]).tolist()
    diagnostics = {label: Diagnostics(*row) for label, row in zip(main.labels, rows, strict=True)}
    tree = Later(lambda: inference_data(sample))
    table = Later(lambda: summary_table(sample.values, estimates, level))
    drawn = sample.sampler, tuple(main.labels), sample.values, sample.chains.divergences
    sampling = Sampling(*drawn, diagnostics, tree, table)
    later = Later[Mapping[str, Estimate]](long_estimates if long.size else dict)
    return Fit("posterior", level, density.reported, estimates, (), nan, sampling, later)
