"""Work out a problem's slider and the lesson figures that it asks for."""

from dataclasses import replace
from functools import cached_property, singledispatchmethod
from math import nan
from typing import Any

import numpy as np

from bayes_vs_mle import exhibits
from bayes_vs_mle.analysis.effort import evaluations
from bayes_vs_mle.analysis.hypothesis import weigh
from bayes_vs_mle.analysis.predictions import data_views
from bayes_vs_mle.analysis.rejection import rejection_abc
from bayes_vs_mle.analysis.sweep import run_sweep, variants
from bayes_vs_mle.catalogue.problem import Problem
from bayes_vs_mle.errors import InputError
from bayes_vs_mle.estimate import ProfileChoice
from bayes_vs_mle.inputs import Choice
from bayes_vs_mle.results.digits import listed, rounded
from bayes_vs_mle.results.estimate import METHODS, Estimate
from bayes_vs_mle.results.lesson import Exhibit, Lesson, Trace, Traces
from bayes_vs_mle.results.replicates import Series
from bayes_vs_mle.results.sweep import Sweep
from bayes_vs_mle.solve import Solver
from bayes_vs_mle.study import error_curve, repeat

# Every position of a slider is a whole comparison, so large problems go without.
MOST_ROWS = 5000
MOST_PARAMETERS = 40


def work_out(problem: Problem, solver: Solver) -> Lesson:
    """A figure that these inputs do not allow is left out, and the lesson says why."""
    if not problem.slide and not problem.exhibits:
        return Lesson()
    rows = solver.density.observations
    if problem.changed_inputs and (rows > MOST_ROWS or solver.density.size > MOST_PARAMETERS):
        reason = (
            "The slider and the lesson's figures need many more fits, and are left out beyond "
            f"{MOST_ROWS:,} observations or {MOST_PARAMETERS} parameters."
        )
        return Lesson(omitted=(reason,))
    teacher, shown, omitted, slider = _Teacher(problem, solver), [], [], None
    try:
        slider = teacher.slider if problem.slide else None
    except InputError as error:
        omitted.append(f"The slider is left out: {error}.")
    for request in problem.exhibits:
        if not (request.simulates and problem.changed_inputs):
            try:
                shown.append(teacher.show(request))
            except InputError as error:
                omitted.append(f"“{request.title}” is left out: {error}.")
    current = problem.inputs.get(problem.slide or "")
    return Lesson(slider, current, tuple(shown), tuple(omitted))


