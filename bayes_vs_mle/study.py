"""Repeat an experiment, resample it, or vary one of its inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

import pandas as pd

from bayes_vs_mle.analysis.experiment import Bench, Design, Experiment, Rivals, Simulator
from bayes_vs_mle.analysis.repeat import Resources, run_study
from bayes_vs_mle.analysis.sweep import run_sweep, variants
from bayes_vs_mle.catalogue.problem import Problem
from bayes_vs_mle.errors import InputError
from bayes_vs_mle.model import Density
from bayes_vs_mle.report.exports import Printable
from bayes_vs_mle.report.printout import Printout
from bayes_vs_mle.report.progress import progress_bar
from bayes_vs_mle.report.study_tables import series_printout, study_printout, sweep_printout
from bayes_vs_mle.results.estimate import METHODS, Method
from bayes_vs_mle.results.replicates import Replicates, Series
from bayes_vs_mle.results.sweep import Sweep
from bayes_vs_mle.solve import Arguments, Options, Target, read_target

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Labels = str | Sequence[str] | None
type Truth = Mapping[str, Any] | Literal["fitted", "prior"] | None

_MOST_JACKKNIFE_ROWS = 20_000


class StudyArguments(Arguments, total=False):
    """The keywords of `compare`, and those that every repeated experiment takes."""

    repeats: int
    methods: Sequence[Method]
    simulator: Simulator | None
    rivals: Rivals | None
    workers: int | None
    scheduler: Any
    checkpoint: str | PathLike[str] | None
    progress: bool | None


class Study(Printable):
    """How the three methods behaved over the replicates of one experiment."""

    def __init__(self, replicates: Replicates) -> None:
        self.replicates = replicates

    def table(self, rivals: bool = False) -> pd.DataFrame:
        """Bias, RMSE, width and coverage with their Monte Carlo errors, by (method, label)."""
        return self.replicates.table(rivals)

    def printout(self) -> Printout:
        return study_printout(self.replicates)

    def calibration(self) -> pd.DataFrame:
        """The simulation-based calibration test, for a study with `truth="prior"`."""
        if self.replicates.design != "prior":
            raise InputError("calibration needs truths drawn from the prior: pass truth='prior'")
        return self.replicates.calibration()

    def plot(self, kind: str = "ladder", labels: Labels = None) -> "Figure":
        """A Matplotlib figure: "ladder", "distributions", "coverage" or "ranks"."""
        from bayes_vs_mle.report.figures.kinds import study_figure

        return study_figure(self.replicates, kind, labels)

    def report(self, path: str | PathLike[str]) -> Path:
        """Write one self-contained HTML page."""
        from bayes_vs_mle.report.page import study_page, write_page

        return write_page(path, study_page(self.replicates))


class StudySeries(Printable, Series):
    """What `coverage_curve` and `error_curve` return."""

    def printout(self) -> Printout:
        return series_printout(self)

    def plot(self, labels: Labels = None) -> "Figure":
        """Coverage against the truth, or error against size with rivals and Cramér-Rao's bound."""
        from bayes_vs_mle.report.figures.kinds import series_figure

        return series_figure(self, labels)


class SweptAnswers(Printable, Sweep):
    """What `sweep` returns."""

    def printout(self) -> Printout:
        return sweep_printout(self)

    def plot(self, labels: Labels = None) -> "Figure":
        """The answers' paths, with the choices of cross-validation and LOO if they were scored."""
        from bayes_vs_mle.report.figures.kinds import sweep_figure

        return sweep_figure(self, labels)


def repeat(target: Target, *, truth: Truth = None, **arguments: Unpack[StudyArguments]) -> Study:
    """Simulate from the model at `truth` and refit all three ways.

    Args:
        truth: Values by name or label; those left out are the fitted ones. "prior" draws a new
            truth for each replicate.
        repeats: The number of replicates; 1,000 by default.
        methods: Which of "mle", "map" and "posterior" to run.
        simulator: `f(truth, rng)` returning data by name, in place of the model's own.
        rivals: Other estimators: name -> (label, function of the observed arrays by name).
        workers: Local processes; by default all cores, if the study repays starting them.
        scheduler: A Dask scheduler's address, or a client.
        checkpoint: A file that keeps finished replicates; the same call goes on from it.
    """
    if isinstance(truth, str) and truth not in ("fitted", "prior"):
        raise InputError(f"truth must be a mapping, 'fitted' or 'prior'; got {truth!r}")
    return Study(_run(target, "prior" if truth == "prior" else "fixed", truth, arguments))


def bootstrap(
    target: Target,
    kind: Literal["parametric", "resample", "jackknife"] = "resample",
    **arguments: Unpack[StudyArguments],
) -> pd.DataFrame:
    """The MLE's error from simulated data, from resampled rows, or from leaving each row out."""
    designs: dict[str, Design] = {
        "parametric": "fixed",
        "resample": "resample",
        "jackknife": "jackknife",
    }
    if kind not in designs:
        raise InputError(f"kind must be one of {', '.join(designs)}; got {kind!r}")
    chosen: StudyArguments = {**arguments, "methods": ["mle"], "profile": False, "rivals": {}}
    return _run(target, designs[kind], None, chosen).spread()


