"""Walk a profile outwards until it falls to a cut-off, by continuation.

Each point starts from those before it. A point that lies beyond the cut-off may only have lost a
thin ridge, so it is solved again once the walk has come much closer.
"""

from collections.abc import Sequence
from math import asinh, inf, isfinite, nan, sinh, sqrt

import numpy as np

from bayes_vs_mle import numerics
from bayes_vs_mle.estimate.profile import FLAT_DEPTH, Profile, ProfilePoint
from bayes_vs_mle.numerics import GAIN

_MOST_STEPS, _MOST_TRIALS = 80, 120  # outwards; within one bracket
_GROWTH, _GROWTH_IF_FLAT, _OVERSHOOT = (1.5, 4.0), 10.0, 1.1  # of the distance, from step to step
_TO_BOUND, _AT_BOUND = 0.8, 0.02  # the share of the way to go at once, and that is left at the end
_UNCHANGED, _NOISY, _FAR = 1e-3, 1e-3, 1e3  # a share of the cut-off; a depth; a multiple of a size
_NOISIER = 10  # than the maximum, or than the depth
_ROOT_MISS = 1e-7  # in the root of the depth
_PRECISION, _COARSE_PRECISION = 1e-10, 1e-3  # of a jump's place; where finer would mean nothing
_LONGEST_LOG_STEP, _RETRY_CLOSER, _NEAR_CUTOFF = 3.5, 8.0, 0.9
_LEVEL_SPAN, _LEVEL_RISE = 3.0, 0.02  # a factor on the way out; a share of the cut-off over that
_RUNNING, _RUN_AWAY = 1.5, 100.0  # factors on another coordinate: over that span, and in all
_LOST = 1e4  # such a factor, at a crossing that comes after the profile has levelled off


