"""One repeated experiment: how each replicate's data are made, and how they are solved."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from math import nan
from typing import Any, Literal

import numpy as np

from bayes_vs_mle.errors import InputError
from bayes_vs_mle.mcmc import SamplingGoal
from bayes_vs_mle.model import Density
from bayes_vs_mle.numerics import NUMERICAL_FAILURES, Vector
from bayes_vs_mle.results.estimate import Method, normal_reach
from bayes_vs_mle.results.fit import Fit
from bayes_vs_mle.results.replicates import RANK_DRAWS
from bayes_vs_mle.runtime import is_from_model
from bayes_vs_mle.solve import Options, Solver, Target, read_target

type Arrays = dict[str, np.ndarray]
type Simulator = Callable[[Mapping[str, np.ndarray], np.random.Generator], Mapping[str, Any]]
type Rivals = Mapping[str, tuple[str, Callable[[Mapping[str, np.ndarray]], float]]]
type Outcome = dict[str, Any]
Design = Literal["fixed", "prior", "resample", "jackknife"]

# One short chain for each replicate: its Monte Carlo error averages out over the study.
_REPLICATE = SamplingGoal(
    ess=50, r_hat=np.inf, divergent=0.03, chains=1, draws=300, tune=30, accept=0.78, seconds=10
)
_MOST_SHARED_DRAWS = 25_000
_CHECKED_TRUTHS = 20  # of those drawn from the prior
_CANNOT_SIMULATE = (
    "this model cannot be simulated from, because {}; pass simulator=f, where f(truth, rng) "
    "returns new values for its pm.Data or observed variables by name"
)


def digest(arrays: Mapping[str, np.ndarray]) -> bytes:
    state = hashlib.blake2b(digest_size=16)
    for name, array in arrays.items():
        state.update(name.encode() + np.ascontiguousarray(array).tobytes())
    return state.digest()


def simulator_for(
    density: Density, given: Simulator | None
) -> Callable[[Vector, np.random.Generator], Arrays]:
    """A function from coordinates to new data: the user's, or the model's own."""
    if given is not None:
        return lambda point, rng: {
            name: np.array(value) for name, value in given(density.variables(point), rng).items()
        }
    for potential, side in density.roles.sides.items():
        if side != "prior":
            reason = f"the Potential {potential.name!r} is not marked as prior"
            raise InputError(_CANNOT_SIMULATE.format(reason))

    def simulate(point: Vector, rng: np.random.Generator) -> Arrays:
        with simulating():
            return density.simulate(point, rng)

    return simulate


@contextmanager
def simulating() -> Iterator[None]:
    """Names the cause when the model cannot be drawn from."""
    try:
        yield
    except NotImplementedError as error:
        raise InputError(_CANNOT_SIMULATE.format("a distribution has no random method")) from error
    except NUMERICAL_FAILURES as error:
        raise InputError(f"no data can be simulated at this truth: {error}") from error


@dataclass(frozen=True)
class Experiment:
    """All that a worker needs. `truth` holds arrays by name or numbers by label; what it leaves
    out is taken from the fit to the real data."""

    target: Target
    options: Options
    design: Design
    truth: Mapping[str, Any]
    methods: tuple[Method, ...]
    simulator: Simulator | None
    rivals: Rivals


class Bench:
    """An experiment with its model built, ready to run any replicate.

    A replicate's data depend on the seed and its number alone, and its fits on the seed and those
    data, so it does not matter which worker runs it.
    """

    def __init__(self, experiment: Experiment, density: Density | None = None) -> None:
        self.experiment, options = experiment, experiment.options
        self._real = Solver(density or read_target(experiment.target, options), options)
        main = self.density.main
        reported = [
            v.role == "parameter" or (v.role == "derived" and v.size <= 10) for v in main.variables
        ]
        self.columns = np.flatnonzero(
            main.flags(reported) & ~main.uses_latent & ~main.uses_predictive
        )
        self.labels = tuple(main.labels[column] for column in self.columns)
        self._options = (
            options if experiment.design in ("fixed", "prior") else replace(options, profile=False)
        )
        if experiment.design == "prior" and not self.density.simulation.has_proper_prior:
            raise InputError("truths cannot be drawn from this prior: it is flat or a Potential")
        if experiment.design in ("resample", "jackknife") and self.density.latent.any():
            raise InputError(
                "a row cannot be weighted by itself where latent variables are integrated out; "
                "use kind='parametric'"
            )
        for name, (label, _) in experiment.rivals.items():
            if label not in self.labels:
                raise InputError(f"the rival {name!r} estimates {label!r}, which the model lacks")

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process builds the model for itself."""
        return Bench, (self.experiment,)

    def with_methods(self, *methods: Method) -> "Bench":
        """This bench, solving by these methods only."""
        lighter = object.__new__(Bench)
        vars(lighter).update(vars(self), experiment=replace(self.experiment, methods=methods))
        return lighter

    @property
    def density(self) -> Density:
        """That of the real data, by the route that their fits have shown to be right."""
        return self._real.density

    @cached_property
    def truth(self) -> Vector:
        density, main = self.density, self.density.main
        given, parameters = (
            self.experiment.truth,
            [v for v in main.variables if v.role == "parameter"],
        )
        values = np.full(main.size, nan)
        for name, value in given.items():
            owner = next((v for v in parameters if name == v.name or name in v.labels), None)
            if owner is None:
                known = ", ".join(v.name for v in parameters)
                raise InputError(f"truth names {name!r}, but the parameters are: {known}")
            place = main.slices[name] if name == owner.name else main.labels.index(name)
            try:
                values[place] = (
                    np.broadcast_to(value, owner.shape).ravel() if name == owner.name else value
                )
            except (TypeError, ValueError) as error:
                raise InputError(
                    f"the truth for {name!r} needs numbers of shape {owner.shape}"
                ) from error
            if not np.isfinite(values[place]).all() or (
                owner.integer and (values[place] % 1).any()
            ):
                raise InputError(
                    f"the truth for {name!r} must be {'whole' if owner.integer else 'finite'}"
                )
        wanted = main.is_parameter
        for method in ("mle", "map", "posterior"):
            if np.isnan(values[wanted]).any():
                fit: Fit = getattr(self._real, method).fit
                fitted = np.array([estimate.value for estimate in fit.estimates.values()])
                if np.isfinite(fitted[wanted]).all():
                    values = np.where(np.isnan(values), fitted, values)
                elif self.experiment.design != "fixed" or (
                    self.experiment.methods == ("mle",) and not given
                ):
                    break
        if np.isnan(values[wanted]).any():
            raise InputError(
                "the data give no finite estimate to take as the truth; pass truth={...}"
            )
        arrays = {v.name: values[main.slices[v.name]].reshape(v.shape) for v in parameters}
        point = density.turned(declared := density.point(arrays))
        # A standardised effect is 0/0 when its scale is zero; it is drawn afresh in any case.
        point = np.where(density.latent | density.predictive, density.start, point)
        reached = density.quantities(np.where(density.periods, declared, point))
        outside = ~((density.lower <= point) & (point <= density.upper))
        if outside.any() or not np.allclose(reached[wanted], values[wanted], 1e-6, 1e-12):
            raise InputError(f"the truth {dict(given)} lies outside the parameters' support")
        return point

    def confirm(self) -> None:
        """Settle the route before any data are simulated by it, by a check at the first truths."""
        before = None
        while before is not self.density:
            before = self.density
            for name in ("simulate", "pilot"):
                vars(self).pop(name, None)
            for number in range(_CHECKED_TRUTHS if self.experiment.design == "prior" else 1):
                truth, data = self.replicate(number)
                probe = Solver(self.density_for(data), self._options)
                if not probe.confirm(truth):
                    self._real.follow(probe)
                    break

    @cached_property
    def simulate(self) -> Callable[[Vector, np.random.Generator], Arrays]:
        return simulator_for(self.density, self.experiment.simulator)

    def replicate(self, number: int) -> tuple[Vector, Arrays]:
        """A replicate's true coordinates, and its data or its rows' weights."""
        design = self.experiment.design
        rng = Solver(self.density, self._options, stream=[number]).rng("data")
        if design == "jackknife":
            return self.truth, self.density.row_weights(np.arange(self.density.rows) != number)
        if design == "resample":
            rows = self.density.rows
            counts = np.bincount(rng.integers(rows, size=rows), minlength=rows)
            return self.truth, self.density.row_weights(counts)
        truth = self.density.prior_draw(rng) if design == "prior" else self.truth
        return truth, self.simulate(truth, rng)

    def density_for(self, data: Arrays) -> Density:
        weighted = self.experiment.design in ("resample", "jackknife")
        return self.density.with_weights(data) if weighted else self.density.with_data(data)

    @cached_property
    def pilot(self) -> Solver:
        """A full fit to typical data, which the replicates start from."""
        if self.experiment.design in ("resample", "jackknife"):
            return self._real
        return Solver(self.density_for(self.replicate(0)[1]), self._options)

    def run(self, numbers: Sequence[int], distinct: int) -> list[Outcome]:
        """Solve replicates that share one data set. `distinct` data sets make up the study."""
        data = self.replicate(numbers[0])[1]
        # Their common Monte Carlo error would not average out, so they pool their draws.
        draws = min(_REPLICATE.draws * (2 * len(numbers) - 1), _MOST_SHARED_DRAWS)
        goal = replace(_REPLICATE, draws=draws, calls_ahead=distinct * 4.0 * _REPLICATE.draws)
        stream = np.frombuffer(digest(data), np.uint32).tolist()
        solver = Solver(
            self.density_for(data), self._options, like=self.pilot, goal=goal, stream=stream
        )
        estimates, findings = self._fit(solver)
        rng, outcomes = solver.rng("ranks"), []
        sample = (
            solver.posterior.sample
            if estimates.get("posterior") and "posterior: failed" not in findings
            else None
        )
        for number in numbers:
            point = self.replicate(number)[0] if self.experiment.design == "prior" else self.truth
            truth = self.density.quantities(point)
            # Each replicate's angles are moved by whole turns, to lie nearest the truth.
            turns = self._turns(solver, point, truth)
            ranks = np.full(len(self.columns), nan)
            if sample is not None:
                series = sample.values.reshape(-1, sample.values.shape[-1])[:, self.columns] + turns
                stride = len(series) // RANK_DRAWS
                some = series[rng.integers(stride) :: stride][:RANK_DRAWS]
                below, tied = (
                    (some < truth[self.columns]).sum(0),
                    (some == truth[self.columns]).sum(0),
                )
                ranks = below + rng.integers(tied + 1)
            outcome = {"truth": truth[self.columns].tolist(), "ranks": ranks.tolist()}
            moved = estimates
            if turns.any():
                shifts = np.outer(turns, [1, 0, 1, 1])
                moved = {name: (rows + shifts).tolist() for name, rows in estimates.items()}
            outcomes.append({"number": number, "estimates": moved, "findings": findings, **outcome})
        return outcomes

    def _turns(self, solver: Solver, point: Vector, truth: Vector) -> Vector:
        density = solver.density
        if not density.periods.any():
            return np.zeros(len(self.columns))
        solved = [vars(solver)[k].solution for k in ("mle", "map") if k in vars(solver)]
        if solution := next(filter(None, solved), None):
            density = density.centred_on(np.where(density.periods, solution.point, nan))
        return (truth - density.quantities(density.turned(point)))[self.columns]

    def _fit(self, solver: Solver) -> tuple[dict[str, list[list[float]]], list[str]]:
        estimates: dict[str, list[list[float]]] = {}
        findings = []
        with suppress(InputError):  # It is raised again below.
            solver.settle(self.experiment.methods)
        for method in self.experiment.methods:
            try:
                fit: Fit = getattr(solver, method).fit
            except InputError as error:  # These data admit no fit: counted, not dropped.
                if is_from_model(error):
                    raise
                estimates[method] = [[nan] * 4] * len(self.labels)
                findings.append(f"{method}: failed")
                continue
            estimates[method] = [
                [e.value, e.error, e.low, e.high] for e in map(fit.get, self.labels) if e
            ]
            findings += sorted({f"{method}: {finding.code}" for finding in fit.findings})
        if "mle" in estimates:
            z = normal_reach(self._options.level)
            estimates["wald"] = [[v, e, v - z * e, v + z * e] for v, e, _, _ in estimates["mle"]]
        for name, (label, estimator) in self.experiment.rivals.items():
            value = float(estimator(solver.density.observed))
            estimates[name] = [
                [value if each == label else nan, nan, nan, nan] for each in self.labels
            ]
        return estimates, findings
