"""Solve one model three ways."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import pandas as pd

from bayes_vs_mle.analysis import curves, explain
from bayes_vs_mle.analysis.hypothesis import weigh
from bayes_vs_mle.analysis.predictions import data_views
from bayes_vs_mle.analysis.sensitivity import sensitivities, with_prior_check
from bayes_vs_mle.catalogue.lessons import work_out
from bayes_vs_mle.catalogue.problem import Problem
from bayes_vs_mle.errors import InputError
from bayes_vs_mle.report.archive import load_record, save_record
from bayes_vs_mle.report.exports import Printable
from bayes_vs_mle.report.files import check_destination
from bayes_vs_mle.report.origin import origin_of
from bayes_vs_mle.report.printout import Printout
from bayes_vs_mle.report.progress import progress_bar
from bayes_vs_mle.report.side_by_side import comparison_printout, frame
from bayes_vs_mle.results.details import Contours, Curves, Hypothesis, Why
from bayes_vs_mle.results.estimate import Finding
from bayes_vs_mle.results.fit import Fit, Later
from bayes_vs_mle.results.lesson import Lesson, Texts
from bayes_vs_mle.results.record import Record
from bayes_vs_mle.runtime import logger, silently, summary
from bayes_vs_mle.solve import Arguments, Options, Solver, Target, read_target
from bayes_vs_mle.study import Study
from bayes_vs_mle.typeset import equations

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PLOTTED = 12


class Comparison(Printable):
    """The MLE, the MAP and the posterior of one model, side by side."""

    def __init__(
        self, record: Record, solver: Solver | None = None, problem: Problem | None = None
    ) -> None:
        self.record, self._solver, self._problem = record, solver, problem
        self.mle, self.map, self.posterior = record.mle, record.map, record.posterior
        self._lists_effects = False

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.record.findings

    def table(self, long: bool = False) -> pd.DataFrame:
        """Indexed by (method, label). `long` adds the Deterministics as long as the data."""
        return frame(self.record, long)

    def printout(self) -> Printout:
        return comparison_printout(self.record, effects=self._lists_effects)

    def with_effects(self) -> "Comparison":
        """The same result, which prints and exports every effect in place of a summary."""
        other = copy(self)
        other._lists_effects = True
        return other

    def explain(self) -> Why:
        """Why the answers differ, with the prior's influence and each interval's promise."""
        return self.record.why.value

    def curves(self, label: str) -> Curves:
        """One quantity's profile likelihood and prior on a grid."""
        if self._solver is None and label in self.record.curves.value:
            return self.record.curves.value[label]
        return curves.curves(self._live("another profile"), label)

    def contours(self, first: str, second: str) -> Contours | None:
        """The profile likelihood of two quantities; None where the MLE has no profile."""
        return curves.contours(self._live("other contours"), (first, second))

    def hypothesis(self, claim: str) -> Hypothesis:
        """Weigh a claim such as "b < 0.1" by its posterior probability and three p-values."""
        return weigh(
            self._live("a hypothesis"), claim, self._problem.simulator if self._problem else None
        )

    def plot(self, kind: str = "marginals", labels: str | Sequence[str] | None = None) -> "Figure":
        """A Matplotlib figure, of the `labels` or of those that the page shows.

        The kinds are "marginals", "data", "prior", "surface", "corner", "why", "forest",
        "diagnostics" and "predictive".
        """
        from bayes_vs_mle.report.figures.kinds import comparison_figure

        def contours(first: str, second: str) -> Contours | None:
            if self._solver is not None:
                return self.contours(first, second)
            held = self.record.contours.value
            return held if held and held.labels == (first, second) else None

        return comparison_figure(self.record, kind, labels, self.curves, contours)

    def plot_lesson(self) -> "dict[str, Figure]":
        """The figures that carry a problem's lesson, by title."""
        from bayes_vs_mle.report.figures.kinds import lesson_figures

        return lesson_figures(self.record)

    def plot_errors(self, tables: Mapping[str, pd.DataFrame]) -> "Figure":
        """The errors in `bootstrap`'s tables, by name, beside the Hessian's and the posterior's."""
        from bayes_vs_mle.report.figures.studies import errors_chart

        if isinstance(tables, pd.DataFrame) or not tables:
            raise InputError("give the tables by name, as in {'bootstrap': bootstrap(model)}")
        return errors_chart(self.record, tables).figure()

    def report(
        self,
        path: str | PathLike[str],
        study: Study | None = None,
        *,
        lesson: bool = True,
        progress: bool | None = None,
    ) -> Path:
        """Write one self-contained HTML page, with the repeated experiment `study` if given.

        `lesson=False` leaves out a problem's slider and lesson figures, which need many more fits.
        """
        from bayes_vs_mle.report.page import comparison_page, write_page

        check_destination(path)
        record = self.record if lesson else replace(self.record, lesson=Later(Lesson))
        with progress_bar(progress, "Working out the lesson", 2) as update:
            _ = record.lesson.value
            update(1, "Drawing the page")
            return write_page(path, comparison_page(record, study.replicates if study else None))

    def save(self, path: str | PathLike[str]) -> Path:
        """Keep all that a report needs in one netCDF file, which `load` and ArviZ both open."""
        return save_record(self.record, path)

    def _live(self, purpose: str) -> Solver:
        if self._solver is None:
            raise InputError(f"a saved comparison holds no model; for {purpose}, run compare again")
        return self._solver


