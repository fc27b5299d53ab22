"""The profile intervals of one fit, each at the cut-off that its maximum calls for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import inf, nan

import numpy as np

from bayes_vs_mle.estimate.cutoffs import Cutoffs, neyman_limit, simulate_cutoffs
from bayes_vs_mle.estimate.functions import mapped, repeated, sole_parameters
from bayes_vs_mle.estimate.identifiability import Unidentified
from bayes_vs_mle.estimate.limits import Limit, look_far_beyond, verified_limit, witness
from bayes_vs_mle.estimate.profile import BetterPoint, NotMaximumError, Profile
from bayes_vs_mle.estimate.solution import Solution
from bayes_vs_mle.numerics import Vector
from bayes_vs_mle.results.estimate import normal_reach, wilks_depth

_MISMATCH = 10.0  # a ratio of an interval's reach to its error's


@dataclass(frozen=True)
class Intervals:
    """`limits` holds the lower and the upper, by a quantity's index. Without `cutoffs`, they are
    chi-square's."""

    limits: Mapping[int, Sequence[Limit]]
    cutoffs: Cutoffs | None = None


def profile_intervals(
    solution: Solution,
    indices: Sequence[int],
    level: float,
    rng: np.random.Generator,
    like: Intervals | None,
    strict: bool,
) -> Intervals | BetterPoint:
    """`like` are those of a similar fit, whose cut-offs are reused if they are a pivot's."""
    marginal, limits, hidden = solution.marginal, dict[int, list[Limit]](), np.zeros(0, bool)
    cutoffs, reused = None, like.cutoffs if like and like.cutoffs and like.cutoffs.pivotal else None
    if indices and marginal.is_held_by_data(solution.best):
        cutoffs = reused or simulate_cutoffs(solution, indices, rng)
    elif indices and (hidden := _hidden_edges(solution)).any():
        cutoffs = Cutoffs({}, int(hidden.sum()))  # A refit could not find such an edge accurately.
    thorough, labels = like is None or solution.is_rugged, marginal.density.main.labels

    def limit(profile: Profile, side: int) -> Limit:
        nonlocal cutoffs
        if cutoffs is None or (hidden.any() and profile.axis >= 0 and not hidden[profile.axis]):
            return verified_limit(solution, profile, side, wilks_depth(level), thorough)
        found, pivotal = neyman_limit(solution, profile, side, level, cutoffs, bool(reused))
        cutoffs = replace(cutoffs, pivotal=cutoffs.pivotal and pivotal)
        return found

    def mapped_limits(index: int, parameter: int) -> list[Limit] | None:
        pair = limits[parameter]
        ends = mapped(marginal, solution.best.point, index, parameter, [x.value for x in pair])
        if ends is None:
            return None
        found = (Limit(end, doubt=x.doubt) for end, x in zip(ends, pair, strict=True))
        return sorted(found, key=lambda each: each.value)

    def walked(index: int) -> Profile:
        profile = solution.profile(index, strict)
        limits[index] = [limit(profile, side) for side in (-1, 1)]
        how = "directly" if all(each.is_direct for each in profile.points[1:]) else "by walking"
        doubts = "".join(f", one {each.doubt}" for each in limits[index] if each.doubt)
        marginal.log.record(f"profile of {labels[index]}", f"limits found {how}{doubts}")
        return profile

    sole = sole_parameters(marginal, solution.best.point) if indices else {}
    twins = repeated(marginal, solution.best, indices)
    indices = [index for index in indices if index not in twins]
    try:
        profiles = [walked(index) for index in indices if sole.get(index) not in indices]
        if cutoffs is None and not solution.has_rival_peak(wilks_depth(level)):
            _cross_check(solution, profiles, limits, limit)
            for profile, (end, side) in product(profiles * thorough, enumerate((-1, 1))):
                found = limits[profile.index][end]
                look_far_beyond(solution, profile, side, found, wilks_depth(level))
        for index in (index for index in indices if index not in limits):
            if (pair := mapped_limits(index, sole[index])) is None:
                walked(index)
                continue
            limits[index] = pair
            marginal.log.record(f"profile of {labels[index]}", "limits taken from its parameter's")
    except NotMaximumError as error:
        marginal.log.record("profiles", "found a higher point")
        return error.args[0]
    return Intervals(limits | {index: limits[first] for index, first in twins.items()}, cutoffs)


def _cross_check(
    solution: Solution,
    profiles: Sequence[Profile],
    limits: dict[int, list[Limit]],
    limit: Callable[[Profile, int], Limit],
) -> None:
    """Every point within the cut-off lies within every interval, whichever profile found it."""
    for profile, (end, side) in product(profiles, enumerate((-1, 1))):
        others = [each for other in profiles if other is not profile for each in other.points[1:]]
        if found := witness(solution, profile, side, limits[profile.index][end], others):
            profile.adopt(found)
            limits[profile.index][end] = limit(profile, side)
            label = solution.marginal.density.main.labels[profile.index]
            solution.marginal.log.record(f"profile of {label}", "resumed from another's point")


def _hidden_edges(solution: Solution) -> Vector:
    """Flags the coordinates held by an edge of the data's support that the graph does not show."""
    marginal, best = solution.marginal, solution.best
    irregular = marginal.coordinate[~solution.diagnosis.regular]
    chosen = np.isin(np.arange(len(best.point)), irregular) & (not best.is_constrained)
    return marginal.cliffs(best, chosen)


def with_checked_errors(
    solution: Solution, limits: Mapping[int, Sequence[Limit]], level: float
) -> Solution:
    """Beside a parameter on its way to infinity, the curvature may depend on where that stopped.
    An error that its own interval contradicts is withdrawn, as is a value with no limits."""
    diagnosis = solution.diagnosis
    errors, sharp = diagnosis.errors.copy(), diagnosis.sharp.copy()
    values, unidentified = diagnosis.values.copy(), dict(diagnosis.unidentified)
    diverges = any(each.kind == "diverging" for each in unidentified.values())
    for index, pair in limits.items() if diagnosis.unidentified else ():
        is_free = [limit.value for limit in pair] == [-inf, inf] and np.isnan(errors[index])
        if is_free and np.isfinite(values[index]):
            values[index], unidentified[index] = nan, Unidentified("flat")
        reach = _MISMATCH * normal_reach(level) * errors[index]
        near, far = sorted(pair, key=lambda limit: abs(limit.value - values[index]))
        gaps = [abs(limit.value - values[index]) for limit in (near, far)]
        if inf > gaps[1] >= gaps[0] > reach:
            errors[index], sharp[index] = nan, True
        elif diverges and near.point is None and gaps[0] < reach < gaps[1] / _MISMATCH:
            values[index], errors[index] = near.value, nan  # It is on its way to that bound.
            unidentified[index] = Unidentified("diverging", near.value)
    diagnosis = replace(diagnosis, values=values, errors=errors, sharp=sharp)
    return replace(solution, diagnosis=replace(diagnosis, unidentified=unidentified))
