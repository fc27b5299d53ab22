"""Weigh a claim about one quantity by its posterior probability and by three p-values."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil, inf, isfinite, isnan, nan, sqrt

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import ndtr

from bayes_vs_mle.analysis.curves import label_index
from bayes_vs_mle.analysis.experiment import Arrays, Simulator, digest, simulator_for
from bayes_vs_mle.errors import InputError
from bayes_vs_mle.estimate import Profile, Refitter, Solution, signed_root
from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.mcmc import MOST_DRAWS
from bayes_vs_mle.numerics import Vector
from bayes_vs_mle.results.details import Answer, Hypothesis
from bayes_vs_mle.runtime import shared_out, silently, workers_for
from bayes_vs_mle.solve import Solver

_CLAIM = re.compile(r"\s*(.+?)\s*(<=|>=|==|<|>|=)\s*([-+]?[\d.]+(?:[eE][-+]?\d+)?)\s*")
_PRECISION = 0.1  # the Monte Carlo error aimed at, relative to the smaller tail
_BUDGET_SECONDS = 15.0  # estimated, for the simulated p-value
_BESIDE = 0.01  # in standard errors
_AT_BOUNDARY = 1e-4  # a signed root that counts as zero
_REFIT_GAIN = 1e-8
_MOST_HELD = 10_000_000  # simulated values in memory at once


@dataclass(frozen=True)
class _Claim:
    label: str
    relation: str
    value: float

    @property
    def against(self) -> int:
        """The side on which an estimate speaks against the claim; 0 for both."""
        return {"<": 1, ">": -1, "=": 0}[self.relation[0]]

    def holds(self, values: np.ndarray) -> np.ndarray:
        tests = {"<": np.less, ">": np.greater, "<=": np.less_equal, ">=": np.greater_equal}
        return tests.get(self.relation, np.equal)(values, self.value)

    def extremity(self, signed: float) -> float:
        return signed * self.against if self.against else abs(signed)

    def p_value(self, signed: float, inward: int = 0) -> float:
        """`inward` is the only side on which an estimate can lie, for a value on a boundary. Half
        of the statistic's distribution then lies at zero (Chernoff, 1954)."""
        if inward and not isnan(signed):
            speaks = self.against != -inward and inward * signed > _AT_BOUNDARY
            return float(ndtr(-abs(signed))) if speaks else 1.0
        return float(ndtr(-self.extremity(signed))) * (1 if self.against else 2)


def weigh(solver: Solver, text: str, simulator: Simulator | None = None) -> Hypothesis:
    """`text` is a label, one of < <= > >= =, and a number."""
    claim = parse_claim(text)
    while True:  # A check on the way may replace the density, and all must then use the new one.
        density = solver.density
        answers = _weigh(solver, text, claim, simulator)
        if solver.density is density:
            return answers


