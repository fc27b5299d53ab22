"""Which quantities a maximum determines.

A short step in each quantity must fall as the Hessian says. Where it does not, the quantity's
profile tells a flat direction from a maximum at infinity, as in Raue and others (2009).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import inf, isfinite, nan, sqrt
from typing import Literal

import numpy as np

from bayes_vs_mle.estimate.delta_method import Measured, measure, quantity_slopes
from bayes_vs_mle.estimate.functions import mapped, sole_parameters
from bayes_vs_mle.estimate.profile import (
    FLAT_DEPTH,
    BetterPoint,
    NotMaximumError,
    Profile,
    ProfilePoint,
)
from bayes_vs_mle.estimate.walk import Walk
from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.model import Quantities
from bayes_vs_mle.numerics import AS_ZERO, GAIN, TINY, LocalMaximum, Objective, Resolution, Vector
from bayes_vs_mle.results.estimate import wilks_depth

_MOST_WALKED = 12
_DEPTH = wilks_depth(0.95)  # of a walk, which the default interval then retraces for free
_TEST_STEPS = (0.02, 5e-4)  # in standard errors; the second in case a kink lies within the first
_STEP_OVER_NOISE, _LONG_STEP = 8, 0.2  # A step this long shows only the sign of the curvature.
_CURVATURE_MISS, _NOISY_CURVATURE_MISS, _LOPSIDED = 0.02, 0.3, 0.2  # relative
_FLAT_STEP, _FLAT_DRIFT = 1e-2, 1e3  # a share of the point's size; a multiple of a quantity's error
_ROUNDING, _UNMOVED = 1e-11, 2e-15  # relative, in a quantity's slope and in its value
_FIRM_SIGN, _FIRM_PUSH = 1 - 1e-6, 1e-4  # a kink's sign; a constraint's gain per standard error
_BESIDE, _NEAR_END = 1 / 30, 0.02  # shares of the profile's scale and of the way to a limit
_PLATEAU_EDGE, _MISMATCH = 1e-7, 100  # a depth; a ratio of the Hessian's error to the profile's
_LAST_DIGITS = Resolution(0.0, 1e-14)  # the rounding in the objective's value
_SAME_VALUE = 0.05  # in standard errors


@dataclass(frozen=True)
class Unidentified:
    """How a quantity fails to be determined. A `plateau` is flat from `low` to `high` only."""

    kind: Literal["diverging", "flat", "plateau"]
    value: float = nan
    low: float = nan
    high: float = nan


@dataclass(frozen=True)
class Identifiability:
    """The main quantities at a maximum. Mappings are by a quantity's index."""

    values: Vector
    errors: Vector
    held: Vector  # by a bound, constraint, kink or whole number
    regular: Vector  # The Hessian describes the objective around them.
    sharp: Vector  # on a kink that the graph did not show
    unidentified: Mapping[int, Unidentified] = field(default_factory=dict)
    walks: Mapping[int, Sequence[ProfilePoint]] = field(default_factory=dict)
    equally_good: Sequence[Vector] = ()  # other points that are as high


_FLAT = Unidentified("flat")


