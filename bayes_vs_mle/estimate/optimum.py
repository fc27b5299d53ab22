"""The MLE and the MAP: search, diagnose and give intervals, restarting from any better point."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf, isfinite, nan
from typing import Any, Literal

import numpy as np

from bayes_vs_mle.estimate.delta_method import measure
from bayes_vs_mle.estimate.findings import Examined, intractable, optimum_findings, withheld
from bayes_vs_mle.estimate.identifiability import Identifiability, diagnose, varies
from bayes_vs_mle.estimate.intervals import Intervals, profile_intervals, with_checked_errors
from bayes_vs_mle.estimate.multistart import Multistart, SearchBudget
from bayes_vs_mle.estimate.profile import BetterPoint
from bayes_vs_mle.estimate.solution import Solution
from bayes_vs_mle.estimate.starts import Starts
from bayes_vs_mle.marginal import IntractableError, Marginal
from bayes_vs_mle.model import Density, Quantities
from bayes_vs_mle.numerics import (
    AS_ZERO,
    AscentOptions,
    LocalMaximum,
    Vector,
    ascend,
    slack_transform_at,
)
from bayes_vs_mle.results.estimate import Estimate, Finding, IntervalKind, normal_reach
from bayes_vs_mle.results.fit import Fit, Later
from bayes_vs_mle.runtime import AttemptLog, silently

MOST_PROFILED, _SHORT = 30, 10  # by default: parameters, and entries of a Deterministic
_MOST_RESTARTS, _MOST_HINTS, _MOST_REFINEMENTS = 6, 4, 3
_SETTLED_AT_BEST, _SETTLED_AT_LIMITS = 1e-4, 2e-3  # an integral's error, in log density
_PILOT = AscentOptions(gain=1e-2, iterations=100)
_NORMAL: Mapping[str, IntervalKind] = {"mle": "wald", "map": "normal"}

type ProfileChoice = bool | Sequence[str] | None


@dataclass(frozen=True)
class Optimum:
    """A fit with the working behind it; `solution` is None where the method was withheld."""

    fit: Fit
    solution: Solution | None = None
    intervals: Intervals | None = None


def empty_fit(density: Density, level: float, finding: Finding, log: AttemptLog) -> Fit:
    """A fit with no numbers, and the reason."""
    assert finding.method is not None
    main, long = (dict.fromkeys(x.labels, Estimate()) for x in (density.main, density.long))
    fit = Fit(finding.method, level, density.reported, main, (finding,), attempts=log.attempts)
    return replace(fit, long_estimates=Later.of(long))


@silently()
def optimise(
    density: Density,
    method: Literal["mle", "map"],
    level: float,
    rng: np.random.Generator,
    profile: ProfileChoice = None,
    like: Optimum | None = None,
    better: Sequence[Vector] = (),
) -> Optimum:
    """`like` is a fit of the same model to other data. Its maxima are the only starts, unless it
    found several. `better` are points of another method's that refuted an earlier answer."""
    log, known = AttemptLog(density.attempts), like.solution if like else None
    if (reason := withheld(density, method)) is not None:
        return Optimum(empty_fit(density, level, reason, log))
    similar = like.intervals if like else None
    try:
        marginal, hints = _prepared(Marginal(density, method, log), known, rng)
        for _ in range(_MOST_REFINEMENTS):
            budget = SearchBudget(explore=not known or known.is_rugged)
            search = Multistart(marginal := marginal.sequential(), rng, budget)
            search.run(hints)
            for point in better:
                search.maximise_from("another method's higher point", point)
            solution, found = _examined(search, marginal, level, rng, profile, similar)
            # The integral must also have settled where the answer has turned out to lie.
            ends = [x.point for pair in found.limits.values() for x in pair if x.point is not None]
            finer = solution.marginal.refined([solution.best.point], _SETTLED_AT_BEST)
            if (finer := finer.refined(ends, _SETTLED_AT_LIMITS)) is solution.marginal:
                break
            marginal, hints = finer, solution.maxima[:_MOST_HINTS]
            log.record("the integral", "refined")
        if density.form.restricted and not density.allows(solution.point):
            raise IntractableError("REML puts a coefficient outside its prior's range")
    except IntractableError as error:
        log.record("setting up the objective", f"given up, as {error}")
        reason = intractable(density, method, str(error))
        return Optimum(empty_fit(density, level, reason, log))
    solution.marginal.judge_errors(solution.best.point)
    solution.marginal.verify(solution.best.point)
    solution = with_checked_errors(solution, found.limits, level)
    fit = _fit(Examined(solution, method, level, found.cutoffs, found.limits))
    return Optimum(fit, solution, found)


def _prepared(
    marginal: Marginal, known: Solution | None, rng: np.random.Generator
) -> tuple[Marginal, Sequence[LocalMaximum]]:
    """The objective to search, and maxima to start from. An integral is made quick and accurate
    around a first, rough maximum."""
    hints = known.maxima[:_MOST_HINTS] if known else ()
    if marginal.integrator is None:
        return marginal, hints
    if not hints:
        path = marginal.sequential()
        hints = (ascend(path.objective, Starts(path, rng).feasible(), _PILOT),)
        marginal.log.record("a first ascent", f"ended at {hints[0].value:.8g}")
    return marginal.at(hints[0].point), hints


