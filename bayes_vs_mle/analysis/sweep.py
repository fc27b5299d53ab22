"""Vary one input and follow the three answers, reusing the build wherever only data change."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import inf, nan
from typing import Any

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import logsumexp

from bayes_vs_mle.analysis.curves import many_curves
from bayes_vs_mle.cores import shared_out, workers_for
from bayes_vs_mle.density.density import Density
from bayes_vs_mle.density.likeness import with_data_of
from bayes_vs_mle.errors import InputError
from bayes_vs_mle.problem import Problem
from bayes_vs_mle.results.estimate import METHODS
from bayes_vs_mle.results.sweep import Step, Sweep
from bayes_vs_mle.solve.diagnosis import Goal
from bayes_vs_mle.solve.landscape import Landscape
from bayes_vs_mle.solve.search import local_peak
from bayes_vs_mle.solve.solver import Options, Solver, Target, read_target

_SKETCH = Goal(ess=400, r_hat=1.025, divergent=0.005, draws=300)
_FOLDS = 10
_MOST_DRAWN = 12


def run_sweep(
    target: Target,
    name: str,
    values: Sequence[Any],
    options: Options,
    *,
    score: bool = False,
    shown: tuple[Any, Solver] | None = None,
    report: Callable[[int], None] = lambda _: None,
) -> Sweep:
    """With `score`, also judge each value by cross-validation and by LOO.

    `shown` is a value that is already solved, for a slider. The others then get fewer draws.
    """
    if np.ndim(values) != 1 or not len(values):
        raise InputError(f"a sweep of {name!r} needs a list of values")
    values = list(values)
    densities = list(variants(target, name, values, options))

    def solve(at: int) -> Step:
        value = values[at].item() if isinstance(values[at], np.generic) else values[at]
        solver = Solver(densities[at], options, goal=_SKETCH if shown else None)
        solver = shown[1] if shown and value == shown[0] else solver
        step = _step(solver, value)
        if score:
            step = replace(step, cross_validation=_cross_validation(solver), loo=_loo(solver))
        return step

    steps: list[Step] = []
    for step in shared_out(solve, range(len(values)), workers_for(inf)):
        steps.append(step)
        report(len(steps))
    rebuilds = len({density.blueprint for density in densities}) - 1
    return Sweep(name, options.level, tuple(steps), rebuilds)


def variants(
    target: Target, name: str, values: Sequence[Any], options: Options
) -> Iterator[Density]:
    """The density at each value of a problem's input or a model's `pm.Data`."""
    if not isinstance(target, Problem):
        base = read_target(target, options)
        for value in values:
            density = base.with_data({name: value})
            density.check()
            yield density
        return
    previous = None
    # Every value is checked before the first is solved.
    for problem in [target.with_inputs(**{name: value}) for value in values]:
        reusable = previous is not None and not problem.start and not options.start
        with np.errstate(all="ignore"):
            found = with_data_of(previous, problem.model()) if previous and reusable else None
        previous = found or read_target(problem, options)
        yield previous


def _step(solver: Solver, value: float | str) -> Step:
    fits = (solver.mle.fit, solver.map.fit, solver.posterior.fit)
    variables = [v for v in solver.density.main.variables if v.role == "parameter"]
    drawn = [
        label for v in sorted(variables, key=lambda v: v.size > _MOST_DRAWN) for label in v.labels
    ][:_MOST_DRAWN]
    sampling = fits[2].sampling
    return Step(
        value,
        {method: dict(fit.estimates) for method, fit in zip(METHODS, fits, strict=True)},
        tuple(finding for fit in fits for finding in fit.findings),
        many_curves(solver, drawn),
        {label: sampling.of(label).ravel()[:4000] for label in drawn} if sampling else {},
    )


def _cross_validation(solver: Solver) -> float:
    """The MAP's log density of held-out rows, over ten folds."""
    density, mode = solver.density, solver.map.mode
    rows = density.rows
    if mode is None or mode.landscape.laplace or rows < 3:
        return nan
    folds = solver.rng("folds").permutation(rows) % min(_FOLDS, rows)
    pointwise = density.bound(density.blueprint.objectives.pointwise("likelihood")[1])
    score = 0.0
    with np.errstate(all="ignore"):
        for fold in np.unique(folds):
            weights = density.row_weights(folds != fold)
            landscape = Landscape(density.with_weights(weights), "map")
            peak = local_peak(landscape.surface, mode.peak.point, mode.peak.basis)
            logps = pointwise(landscape.fill(peak.point))
            score += sum(
                np.sum(p, where=w == 0) for p, w in zip(logps, weights.values(), strict=True)
            )
    return float(score)


def _loo(solver: Solver) -> float:
    """The total of `az.loo`, without its diagnostics, which double the time."""
    tree = solver.posterior.fit.draws
    if tree is None or "log_likelihood" not in tree:
        return nan
    score = 0.0
    for array in tree["log_likelihood"].data_vars.values():
        logps = array.values.reshape(array.shape[0] * array.shape[1], -1).T
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            log_weights = array_stats.psislw(logps, r_eff=1.0)[0]
        score += logsumexp(log_weights + logps, axis=1).sum()
    return float(score)
