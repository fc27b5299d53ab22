"""Verify each profile limit before it is shown.

A walk or the direct method proposes a limit. A point at that level whose depth is the cut-off shows
that the interval reaches so far. Fresh ascents, from starts that owe nothing to the walk, then try
to show that it reaches further. If one does, the walk goes on from there.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf, isfinite, log, nan, sqrt
from typing import Literal

import numpy as np

from bayes_vs_mle import numerics
from bayes_vs_mle.estimate.profile import BetterPoint, NotMaximumError, Profile, ProfilePoint
from bayes_vs_mle.estimate.solution import Solution
from bayes_vs_mle.estimate.walk import Walk
from bayes_vs_mle.numerics import Vector

type Doubt = Literal["unbounded", "imprecise", "unconfirmed"]

_MOST_ROUNDS, _MOST_RIVALS, _NEARBY_STARTS = 5, 8, 3
_DEPTH_MISS, _NOISIEST = 1e-3, 0.05  # shares of the cut-off
_PAST_JUMP = 2e-3  # a share of the limit's distance, or of the profile's scale
_REMOTE = log(1e4)  # Another coordinate this far from its usual size may have overflowed.
_IN_VALLEY = (0.25, 0.5, 0.75)  # shares of the way from one peak to the next
_FAR_BEYOND = 1e3  # times a limit's distance
_PAST_POLE = 0.05  # a share of the way to it
_LEAST_PAST = 1e-14  # relative
_AROUND = (4.0, 60.0)  # standard errors, by which half of the scattered points are moved
_NO_WIDTH = 1e-7  # a share of a coordinate's ordinary distance from its bound
_NEAR_PARABOLA = (0.75, 1.33)  # the limit's distance, as a share of the Hessian's
_SCATTER_SECONDS, _SCATTER_POINTS, _MOST_SCATTERED = 2e-3, (50, 1000), 12  # the last: coordinates


@dataclass(frozen=True)
class Limit:
    """With a `doubt`, `value` is NaN, or the bound if the objective is unbounded that way. `point`
    is where the profile reaches the cut-off, if it does."""

    value: float
    point: Vector | None = None
    doubt: Doubt | None = None


def verified_limit(
    solution: Solution, profile: Profile, side: int, cutoff: float, thorough: bool = True
) -> Limit:
    """Unless `thorough`, a limit of the direct method, which meets the conditions for one by
    construction, gets no fresh ascents."""
    objective, bound = solution.marginal.objective, profile.bounds[side > 0]
    doubt: Doubt = "unconfirmed"
    walk, marginal = (
        Walk(profile, side, cutoff, _valleys(solution, profile, cutoff)),
        solution.marginal,
    )
    has_jumps = marginal.density.has_jumps(marginal.name)
    for _ in range(_MOST_ROUNDS):
        level = walk.limit()
        rose, has_pole = profile.rose(side, level), solution.maxima[-1].status == "unbounded"
        if profile.met_pole(side, level) or (rose and has_pole):
            return Limit(_end_beyond(solution, profile, side, level, cutoff), doubt="unbounded")
        if rose:
            return Limit(nan, doubt="unconfirmed")
        if level == bound:
            return Limit(level)
        inside = profile.last_inside(side, level, cutoff * (1 + _NOISIEST))
        if inside.is_direct and not thorough:
            return Limit(level, inside.point)
        if not isfinite(level):
            break
        noise = 0.0 if has_jumps else numerics.rounding_error(objective, inside.point)
        miss = max(_DEPTH_MISS * cutoff, min(numerics.NOISE_MARGIN * noise, _NOISIEST * cutoff))
        jumps, tested = inside.depth < cutoff - miss, level
        if jumps:
            past = _PAST_JUMP * min(abs(level - profile.centre) or profile.scale, profile.scale)
            past = max(past, _LEAST_PAST * abs(level))
            tested += side * (1 if profile.whole else min(past, abs(bound - level) / 2))
        fresh = _afresh(solution, profile, tested, cutoff, inside)
        if further := next(
            (each for each in fresh if _refutes(solution, each, cutoff - miss)), None
        ):
            _check_for_rival(solution, profile, further, cutoff)
            profile.adopt(inside := further)
        elif noise > _NOISIEST * cutoff or inside.depth > cutoff + miss:
            doubt = "imprecise"
            break
        elif jumps and not _is_edge(solution, profile, inside, tested):
            if _is_step(solution, profile, inside) and not walk.has_levelled_off(inside):
                return Limit(level, inside.point)
            break
        else:  # At the end of a derived quantity's range, a penalty may have fallen short of it.
            is_end = jumps and profile.axis < 0
            return Limit(
                float(profile.quantity.value(inside.point)) if is_end else level, inside.point
            )
    # Far along a ridge to infinity, overflow ends every ascent; but the ridge has shown its end.
    return Limit(bound) if walk.has_levelled_off(inside) else Limit(nan, None, doubt)


def _valleys(solution: Solution, profile: Profile, cutoff: float) -> list[float]:
    """Levels between the peak and its rivals, where the interval may end."""
    if profile.whole or not solution.has_rival_peak(cutoff):
        return []
    rivals = solution.rivals(cutoff)[:_MOST_RIVALS]
    peaks = np.unique([profile.centre, *(profile.quantity.value(x.point) for x in rivals)])
    return (peaks[:-1, None] + np.diff(peaks)[:, None] * _IN_VALLEY).ravel().tolist()


def _end_beyond(
    solution: Solution, profile: Profile, side: int, pole: float, cutoff: float
) -> float:
    """The end of the range past a pole: its bound, or the pole if the data allow nothing beyond."""
    objective, bound = solution.marginal.objective, profile.bounds[side > 0]
    beyond, inside = (
        pole + _PAST_POLE * (pole - profile.centre),
        profile.last_inside(side, pole, cutoff),
    )
    if profile.axis < 0 or not side * (bound - beyond) > 0:
        return bound
    point = np.where(np.arange(objective.size) == profile.axis, beyond, inside.point)
    return bound if objective.allows(point) else pole


def look_far_beyond(
    solution: Solution, profile: Profile, side: int, limit: Limit, cutoff: float
) -> None:
    """A profile may rise again to a plateau, as for a decay rate at infinity. That is a rival peak,
    and the search is sent there."""
    marginal, best = solution.marginal, solution.best
    is_endless = not isfinite(profile.bounds[side > 0]) and isfinite(limit.value)
    is_small = 1 < len(best.point) <= _MOST_SCATTERED and marginal.is_batched and profile.axis >= 0
    if not (is_endless and is_small and profile.strict) or solution.rivals(cutoff):
        return
    level = limit.value + _FAR_BEYOND * (limit.value - profile.centre)
    level = min(level, profile.end(side), key=lambda each: side * each)
    moved = np.where(np.arange(len(best.point)) == profile.axis, level, best.point)
    is_steep = best.value - marginal.objective.value(moved) > _FAR_BEYOND * cutoff
    if is_steep and _is_parabolic(profile, limit.value, cutoff):
        return
    if _refutes(solution, found := profile.afresh(level), cutoff):
        raise NotMaximumError(BetterPoint(found.point))


def _is_parabolic(profile: Profile, level: float, cutoff: float) -> bool:
    low, high = np.multiply(_NEAR_PARABOLA, profile.scale * sqrt(2 * cutoff))
    return bool(low < abs(level - profile.centre) < high)


def witness(
    solution: Solution, profile: Profile, side: int, limit: Limit, others: Sequence[ProfilePoint]
) -> ProfilePoint | None:
    """The nearest of the points of other profiles that lie beyond `limit` and above it."""
    if limit.point is None or not others:
        return None
    objective = solution.marginal.objective
    depth = (solution.best.value - objective.value(limit.point)) * (1 - _DEPTH_MISS)
    higher = (each for each in others if each.depth < depth and not each.is_direct)
    seen = (ProfilePoint(profile.quantity.value(x.point), x.depth, x.point) for x in higher)
    beyond = [each for each in seen if 0 < side * (each.level - limit.value) < inf]
    beyond.sort(key=lambda each: side * each.level)
    return next((each for each in beyond if _refutes(solution, each, depth)), None)


def _refutes(solution: Solution, found: ProfilePoint, cutoff: float) -> bool:
    if not found.depth < cutoff:
        return False
    noise = numerics.rounding_error(solution.marginal.objective, found.point)
    return found.depth + numerics.NOISE_MARGIN * noise < cutoff


def _check_for_rival(
    solution: Solution, profile: Profile, further: ProfilePoint, cutoff: float
) -> None:
    """A point on the slope of a peak that the search missed sends the search there."""
    objective, best = solution.marginal.objective, solution.best
    if profile.strict and best.is_isolated and not solution.rivals(cutoff):
        peak = numerics.maximise(objective, further.point)
        if (
            peak.converged
            and peak.is_isolated
            and numerics.are_separate(objective, best, peak, _DEPTH_MISS)
        ):
            raise NotMaximumError(BetterPoint(peak.point))


def _is_edge(solution: Solution, profile: Profile, inside: ProfilePoint, beyond: float) -> bool:
    """Whether the profile has cause to leap past the cut-off; if not, an ascent has failed."""
    marginal, objective = solution.marginal, solution.marginal.objective
    if profile.axis < 0 or objective.integer.any() or marginal.density.has_jumps(marginal.name):
        return True
    if profile.overflowed(1 if beyond > profile.centre else -1, inside):
        return False
    point = np.where(np.arange(objective.size) == profile.axis, beyond, inside.point)
    if objective.constraints and (objective.constraints.sides(point)[1] < 0).any():
        return True
    return objective.value(point) == -inf and profile.remoteness(inside.point).max() < _REMOTE


def _is_step(solution: Solution, profile: Profile, inside: ProfilePoint) -> bool:
    """Whether a width has shrunk to nothing, so that a smooth curve has become a step."""
    bounds = solution.marginal.objective.nearer_bound(inside.point)
    shrunk = abs(inside.point - bounds) < _NO_WIDTH * abs(solution.ordinary - bounds)
    return bool(np.delete(shrunk, profile.axis).any())


def _afresh(
    solution: Solution, profile: Profile, level: float, cutoff: float, inside: ProfilePoint
) -> Iterator[ProfilePoint]:
    marginal, best = solution.marginal, solution.best
    yield profile.afresh(level)
    if not inside.is_direct:
        yield profile.afresh(level, inside.point)
    if not best.is_smooth and len(best.point) <= _MOST_SCATTERED:  # Kinks make many small peaks.
        shifts = np.random.default_rng(0).normal(size=(_NEARBY_STARTS, best.basis.shape[1]))
        yield from (profile.afresh(level, inside.point + best.basis @ shift) for shift in shifts)
    if solution.has_rival_peak(cutoff):
        return  # The interval is that of the peak shown, as the finding says.
    for rival in solution.rivals(cutoff)[:_MOST_RIVALS]:
        yield profile.afresh(level, rival.point)
    side, quantity = level - profile.centre, profile.quantity.value
    walks = (walk for index, walk in solution.diagnosis.walks.items() if index != profile.index)
    if seen := [each.point for walk in walks for each in walk if each.depth < cutoff]:
        yield profile.afresh(level, max(seen, key=lambda point: side * quantity(point)))
    is_plain = inside.is_direct and not seen and _is_parabolic(profile, level, cutoff)
    if (is_plain and not solution.is_rugged) or not 1 < len(best.point) <= _MOST_SCATTERED:
        return
    count = int(min(_SCATTER_SECONDS / marginal.row_seconds, _SCATTER_POINTS[1]))
    if profile.axis < 0 or count < _SCATTER_POINTS[0]:
        yield profile.afresh(level, marginal.start)
        return
    rng = np.random.default_rng(0)
    points = solution.ranges.scattered(inside.point, count, rng)
    points = np.where(rng.random(points.shape) < 1 / len(best.point), inside.point, points)
    spreads = np.geomspace(*_AROUND, count // 2)[:, None]
    around = (
        inside.point + spreads * rng.normal(size=(count // 2, best.basis.shape[1])) @ best.basis.T
    )
    points[: count // 2] = np.clip(around, *solution.ranges.box)
    points[:, profile.axis] = level
    values = marginal.values(points)
    # The highest may only be beside the walk's point, so the highest far ones are tried too.
    reach = np.fmin(_AROUND[0] * np.linalg.norm(best.basis, axis=1), abs(inside.point) / 2)
    is_far = (abs(points - inside.point) > reach).any(axis=1)
    wide = count // 2 + values[count // 2 :].argmax()
    for row in {values.argmax(), np.where(is_far, values, -np.inf).argmax(), wide}:
        yield profile.afresh(level, points[row])