class Walk:
    """One side of a profile. `side` is -1 or 1. No step passes over any of the levels `stops`."""

    def __init__(
        self, profile: Profile, side: int, cutoff: float, stops: Sequence[float] = ()
    ) -> None:
        self._profile, self._side, self._cutoff, self._stops = profile, side, cutoff, stops
        self._bound = profile.bounds[side > 0]

    def limit(self) -> float:
        """Where the profile first falls by the cut-off; the bound if it never does, and NaN if the
        walk did not end. It is a proposal, for `verified_limit` to check."""
        found = self._profile.direct(self._side, self._cutoff)
        return self._walked() if found is None else found

    def _walked(self) -> float:
        profile, side, cutoff, bound = self._profile, self._side, self._cutoff, self._bound
        room, inside, last_rise = abs(bound - profile.centre), profile.resumed(side), 0.0
        least = 10 * numerics.BOUND_MARGIN + GAIN.relative * profile.scale * (profile.axis < 0)
        least = max(least, 2 * numerics.EPSILON * abs(profile.centre))
        if (profile.diverges and room == inf) or room <= least:
            return bound
        step = (_OVERSHOOT - 1) * abs(inside.level - profile.centre)
        step = step or profile.scale * sqrt(cutoff / 2)
        end = profile.end(side) if side * (profile.end(side) - profile.centre) > 0 else bound
        for _ in range(_MOST_STEPS):
            level = self._next(inside.level, step, room)
            found = profile.at(end if side * (level - end) > 0 else level)
            if self._is_rounding(inside, found):
                return bound
            if found.depth >= cutoff:
                before, (inside, limit) = inside, self._crossing(inside, found)
                if limit is not None:
                    return bound if self._was_lost(inside) else limit
                if inside.level == end:
                    return bound
                step = abs(inside.level - before.level) / 2
                continue
            distance, rise = abs(found.level - profile.centre), abs(found.depth - inside.depth)
            flat = rise < _UNCHANGED * cutoff
            # From an estimate near zero, the profile starts flat and only then rises.
            far = distance > _FAR * max(abs(profile.centre), profile.scale, abs(profile.ordinary))
            if found.level == end or (flat and far and rise <= max(last_rise, FLAT_DEPTH)):
                return bound
            growth = _OVERSHOOT * sqrt(cutoff / max(found.depth, GAIN.absolute))
            growth = min(max(growth, _GROWTH[0]), _GROWTH_IF_FLAT if flat else _GROWTH[1])
            inside, last_rise, step = found, rise, distance * (growth - 1)
        return nan

    def _next(self, level: float, step: float, room: float) -> float:
        left = abs(self._bound - level)
        if step >= left:  # Near a bound the profile may plunge, so it is neared in steps.
            step = left if left < _AT_BOUND * room else _TO_BOUND * left
        step = max(round(step), 1) if self._profile.whole else step
        ahead = self._bound if step >= left else level + self._side * step
        passed = (stop for stop in self._stops if (stop - level) * (ahead - stop) > 0)
        return min(passed, key=lambda stop: abs(stop - level), default=ahead)

    def _is_rounding(self, inside: ProfilePoint, found: ProfilePoint) -> bool:
        """Whether the profile was flat until rounding error took over."""
        profile, top = self._profile, self._profile.points[0]
        is_flat = abs(found.depth - inside.depth) < _UNCHANGED * self._cutoff
        if inside is top or not (is_flat or inside.depth < FLAT_DEPTH):
            return False
        least = _NOISY if is_flat else max(_UNCHANGED * self._cutoff, found.depth / _NOISIER)
        # At ordinary values, what looks like rounding error is a jump.
        is_remote = profile.remoteness(found.point, own=True).max() > np.log(_RUN_AWAY)
        return is_remote and profile.noise(found) > max(least, _NOISIER * profile.noise(top))

    def _excess(self, at: ProfilePoint) -> float:
        """The root of the depth is nearly linear."""
        return sqrt(min(max(at.depth, 0.0), 100 * self._cutoff)) - sqrt(self._cutoff)

    def _crossing(
        self, inside: ProfilePoint, outside: ProfilePoint
    ) -> tuple[ProfilePoint, float | None]:
        """The last point inside, and the limit; None if `outside` proved not to be. This is the
        Illinois method, with halving where the profile jumps."""
        profile, cutoff = self._profile, self._cutoff
        solved_from, first = (abs(outside.level - inside.level),) * 2
        weights, moved = [1.0, 1.0], -1
        for turn in range(_MOST_TRIALS):
            gap = abs(outside.level - inside.level)
            if _RETRY_CLOSER * gap < solved_from and inside.depth < _NEAR_CUTOFF * cutoff:
                outside, solved_from = profile.again(outside.level), gap
                if outside.depth < cutoff:
                    return outside, None
            if gap <= self._precision(inside, outside, first):
                break
            level = self._between(inside, outside, weights, turn)
            if level in (inside.level, outside.level):
                level = (inside.level + outside.level) / 2
            if level in (inside.level, outside.level):
                break
            found = profile.at(level)
            if abs(excess := self._excess(found)) < _ROOT_MISS:
                return found, level
            if excess > 0:
                outside, solved_from = found, abs(level - inside.level)
            else:
                inside = found
            end = int(excess > 0)
            weights[end], weights[1 - end] = 1.0, weights[1 - end] / (2 if moved == end else 1)
            moved = end
        at_bound = abs(self._bound - inside.level) < _PRECISION * self._usual_gap() < inf
        return inside, self._bound if at_bound else inside.level

    def _usual_gap(self) -> float:
        """The distance from the bound at the maximum or at the model's start, whichever is less."""
        profile = self._profile
        return min(abs(self._bound - each) or inf for each in (profile.centre, profile.ordinary))

    def _precision(self, inside: ProfilePoint, outside: ProfilePoint, first: float) -> float:
        profile = self._profile
        if profile.whole:
            return 1.0
        size = min(first + abs(inside.level - profile.centre), abs(inside.level) or first)
        if outside.level == self._bound:
            size = min(size, self._usual_gap())
            return _PRECISION * size
        # A penalty cannot place the end of a derived quantity's range finely.
        is_coarse = outside.depth == inf and (
            profile.axis < 0 or profile.is_singular(outside.level)
        )
        return (_COARSE_PRECISION if is_coarse else _PRECISION) * size

    def _between(
        self, inside: ProfilePoint, outside: ProfilePoint, weights: list[float], turn: int
    ) -> float:
        profile, one, other = self._profile, inside.level, outside.level
        if profile.whole:
            return (one + other) // 2
        if (
            one == profile.centre and not turn and not profile.is_regular
        ):  # The maximum may lie on the edge of a cliff.
            return one + self._side * self._precision(inside, outside, abs(other - one)) / 2
        # A bracket that spans many powers of ten is narrowed on a log scale.
        origin = self._bound if isfinite(self._bound) else 0.0
        unit = abs(profile.ordinary) or 1.0
        unit = _PRECISION * self._usual_gap() if isfinite(self._bound) else unit
        near, far = (asinh((level - origin) / unit) for level in (one, other))
        if abs(near) > max(abs(far), _LONGEST_LOG_STEP) and abs(far - near) > _LONGEST_LOG_STEP:
            step = min(abs(far - near) / 2, _LONGEST_LOG_STEP if turn else 1.0)
            return origin + unit * sinh(near + self._side * step)
        below, above = weights[0] * self._excess(inside), weights[1] * self._excess(outside)
        is_slow = turn > 2 * _RETRY_CLOSER and turn % 2
        return one + (other - one) * (0.5 if is_slow else below / (below - above))

    def _was_lost(self, last: ProfilePoint) -> bool:
        """Whether the crossing at `last` only shows where a level ridge outran the arithmetic."""
        profile = self._profile
        is_remote = profile.remoteness(last.point).max() > np.log(_LOST)
        if profile.is_stopped(last):
            return False
        # After a stretch that is quite flat, no more is needed to distrust a rise.
        is_extreme = is_remote or profile.overflowed(self._side, last)
        if not is_extreme and self._is_reproduced(last):
            return False
        deepest = last.depth if is_extreme else FLAT_DEPTH
        way = (each for each in profile.on_side(self._side) if each.depth <= deepest)
        return any(map(self.has_levelled_off, way))

    def _is_reproduced(self, last: ProfilePoint) -> bool:
        """Whether an ascent from the maximum finds the same depth, as it would not in noise."""
        profile, miss = self._profile, _UNCHANGED * self._cutoff
        is_crossing = last.depth > _NEAR_CUTOFF * self._cutoff and profile.noise(last) < miss
        return is_crossing and abs(profile.afresh(last.level).depth - last.depth) < miss

    def has_levelled_off(self, last: ProfilePoint) -> bool:
        """Whether the depth had all but stopped rising by `last`, on a ridge along which another
        coordinate runs to infinity or to its bound, or which ends in overflow."""
        profile, cutoff = self._profile, self._cutoff

        def progress(each: ProfilePoint) -> float:
            gone, left = abs(each.level - profile.centre), abs(self._bound - each.level)
            return gone if left == inf else gone / (left or numerics.TINY)

        gone, left = abs(last.level - profile.centre), abs(self._bound - last.level)
        if gone < min(max(abs(profile.centre), abs(profile.ordinary)), left):
            return False
        way = [each for each in profile.on_side(self._side) if each.depth < cutoff]

        def behind(one: ProfilePoint) -> ProfilePoint:
            earlier = (each for each in way if _LEVEL_SPAN * progress(each) < progress(one))
            return max(earlier, key=progress, default=profile.points[0])

        rise = last.depth - (before := behind(last)).depth
        slowing = before.depth - behind(before).depth + _UNCHANGED * cutoff
        if not rise < min(_LEVEL_RISE * cutoff, (cutoff - last.depth) / 2, slowing):
            return False
        least = _RUN_AWAY if last.depth > FLAT_DEPTH else _LEVEL_SPAN
        if profile.overflowed(self._side, last):
            return True
        now, *earlier = (profile.remoteness(x.point) for x in (last, before, profile.points[0]))
        return bool(((now > np.log(least)) & (now > np.max(earlier, 0) + np.log(_RUNNING))).any())