def _weigh(solver: Solver, text: str, claim: _Claim, simulator: Simulator | None) -> Hypothesis:
    index, solution = label_index(solver, claim.label), solver.mle.solution
    low, high = (side[index] for side in solver.density.support(solver.density.main))
    at = solver.density.main.coordinate[index]
    if at >= 0 and solver.density.periods[at]:  # The same angle, in the present range.
        claim = replace(claim, value=low + (claim.value - low) % solver.density.periods[at])
    if not low <= claim.value <= high:
        raise InputError(
            f"{claim.label} lies between {low:g} and {high:g}, so {text!r} needs no data"
        )
    inward = 0
    given = f"If {claim.label} were {claim.value:g}, how often would"
    speak = "speak against the claim at least as strongly as"
    questions = {
        "ratio": f"{given} the likelihood ratio {speak} here, by its large-sample distribution?",
        "wald": f"{given} the estimate {speak} this one, were it normal with the Hessian's error?",
        "simulated": f"{given} new data {speak} these, with no large-sample approximation?",
    }
    if solution is not None and solution.marginal.density.main.uses_latent[index]:
        reason = (
            f"{claim.label} is integrated out of the likelihood, so it has no likelihood ratio."
        )
        questions |= {"ratio": reason, "simulated": reason}
    estimate = solver.mle.fit[claim.label]
    ratio, simulated = nan, Answer("Simulated p-value", nan, 0.0, questions["simulated"])
    with silently():
        if solution is not None and solution.profilable[index]:
            profile = solution.profile(index)
            signed, null = _signed_root(profile, claim.value)
            solver.confirm(solution.marginal.expand(null))
            inward = _inward(solution, profile, claim.value, null)
            intervals = solver.mle.intervals
            # Where the support moves, the ratio has no chi-square distribution to appeal to.
            ratio = claim.p_value(signed, inward) if not (intervals and intervals.cutoffs) else nan
            name, chance, error = _Repeater(
                solver, solution, index, claim, null, simulator
            ).p_value(signed)
            simulated = Answer(name, chance, error, questions["simulated"])
        wald = claim.p_value(np.divide(estimate.value - claim.value, estimate.error), inward)
    return Hypothesis(
        f"{claim.label} {claim.relation} {claim.value:g}",
        _posterior(solver, claim, index),
        Answer("Likelihood-ratio p-value", ratio, 0.0, questions["ratio"]),
        Answer("Wald p-value", wald, 0.0, questions["wald"]),
        simulated,
    )


def parse_claim(text: str) -> _Claim:
    match = _CLAIM.fullmatch(str(text))
    try:
        if match is not None:
            return _Claim(match[1], match[2].replace("==", "="), float(match[3]))
    except ValueError:
        pass
    raise InputError(
        f"a claim is a label, a comparison and a number, as in 'b < 0.1'; got {text!r}"
    )


def _posterior(solver: Solver, claim: _Claim, index: int) -> Answer:
    name = "Posterior probability"
    question = "Given these data and this prior, how probable is the claim?"
    sample, main = solver.posterior.sample, solver.density.main
    if claim.relation == "=" and not main.is_integer[index]:
        return Answer(name, nan, 0.0, "A continuous prior gives an exact value no probability.")
    if sample is None:
        return Answer(name, nan, 0.0, solver.posterior.fit.findings[0].message)
    most = min(MOST_DRAWS, int(20 / (30 * (solver.density.seconds + 2e-5))))
    while True:
        hits = claim.holds(sample.values[..., index]).astype(float)
        chance, length = float(hits.mean()), hits.shape[1]
        tail = min(chance, 1 - chance)
        # With no draw in the tail, its probability is of the order of one over the sample size.
        error = float(array_stats.mcse(hits)) if tail else 1 / np.fmax(sample.ess_bulk[index], 1)
        wanted = length * (1.3 * (error / (_PRECISION * tail)) ** 2 if tail else inf)
        if error <= _PRECISION * tail or length >= most or solver.density.roles.simulated:
            return Answer(name, chance, float(error), question)
        longer = solver.sample(
            replace(solver.goal, draws=ceil(min(max(wanted, 2 * length), most)))
        ).sample
        if longer is None or longer.values.shape[1] <= length:
            return Answer(name, chance, float(error), question)
        sample = longer


def _inward(solution: Solution, profile: Profile, value: float, null: Vector) -> int:
    """The only side of `value` that is possible, if the `null` point lies on a boundary; else 0."""
    objective, step = solution.marginal.objective, _BESIDE * profile.scale
    if profile.whole or not objective.allows(null):
        return 0
    if profile.axis < 0:  # The end of a range such as that of a square is no boundary.
        side = int(value == profile.bounds[0]) - int(value == profile.bounds[1])
        gaps = abs(null - objective.nearer_bound(null))
        return side * bool((gaps <= _BESIDE * abs(null - solution.best.point)).any())
    low, high = profile.bounds
    below, above = (
        low <= x <= high and profile.at(x).depth < inf for x in (value - step, value + step)
    )
    return int(above) - int(below)