def coverage_curve(
    target: Target,
    label: str,
    values: Sequence[float],
    *,
    truth: Mapping[str, Any] | None = None,
    **arguments: Unpack[StudyArguments],
) -> StudySeries:
    """Repeat the experiment at each true value of `label`."""
    density = read_target(target, _options(arguments))
    studies = [
        _run(target, "fixed", {**(truth or {}), label: value}, _part(arguments, index), density)
        for index, value in enumerate(values)
    ]
    return StudySeries(label, tuple(values), tuple(studies))


def error_curve(
    target: Target | Any,
    sizes: Sequence[int],
    *,
    truth: Mapping[str, Any] | None = None,
    **arguments: Unpack[StudyArguments],
) -> StudySeries:
    """Repeat the experiment at each sample size, all at one truth.

    `target` is a `Problem` with a `size` input, or a function from the size to a model.
    """
    options = _options(arguments)
    if isinstance(target, Problem):
        targets = [target.resized(size) for size in sizes]
        densities, first = variants(target, "size", sizes, options), target
    elif callable(target):
        targets = [target(size) for size in sizes]
        densities, first = (read_target(each, options) for each in targets), targets[0]
    else:
        raise InputError(
            "error_curve needs a Problem, or a function from the sample size to a model"
        )
    bench = Bench(_experiment(first, "fixed", truth, arguments))
    fitted = bench.density.variables(bench.truth)
    studies = []
    for index, (each, density) in enumerate(zip(targets, densities, strict=True)):
        # Parameters whose number grows with the sample take their values from each sample's fit.
        lasting = {
            v.name: fitted[v.name]
            for v in density.main.variables
            if v.role == "parameter" and fitted[v.name].shape == v.shape
        }
        studies.append(_run(each, "fixed", lasting, _part(arguments, index), density))
    return StudySeries("size", tuple(sizes), tuple(studies))


def sweep(
    target: Target,
    name: str,
    values: Sequence[Any],
    *,
    score: bool = False,
    progress: bool | None = None,
    **arguments: Unpack[Arguments],
) -> SweptAnswers:
    """Follow the three answers along a problem's input or a model's `pm.Data`.

    With `score`, each value is also judged by cross-validation of the MAP and by ArviZ's LOO.
    """
    with progress_bar(progress, f"Sweeping {name}", len(values)) as update:
        found = run_sweep(target, name, values, Options(**arguments), score=score, report=update)
    return SweptAnswers(**vars(found))


def _options(arguments: Mapping[str, Any]) -> Options:
    for name in arguments.keys() - StudyArguments.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {name!r}")
    return Options(**{k: v for k, v in arguments.items() if k in Arguments.__optional_keys__})


def _part(arguments: StudyArguments, index: int) -> StudyArguments:
    """Each study of a series keeps its own checkpoint."""
    path = arguments.get("checkpoint")
    return {**arguments, "checkpoint": path and f"{path}.{index}"}


def _experiment(
    target: Target, design: Design, truth: Truth, arguments: StudyArguments
) -> Experiment:
    methods = arguments.get("methods", METHODS)
    if not methods or not set(methods) <= set(METHODS):
        raise InputError(f"methods must be a list taken from {', '.join(METHODS)}; got {methods!r}")
    experiment = Experiment(
        target,
        _options(arguments),
        design,
        truth if isinstance(truth, Mapping) else {},
        tuple(method for method in METHODS if method in methods),
        arguments.get("simulator"),
        arguments.get("rivals") or {},
    )
    if not isinstance(target, Problem):
        return experiment
    rivals = target.rivals if arguments.get("rivals") is None else experiment.rivals
    return replace(experiment, simulator=experiment.simulator or target.simulator, rivals=rivals)


def _run(
    target: Target,
    design: Design,
    truth: Truth,
    arguments: StudyArguments,
    density: Density | None = None,
) -> Replicates:
    bench, repeats = (
        Bench(_experiment(target, design, truth, arguments), density),
        arguments.get("repeats", 1000),
    )
    if design in ("resample", "jackknife") and bench.density.rows < 2:
        raise InputError("resampling needs at least two rows of data; use kind='parametric'")
    if design == "jackknife" and (repeats := bench.density.rows) > _MOST_JACKKNIFE_ROWS:
        raise InputError(
            f"the jackknife is limited to {_MOST_JACKKNIFE_ROWS:,} rows; use the bootstrap"
        )
    resources = Resources(*(arguments.get(k) for k in ("workers", "scheduler", "checkpoint")))  # type: ignore[arg-type]
    with progress_bar(arguments.get("progress"), "Repeating the experiment", repeats) as update:
        return run_study(bench, repeats, resources, update)
