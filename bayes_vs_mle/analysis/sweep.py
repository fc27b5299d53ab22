"""Vary one input and follow the three answers, reusing the build wherever only data change."""

import gc
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import inf, nan
from typing import Any

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import logsumexp

from bayes_vs_mle.analysis.curves import many_curves
from bayes_vs_mle.catalogue.problem import Problem
from bayes_vs_mle.errors import InputError
from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.mcmc import SamplingGoal
from bayes_vs_mle.model import Density, check_data, with_data_of
from bayes_vs_mle.numerics import maximise
from bayes_vs_mle.results.estimate import METHODS
from bayes_vs_mle.results.sweep import Step, Sweep
from bayes_vs_mle.runtime import shared_out, workers_for
from bayes_vs_mle.solve import Options, Solver, Target, read_target

_SKETCH = SamplingGoal(ess=400, r_hat=1.025, divergent=0.005, draws=300)
_FOLDS = 10
_MOST_DRAWN = 12
_MOST_KEPT_ENTRIES = 200_000  # of data, in all the densities that wait to be solved
_MOST_UNCOLLECTED_ENTRIES = 4_000_000  # a collection takes about a tenth of a second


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
    build = _Builder(target, name, options)
    # Every value is built, and so checked, before the first is solved. Only small ones are kept.
    kept, entries = dict[int, Density](), 0
    for at, value in enumerate(values):
        kept[at] = build(value)
        entries += _entries(kept[at])
        if entries > _MOST_KEPT_ENTRIES:
            del kept[at]
    rebuilds = build.builds - 1

    def solve(at: int) -> Step:
        value = values[at].item() if isinstance(values[at], np.generic) else values[at]
        density = kept.pop(at) if at in kept else build(values[at])
        solver = Solver(density, options, goal=_SKETCH if shown else None)
        solver = shown[1] if shown and value == shown[0] else solver
        step = _step(solver, value)
        if score:
            step = replace(step, cross_validation=_cross_validation(solver), loo=_loo(solver))
        return step

    steps: list[Step] = []
    for step in shared_out(solve, range(len(values)), workers_for(inf)):
        steps.append(step)
        report(len(steps))
    return Sweep(
        name,
        options.level,
        tuple(steps),
        rebuilds,
        options.ess or (_SKETCH if shown else SamplingGoal()).ess,
    )


def variants(
    target: Target, name: str, values: Sequence[Any], options: Options
) -> Iterator[Density]:
    """The density at each value of a problem's input or a model's `pm.Data`."""
    if isinstance(target, Problem):
        for value in values:  # Every value is checked before the first is solved.
            target.with_inputs(**{name: value})
    return map(_Builder(target, name, options), values)


class _Builder:
    """Makes the density at one value after another, and holds only the last that it built anew."""

    def __init__(self, target: Target, name: str, options: Options) -> None:
        self._target, self._name, self._options = target, name, options
        self._base: Density | None = None
        self.builds = self._uncollected = 0

    def __call__(self, value: Any) -> Density:
        # Python times its collections by the number of objects, however large their arrays are.
        if self._uncollected >= _MOST_UNCOLLECTED_ENTRIES:
            gc.collect()
            self._uncollected = 0
        density = self._density(value)
        self._uncollected += _entries(density)
        return density

    def _density(self, value: Any) -> Density:
        target, base = self._target, self._base
        if not isinstance(target, Problem):
            density = (base or self._read(target)).with_data({self._name: value})
            check_data(density)
            return density
        problem = target.with_inputs(**{self._name: value})
        reusable = not problem.start and not self._options.start
        with np.errstate(all="ignore"):
            found = with_data_of(base, problem.model()) if base and reusable else None
        return found or self._read(problem)

    def _read(self, target: Target) -> Density:
        self._base = read_target(target, self._options)
        self.builds += 1
        return self._base


def _entries(density: Density) -> int:
    return sum(map(np.size, density.data.values()))


def _step(solver: Solver, value: float | str) -> Step:
    solver.settle()
    fits = (solver.mle.fit, solver.map.fit, solver.posterior.fit)
    variables = [v for v in solver.density.main.variables if v.role == "parameter"]
    shown = [
        label for v in sorted(variables, key=lambda v: v.size > _MOST_DRAWN) for label in v.labels
    ][:_MOST_DRAWN]
    sampling = fits[2].sampling
    return Step(
        value,
        {method: dict(fit.estimates) for method, fit in zip(METHODS, fits, strict=True)},
        tuple(finding for fit in fits for finding in fit.findings),
        many_curves(solver, shown),
        {label: sampling.of(label).ravel()[:4000] for label in shown} if sampling else {},
        tuple(x for v in solver.density.main.variables if v.effect for x in v.labels),
    )


def _cross_validation(solver: Solver) -> float:
    """The MAP's log density of held-out rows, over ten folds."""
    density, solution = solver.density, solver.map.solution
    rows = density.rows
    if solution is None or solution.marginal.integrator or rows < 3:
        return nan
    folds = solver.rng("folds").permutation(rows) % min(_FOLDS, rows)
    pointwise = density.pointwise("likelihood")
    score = 0.0
    with np.errstate(all="ignore"):
        for fold in np.unique(folds):
            weights = density.row_weights(folds != fold)
            marginal = Marginal(density.with_weights(weights), "map")
            peak = maximise(marginal.objective, solution.best.point, solution.best.basis)
            logps = pointwise(marginal.fill(peak.point)).values()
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