def _signed_root(profile: Profile, value: float) -> tuple[float, Vector]:
    """The signed square root of the likelihood-ratio statistic, and the best point at `value`."""
    if abs(value - profile.centre) > 4 * profile.scale:  # Far away, go in steps.
        for share in (0.25, 0.5, 0.75):
            level = profile.centre + share * (value - profile.centre)
            profile.at(round(level) if profile.whole else level)
    return signed_root(profile, value), profile.at(value).point


class _Repeater:
    """Finds how often data from the claim's edge give a statistic as extreme as the one seen."""

    def __init__(
        self,
        solver: Solver,
        solution: Solution,
        index: int,
        claim: _Claim,
        null: Vector,
        simulator: Simulator | None,
    ) -> None:
        self._solver, self._marginal, self._claim = solver, solution.marginal, claim
        self._refitter = Refitter(solution, null, {index: claim.value}, _REFIT_GAIN)
        self._null, self._simulator = null, simulator
        self._call_seconds = Refitter.call_seconds(solution)
        self._known: dict[bytes, float] = {}

    def p_value(self, signed: float) -> tuple[str, float, float]:
        seen = self._claim.extremity(signed) - 1e-4
        if not isfinite(self._marginal.objective.value(self._null)):
            return "Exact p-value", 0.0 if seen > 0 else 1.0, 0.0  # The data rule that value out.
        if outcomes := list(self._outcomes()):
            total = sum(mass for data, mass in outcomes if self._extremity(data) >= seen)
            return "Exact p-value", min(total, 1.0), 0.0
        try:
            hits, count = self._simulate(seen)
        except InputError:
            return "Simulated p-value", nan, 0.0
        chance = (hits + 1) / (count + 1)
        return "Simulated p-value", chance, sqrt(chance * (1 - chance) / count)

    def _outcomes(self) -> Iterator[tuple[dict[str, np.ndarray], float]]:
        """Every likely value of a single count, with its probability; nothing for other data."""
        density = self._solver.density
        counts = [
            (k, v) for k, v in density.observed.items() if v.size == 1 and v.dtype.kind == "i"
        ]
        if len(counts) != 1 or len(density.observed) != 1 or density.roles.sides:
            return
        ((name, seen),), found, total = counts, [], 0.0
        for count in range(2000):
            other = density.with_data({name: np.full_like(seen, count)})
            if other.allows_data():
                mass = float(
                    np.exp(Marginal(other, "mle").at(self._null).objective.value(self._null))
                )
                found += [(other.observed, mass)] * (mass > 1e-300)
                total += mass
                if total > 1 - 1e-12 and count >= seen.item() and mass < 1e-30:
                    break
            elif total > 0:
                break
        if abs(total - 1) < 1e-9:
            yield from found

    def _simulate(self, seen: float) -> tuple[int, int]:
        marginal, rng = self._marginal, self._solver.rng("hypothesis")
        draw = simulator_for(self._solver.density, self._simulator)
        truth = marginal.expand(self._null)
        each = self._call_seconds * (10 + 6 * marginal.objective.size)
        most, hits, count = max(int(_BUDGET_SECONDS / each), 100), 0, 0
        first = min(most, 1000)
        rows = 1 + self._solver.density.observations
        while (
            len(self._known) < most and count < 100_000 and (count < first or hits < _PRECISION**-2)
        ):
            batch = min(max(first - count, count // 2), most - len(self._known), _MOST_HELD // rows)
            data_sets = [draw(truth, rng) for _ in range(max(batch, 2))]
            hits += sum(isnan(found) or found >= seen for found in self._refit(data_sets, each))
            count += len(data_sets)
        return hits, count

    def _refit(self, data_sets: list[Arrays], seconds_each: float) -> list[float]:
        """Counts recur, and each distinct data set is solved once."""
        keys = list(map(digest, data_sets))
        new = {k: data for k, data in zip(keys, data_sets, strict=True) if k not in self._known}
        workers = workers_for(seconds_each * len(new))
        found = shared_out(self._extremity, list(new.values()), workers)
        self._known.update(zip(new, found, strict=True))
        return [self._known[key] for key in keys]

    def _extremity(self, data: Arrays) -> float:
        return self._claim.extremity(self._refitter.signed_roots(data)[0])