def _examined(
    search: Multistart,
    marginal: Marginal,
    level: float,
    rng: np.random.Generator,
    profile: ProfileChoice,
    similar: Intervals | None,
) -> tuple[Solution, Intervals]:
    """Diagnose the best maximum and find its intervals, restarting from any better point."""
    restarts, futile = 0, False
    while True:
        best, strict = search.maxima[0], restarts < _MOST_RESTARTS and not futile
        near = marginal.near(best.point)
        found: Any = diagnose(near, best, strict)
        marginal.log.record("identifiability", _outcome(found))
        if isinstance(found, Identifiability):
            solution = _solution(search, near, found, unsettled=not (strict or futile))
            profiled = _profiled(solution, profile) if marginal.name == "mle" else []
            found = profile_intervals(solution, profiled, level, rng, similar, strict)
        if not isinstance(found, BetterPoint):
            return solution, found
        count = len(search.maxima)
        search.maximise_from("a profile's higher point", found.point)
        # If that found no new regular maximum, the next profiles must not restart again.
        is_rival = len(search.maxima) > count and search.maxima[-1].status != "unbounded"
        restarts, futile = restarts + 1, search.maxima[0] is best and not is_rival


def _solution(
    search: Multistart, marginal: Marginal, diagnosis: Identifiability, unsettled: bool
) -> Solution:
    return Solution(
        marginal, tuple(search.maxima), diagnosis, is_rugged=search.others > 0, unsettled=unsettled,
        ranges=search.ranges, seconds=marginal.seconds_spent, ordinary=search.ordinary,
        aliases=search.aliases, unsearched=search.unsearched(),
    )  # fmt: skip


def _outcome(found: Identifiability | BetterPoint) -> str:
    if isinstance(found, BetterPoint):
        return "found a higher point"
    return f"profiles walked: {len(found.walks)}, unidentified: {len(found.unidentified)}"


def _profiled(solution: Solution, choice: ProfileChoice) -> list[int]:
    main, diagnosis = solution.marginal.density.main, solution.diagnosis
    if choice is None:
        chosen = main.flags([v.role != "derived" or v.size <= _SHORT for v in main.variables])
        chosen &= len(solution.best.point) <= MOST_PROFILED
        chosen[list(diagnosis.unidentified.keys() & diagnosis.walks.keys())] = True
    elif isinstance(choice, bool):
        chosen = np.full(main.size, choice)
    else:
        chosen = main.flags([variable.name in choice for variable in main.variables])
        chosen |= np.isin(main.labels, list(choice))
    return np.flatnonzero(chosen & solution.profilable).tolist()


def _fit(fit: Examined) -> Fit:
    marginal, best, diagnosis = fit.solution.marginal, fit.solution.best, fit.solution.diagnosis
    method, level = fit.method, fit.level
    main, long = marginal.density.main, marginal.density.long

    def normal(group: Quantities, values: Vector, errors: Vector) -> dict[str, Estimate]:
        """The normal approximation's intervals, kept inside the support."""
        reach, (floor, ceiling) = normal_reach(level) * errors, marginal.density.support(group)
        if group is main:
            floor, ceiling = _within_constraints(fit.solution, floor, ceiling)
        lows, highs = np.maximum(values - reach, floor), np.minimum(values + reach, ceiling)
        kinds = np.where(
            group.uses_latent & ~group.is_parameter & (group is main),
            "conditional",
            _NORMAL[method],
        )
        rows = map(Estimate, *np.array([values, errors, lows, highs]).tolist(), kinds.tolist())
        usable = (row if isfinite(row.value + row.error) else Estimate(row.value) for row in rows)
        return dict(zip(group.labels, usable, strict=True))

    @silently()
    def long_estimates() -> Mapping[str, Estimate]:
        found = measure(marginal, best, long)
        free = varies(marginal, long, diagnosis.equally_good, found.values, found.errors)
        return normal(long, np.where(free, nan, found.values), found.errors)

    estimates = normal(main, diagnosis.values, diagnosis.errors)
    kind: IntervalKind = "calibrated" if fit.cutoffs else "profile"
    for index, (low, high) in fit.limits.items():
        ends = {"low": float(low.value), "high": float(high.value)}
        label = main.labels[index]
        estimates[label] = replace(estimates[label], **ends, interval=kind)
    top = inf if best.status == "unbounded" else best.value if abs(best.value) > AS_ZERO else 0.0
    top = top if method == "mle" else nan
    found = Fit(method, level, marginal.density.reported, estimates, optimum_findings(fit), top)
    return replace(found, long_estimates=Later(long_estimates), attempts=marginal.log.attempts)


def _within_constraints(
    solution: Solution, floor: Vector, ceiling: Vector
) -> tuple[Vector, Vector]:
    """The main quantities' bounds, narrowed by the constraints on single coordinates."""
    marginal, at = solution.marginal, solution.marginal.coordinate
    box = slack_transform_at(marginal.objective, replace(solution.best, active_set=None))
    return np.where(at < 0, floor, box.lower[at]), np.where(at < 0, ceiling, box.upper[at])