def compare(
    target: Target, *, progress: bool | None = None, **arguments: Unpack[Arguments]
) -> Comparison:
    """Solve a PyMC or Bambi model, or a `Problem`, by maximum likelihood, MAP and sampling.

    Args:
        level: The level of all three intervals; 0.95 by default.
        seed: One seed gives one result; 0 by default.
        start: Starting values by variable name.
        latent: The variables to integrate out of the MLE and the MAP, in place of the default rule.
        potentials: "prior" or "likelihood" for each unmarked `pm.Potential`, by name.
        profile: True, False or names: which of the MLE's intervals are profiles, not Wald's.
        interval: The posterior's kind of interval, "equal-tailed" or "hdi".
        ess: The effective sample size that the posterior must reach; 1,000 by default.
        integration: "auto" uses quadrature where it can; "laplace" is lme4's default.
        reml: Whether the MLE of the scales also integrates out the mean's coefficients.
        progress: Whether to show progress; by default, on a terminal only.
    """
    with progress_bar(progress, "Reading the model", 3) as update:
        solver = _solver(target, arguments)
        update(0, "Maximum likelihood")
        solver.settle(["mle"])
        update(1, "MAP")
        solver.settle(["mle", "map"])
        update(2, "Sampling the posterior")
        solver.settle()
        posterior = with_prior_check(solver.posterior)
    problem = target if isinstance(target, Problem) else None
    level, plotted = solver.options.level, _plotted(solver)
    model, roles = solver.density.model, solver.density.roles
    sides = {**roles.constants, **roles.sides}
    record = Record(
        solver.mle.fit,
        solver.map.fit,
        posterior,
        level,
        solver.options.seed,
        why=Later(lambda: _why(solver)),
        curves=Later(lambda: _extra("curves", lambda: curves.many_curves(solver, plotted), {})),
        contours=Later(
            lambda: _extra("contours", lambda: curves.telling_contours(solver, plotted), None)
        ),
        data=Later(lambda: _extra("figures of the data", lambda: data_views(solver), ())),
        exact=problem.exact(level) if problem else {},
        texts=problem.texts if problem else Texts(),
        lesson=Later(lambda: work_out(problem, solver) if problem else Lesson()),
        equations=Later.of(_extra("equations", lambda: equations(model, sides), ())),
        origin=origin_of(problem, arguments),
    )
    return Comparison(record, solver, problem)


def load(path: str | PathLike[str]) -> Comparison:
    """Read a saved comparison. It holds no model, so it can be shown but not solved further."""
    return Comparison(load_record(path))


def fit_mle(target: Target, *, progress: bool | None = None, **arguments: Unpack[Arguments]) -> Fit:
    """Maximum likelihood alone; the arguments are those of `compare`."""
    with progress_bar(progress, "Maximum likelihood", 1):
        return _solver(target, arguments).mle.fit


def fit_map(target: Target, *, progress: bool | None = None, **arguments: Unpack[Arguments]) -> Fit:
    """The posterior's mode alone; the arguments are those of `compare`."""
    with progress_bar(progress, "MAP", 1):
        return _solver(target, arguments).map.fit


def fit_posterior(
    target: Target, *, progress: bool | None = None, **arguments: Unpack[Arguments]
) -> Fit:
    """The posterior alone; the arguments are those of `compare`."""
    with progress_bar(progress, "Sampling the posterior", 1):
        return with_prior_check(_solver(target, arguments).posterior)


def hypothesis(target: Target, claim: str, **arguments: Unpack[Arguments]) -> Hypothesis:
    """As `compare(target).hypothesis(claim)`."""
    simulator = target.simulator if isinstance(target, Problem) else None
    return weigh(_solver(target, arguments), claim, simulator)


def _solver(target: Target, arguments: Arguments) -> Solver:
    options = Options(**arguments)
    return Solver(read_target(target, options), options)


def _plotted(solver: Solver) -> list[str]:
    """The labels that get a panel: parameters, then scalar Deterministics; short arrays first."""
    variables = [
        v
        for v in solver.density.main.variables
        if v.role == "parameter" or (v.role == "derived" and v.size == 1)
    ]
    variables.sort(key=lambda variable: variable.size > MOST_PLOTTED)
    return [label for variable in variables for label in variable.labels][:MOST_PLOTTED]


def _extra[Part](name: str, compute: Callable[[], Part], empty: Part) -> Part:
    """A part that the answers do not rest on. If it fails, they are still shown and saved."""
    try:
        with silently():
            return compute()
    except Exception as error:
        logger.warning("bayes-vs-mle left out the %s of this model: %s", name, summary(error))
        return empty


def _why(solver: Solver) -> Why:
    return Why(
        _extra("explanations", lambda: explain.explanations(solver), {}),
        _extra("change of variable", lambda: explain.change_of_variable(solver), None),
        _extra("sensitivities", lambda: sensitivities(solver.posterior), {}),
        explain.promises(solver.options.level),
    )