def diagnose(
    marginal: Marginal, maximum: LocalMaximum, strict: bool = True
) -> Identifiability | BetterPoint:
    """A function of its arguments alone. With `strict`, it stops at any point above the maximum."""
    main, (regular, sharp) = marginal.density.main, np.zeros((2, marginal.density.main.size), bool)
    measured = measure(marginal, maximum, main)
    values, errors, held = measured.values.copy(), measured.errors.copy(), measured.held
    if maximum.hessian is None:
        return Identifiability(values, errors, held, regular, sharp)
    drifting = _drifting(marginal, maximum, measured)
    constant = _constant(marginal, maximum, measured, ~drifting & ~held & (marginal.coordinate < 0))
    errors[constant] = 0.0
    tested = ~main.uses_latent & ~main.uses_predictive & np.isfinite(values) & ~constant
    sole = sole_parameters(marginal, maximum.point)
    sole = {index: at for index, at in sole.items() if tested[index] and not held[index]}
    tested[list(sole)] = False
    # A Hessian that did not converge may have missed a direction, as for a skew normal's shape.
    usable = maximum.hessian.converged or not maximum.converged or tested.sum() > _MOST_WALKED
    for at in np.flatnonzero(tested & ~drifting & ~held & usable).tolist():
        steps = _TEST_STEPS[: 2 if maximum.active_set and maximum.active_set.signs.size else 1]
        regular[at] = any(_is_quadratic(marginal, maximum, measured.slopes[at], s) for s in steps)
    doubtful = (
        tested & ~regular & ~(held & ~drifting & _is_firmly_held(marginal.objective, maximum))
    )
    order = sorted(np.flatnonzero(doubtful).tolist(), key=lambda i: (not drifting[i], held[i]))
    profiles = {i: Profile(marginal, maximum, i, strict=strict) for i in order[:_MOST_WALKED]}
    walked = np.isin(np.arange(main.size), list(profiles))
    unidentified, equally_good = dict[int, Unidentified](), list[Vector]()
    try:
        for index, profile in profiles.items():
            if (
                not held[index]
                or drifting[index]
                or maximum.diverging.any()
                or _is_flat_beside(profile)
            ):
                found, points = _classify(profile, values[index])
                unidentified |= {index: found} if found else {}
                equally_good += points
        varying = drifting | varies(marginal, main, equally_good, values, errors)
        varying[list(sole)] = False
        unidentified |= dict.fromkeys(np.flatnonzero(varying & ~walked & ~regular).tolist(), _FLAT)
        errors[drifting | (doubtful & ~walked & bool(unidentified))] = nan
        for index in [i for i in profiles if not held[i] and i not in unidentified]:
            profile = profiles[index]
            reach = min(
                abs(Walk(profile, side, _DEPTH).limit() - profile.centre) for side in (-1, 1)
            )
            if unidentified or not maximum.hessian.converged:  # as under quasi-separation
                errors[index] = profile.error(reach) if isfinite(reach) else nan
            elif isfinite(reach) and not reach / _MISMATCH < errors[index] < _MISMATCH * reach:
                errors[index], sharp[index] = nan, True
    except NotMaximumError as error:
        return error.args[0]
    for index, at in sole.items():
        regular[index], sharp[index] = regular[at], sharp[at]
        errors[index] = measured.errors[index] * errors[at] / measured.errors[at]
        if at in unidentified:
            unidentified[index] = _inherited(marginal, maximum, index, at, unidentified[at])
    for index, found in unidentified.items():
        values[index], errors[index] = found.value, nan
    walks = {index: tuple(profile.points) for index, profile in profiles.items()}
    return Identifiability(values, errors, held, regular, sharp, unidentified, walks, equally_good)


def _inherited(
    marginal: Marginal, maximum: LocalMaximum, index: int, at: int, own: Unidentified
) -> Unidentified:
    """What follows for a function of one parameter, `at`, from that parameter's `own` fault."""
    here = float(maximum.point[marginal.coordinate[at]])
    ends = sorted([here, own.value]) if own.kind == "diverging" else [own.low, own.high]
    if (found := mapped(marginal, maximum.point, index, at, ends)) is None:
        return _FLAT
    if own.kind == "diverging":
        return Unidentified("diverging", found[int(own.value > 0)])
    return Unidentified("plateau", marginal.quantities(maximum.point)[index], *sorted(found))


def varies(
    marginal: Marginal, group: Quantities, points: Sequence[Vector], values: Vector, errors: Vector
) -> Vector:
    """Flags the quantities that have other values at any of these points."""
    sizes = np.nan_to_num(errors)
    allowed = _SAME_VALUE * np.minimum(sizes, abs(values) + 1e-3 * sizes) + 1e-7 * abs(values)
    changes = (abs(marginal.quantities(point, group) - values) for point in points)
    return np.any([np.zeros(group.size), *(each > allowed + AS_ZERO for each in changes)], axis=0)


def _drifting(marginal: Marginal, maximum: LocalMaximum, measured: Measured) -> Vector:
    """Flags the quantities that change along the Hessian's flat directions."""
    assert maximum.hessian is not None
    lengths = np.maximum(np.linalg.norm(maximum.hessian.flat, axis=0), TINY)
    factors = lengths / (_FLAT_STEP * (np.linalg.norm(maximum.point) or 1.0))
    along = maximum.hessian.flat / factors
    slopes = quantity_slopes(marginal, marginal.density.main, maximum.point, along, _FLAT_STEP)
    drift = np.where(abs(slopes) > _ROUNDING * abs(measured.values)[:, None], slopes * factors, 0)
    return np.linalg.norm(drift, axis=1) > _FLAT_DRIFT * np.nan_to_num(measured.errors)