class _Teacher:
    def __init__(self, problem: Problem, solver: Solver) -> None:
        self._problem, self._solver, self._options = problem, solver, solver.options

    @cached_property
    def slider(self) -> Sweep:
        score = any(isinstance(request, exhibits.Paths) for request in self._problem.exhibits)
        name, values = self._positions()
        shown = (self._problem.inputs[name], self._solver)
        return run_sweep(self._problem, name, values, self._options, score=score, shown=shown)

    def _positions(self) -> tuple[str, tuple[float, ...]]:
        if self._problem.slider is None:
            raise InputError("it follows the slider, and the problem sets no `slide`")
        return self._problem.slider

    def _exhibit(self, request: Any, content: Any, remark: str = "") -> Exhibit:
        label = getattr(request, "label", "")
        note = "" if self._problem.changed_inputs else request.note
        return Exhibit(request.title, note, label, content, remark)

    def _study(self, request: exhibits.Repeats, profile: ProfileChoice) -> dict[str, Any]:
        self._check(request.label)
        shared = {name: value for name, value in vars(self._options).items() if value is not None}
        own = {"repeats": request.repeats, "methods": request.methods, "truth": request.truth}
        return shared | own | {"profile": profile, "progress": False}

    def _check(self, label: str) -> None:
        if label not in self._solver.density.main.labels:
            raise InputError(f"the model has no {label!r}")

    @singledispatchmethod
    def show(self, request: exhibits.Request) -> Exhibit:
        raise InputError(f"{type(request).__name__} is not a kind of lesson figure")

    @show.register
    def _repeats(self, request: exhibits.Repeats) -> Exhibit:
        arguments = self._study(request, [request.label])
        return self._exhibit(request, repeat(self._problem, **arguments).replicates)

    @show.register
    def _errors(self, request: exhibits.ErrorAgainstSize) -> Exhibit:
        arguments = self._study(request, profile=False)
        series = error_curve(self._problem, request.sizes, **arguments)
        return self._exhibit(request, Series(**vars(series)))

    @show.register
    def _coverage(self, request: exhibits.ExactCoverage) -> Exhibit:
        self._check(request.label)
        truths, level = request.truths, self._options.level
        values = list(self._problem.apply(request.outcomes))
        sweep = run_sweep(self._problem, request.name, values, self._options)
        problems = [self._problem.with_inputs(**{request.name: value}) for value in values]
        chances = np.array([problem.apply(request.chance, truths=truths) for problem in problems])
        lines, lowest = [], []
        for method, name in zip(METHODS, ("profile", "normal", "credible"), strict=True):
            low, high = (_followed(sweep, method, request.label, end) for end in ("low", "high"))
            hits = (low[:, None] <= truths) & (truths <= high[:, None])
            covered = 100 * np.sum(chances * hits, axis=0)
            lines.append(Trace(f"{name} interval", truths, covered, method, marked=False))
            lowest.append(f"{covered.min():.0f}% for the {name} interval")
        lines.append(Trace("promised", truths[[0, -1]], np.full(2, 100 * level), target=True))
        remark = (
            f"Summed over all {len(values)} outcomes; a missing interval counts as a miss. Over "
            f"this range, coverage falls as low as {listed(lowest)}."
        )
        content = Traces(f"true {request.label}", "coverage, %", tuple(lines))
        return self._exhibit(request, content, remark)

    @show.register
    def _claim(self, request: exhibits.Claim) -> Exhibit:
        return self._exhibit(request, weigh(self._solver, request.claim, self._problem.simulator))

    @show.register
    def _paths(self, request: exhibits.Paths) -> Exhibit:
        steps = tuple(replace(step, curves={}, draws={}) for step in self.slider.steps)
        return self._exhibit(request, replace(self.slider, steps=steps))

    @show.register
    def _along(self, request: exhibits.AlongSlider) -> Exhibit:
        self._check(request.label)
        (name, values), level = self._positions(), self._options.level
        x, field, y_name = np.array(values, float), "value", request.label
        if request.upper_limits:
            # One end of a two-sided interval leaves half of the remainder above it.
            options = replace(self._options, level=2 * level - 1, interval="equal-tailed")
            sweep, field = run_sweep(self._problem, name, values, options), "high"
            y_name = f"{100 * level:g}% upper limit on {request.label}"
        else:
            sweep = self.slider
        names = {"mle": "profile likelihood"} if request.upper_limits else {}
        lines = [
            Trace(names.get(method, ""), x, _followed(sweep, method, request.label, field), method)
            for method in METHODS
            if not (request.upper_limits and method == "map")
        ]
        problems = [self._problem.with_inputs(**{name: value}) for value in values]
        for title, formula in request.references.items():
            y = np.array([problem.apply(formula, level=level) for problem in problems])
            lines.append(Trace(title, x, y, marked=False))
        log_x = bool(x.min() > 0 and x.max() > 20 * x.min())
        return self._exhibit(request, Traces(name, y_name, tuple(lines), log_x))

    @show.register
    def _alternatives(self, request: exhibits.Alternatives) -> Exhibit:
        kind = self._problem.accepts.get(request.name)
        if not isinstance(kind, Choice):
            raise InputError(f"{request.name!r} is not a Choice input")
        self._check(request.label)
        lines, found, views = [], [], []
        densities = variants(self._problem, request.name, kind.options, self._options)
        for option, density in zip(kind.options, densities, strict=True):
            solver = Solver(density, self._options)
            view = next(iter(data_views(solver)), None)
            if view is None or view.kind != "curve" or "mle" not in view.bands:
                raise InputError(f"{option} gives no fitted curve")
            views.append(view)
            lines.append(Trace(option, view.grid, view.bands["mle"].centre, marked=False))
            found.append(f"{rounded(solver.mle.fit[request.label]).value} with {option}")
        view = max(views, key=lambda each: each.errors is not None)
        content = Traces(view.x_name, view.name, tuple(lines), data=view)
        return self._exhibit(request, content, f"The MLE of {request.label} is {listed(found)}.")

    @show.register
    def _tolerances(self, request: exhibits.Tolerances) -> Exhibit:
        self._check(request.label)
        (name, values), label = self._positions(), request.label
        x = np.array(values, float)
        kept = rejection_abc(
            self._problem, values, simulations=request.simulations, seed=self._options.seed
        )
        lines = [
            Trace("SMC-ABC", x, _followed(self.slider, "posterior", label, "error"), "posterior"),
            Trace("rejection", x, np.array([draws[label].std() for draws in kept.values()])),
        ]
        if exact := self._problem.exact(self._options.level).get(("posterior", label)):
            lines.append(Trace("true posterior", x, np.full(len(x), exact.error), target=True))
        remark = (
            f"Of {request.simulations:,} simulations, rejection keeps {len(kept[max(values)]):,} "
            f"at {name} {max(values):g} and only {len(kept[min(values)]):,} at {min(values):g}."
        )
        content = Traces(name, f"standard deviation of {label}", tuple(lines), True, True)
        return self._exhibit(request, content, remark)

    @show.register
    def _grid_cost(self, request: exhibits.GridCost) -> Exhibit:
        densities = list(variants(self._problem, "size", request.sizes, self._options))
        x = np.array([density.size for density in densities], float)
        climb, chains = np.array([evaluations(Solver(d, self._options)) for d in densities]).T
        lines = (
            Trace(f"a grid of {request.steps} steps", x, float(request.steps) ** x),
            Trace("one climb to the MLE", x, climb, "mle"),
            Trace("sampling the posterior", x, chains, "posterior"),
        )
        remark = (
            f"With {x[-1]:.0f} parameters the climb took {climb[-1]:,.0f} evaluations and the "
            f"sampler {chains[-1]:,.0f}."
        )
        content = Traces("parameters", "evaluations", lines, log_y=True)
        return self._exhibit(request, content, remark)


def _followed(sweep: Sweep, method: Any, label: str, field: str) -> np.ndarray:
    found = [step.estimates[method].get(label, Estimate()) for step in sweep.steps]
    return np.array([getattr(estimate, field, nan) for estimate in found])