def _constant(
    marginal: Marginal, maximum: LocalMaximum, measured: Measured, chosen: Vector
) -> Vector:
    """Flags the derived quantities that no parameter moves, such as the sum of a simplex."""
    assert maximum.hessian is not None
    flags = chosen & (measured.errors <= _ROUNDING * abs(measured.values))
    if not flags.any():
        return flags
    far = marginal.quantities(maximum.point + 0.3 * maximum.hessian.basis.sum(axis=1))
    return flags & (abs(far - measured.values) <= _UNMOVED * abs(measured.values))


def _is_quadratic(
    marginal: Marginal, maximum: LocalMaximum, slopes: Vector, shortest: float
) -> bool:
    """Whether a short step each way, in the quantity's least determined direction, falls as the
    Hessian says. Flat ridges and maxima at infinity both fail this."""
    assert maximum.hessian is not None
    if not slopes.any():
        return False
    top, boxed = maximum.value, marginal.objective.boxed()
    length = max(shortest, _STEP_OVER_NOISE * sqrt(maximum.hessian.noise + _LAST_DIGITS.at(top)))
    step = maximum.hessian.basis @ slopes * (length / np.linalg.norm(slopes))
    # Each of these should be a half.
    falls = [(top - boxed.value(maximum.point + each)) / length**2 for each in (step, -step)]
    if length > _LONG_STEP:
        return min(falls) > 0.1
    allowed = _CURVATURE_MISS if length == shortest else _NOISY_CURVATURE_MISS
    return abs(sum(falls) - 1) < allowed and all(abs(fall - 0.5) < _LOPSIDED for fall in falls)


def _is_firmly_held(objective: Objective, maximum: LocalMaximum) -> bool:
    """Whether only the active set holds the maximum, and leaving any row of it loses value (strict
    complementarity). No walk is then needed, which halves the time of a large lasso."""
    state = maximum.active_set
    otherwise = objective.on_bound(maximum.point) | objective.integer
    if state is None or not state.active.any() or otherwise.any():
        return False
    signs, lengths = state.signs[state.kinks], np.linalg.norm(state.normals, axis=1)
    pushes = state.multipliers[state.constraints] * lengths[len(signs) :]
    return bool((abs(signs) < _FIRM_SIGN).all() and (pushes > _FIRM_PUSH).all())


def _is_flat_beside(profile: Profile) -> bool:
    step = 1 if profile.whole else profile.scale * _BESIDE
    depth = GAIN.absolute if profile.whole else FLAT_DEPTH / 100
    levels, (low, high) = (profile.centre - step, profile.centre + step), profile.bounds
    return any(profile.at(level).depth < depth for level in levels if low <= level <= high)


def _classify(profile: Profile, value: float) -> tuple[Unidentified | None, list[Vector]]:
    """What a walk to both limits shows, and the points on it that are as good as the maximum."""
    limits = {side: Walk(profile, side, _DEPTH).limit() for side in (-1, 1)}
    rooms = {s: abs(limit - profile.centre) for s, limit in limits.items()}
    size = min(profile.scale, max(abs(profile.centre), abs(profile.ordinary)) or inf)
    rooms = {side: room for side, room in rooms.items() if room > 1e-6 * size}

    def at(side: int, gap: float) -> ProfilePoint:
        return profile.at(profile.centre + side * (np.ceil(gap) if profile.whole else gap))

    def stays_flat(side: int, room: float) -> bool:
        if room == inf:
            return profile.deepest(side, _DEPTH)[0] < FLAT_DEPTH
        # If the estimate is very large, the deviance rises only close to the limit.
        margin = min(_NEAR_END * room, 4 * abs(limits[side]))
        margin = (
            margin
            if margin > _ROUNDING * room * (limits[side] in profile.bounds)
            else _NEAR_END * room
        )
        margin = np.floor(margin) if profile.whole else margin
        return profile.at(limits[side] - side * margin).depth < FLAT_DEPTH

    flat = {side: room for side, room in rooms.items() if stays_flat(side, room)}
    share = 1 if profile.whole else 0.5
    points = [at(side, room * share).point for side, room in flat.items() if room < inf]
    points += [profile.deepest(side, _DEPTH)[1] for side, room in flat.items() if room == inf]
    if list(flat.values()) == [inf] and len(rooms) == 2:
        return Unidentified("diverging", next(iter(flat)) * inf), points
    if flat and len(flat) == len(rooms):
        return _FLAT, points
    if any(r < inf and at(s, _NEAR_END * r).depth < GAIN.absolute for s, r in rooms.items()):
        low, high = (Walk(profile, side, _PLATEAU_EDGE).limit() for side in (-1, 1))
        return Unidentified("plateau", value, low, high), points
    return None, points
