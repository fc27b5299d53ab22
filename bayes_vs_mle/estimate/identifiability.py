"""The best peak of a landscape, and which quantities it does and does not determine."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, isfinite, nan
from typing import Literal

import numpy as np

from bayes_vs_mle.estimate.delta_method import latent_variance, sensitivities
from bayes_vs_mle.estimate.multistart import Multistart, maximise_mixed
from bayes_vs_mle.estimate.profile import LEVEL, HigherGroundError, Profile
from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.model import Quantities
from bayes_vs_mle.numerics import LocalMaximum, Matrix, Vector, diagonal_basis

_MOST_WALKED = 12
_MOST_RESTARTS = 6
_WALK_DEPTH = 1.9207  # half the 95% chi-square cut-off, so that the default interval is reused


@dataclass(frozen=True)
class Unidentified:
    """How a quantity fails to be determined. A `plateau` is flat from `low` to `high` only."""

    kind: Literal["runaway", "flat", "plateau"]
    value: float = nan
    low: float = nan
    high: float = nan


class Mode:
    """A search's best peak, with every main quantity's value and error."""

    def __init__(self, search: Multistart) -> None:
        self.search, self.marginal = search, search.marginal
        density = self.marginal.density
        self.main, roles = density.main, density.blueprint.roles
        self.conditional = self.main.uses(roles.latent)
        self.unknown = self.main.uses(roles.predictive)
        self._restarts, self._misled = 0, False
        self._examine()

    @classmethod
    def find(
        cls,
        marginal: Marginal,
        rng: np.random.Generator,
        hints: Sequence[LocalMaximum] = (),
        thorough: bool = True,
    ) -> "Mode":
        return cls(Multistart(marginal, rng).run(hints, thorough))

    def restart(self, higher: Vector) -> None:
        """Go on from a point above the peak."""
        self._restarts += 1
        self.search.add(maximise_mixed(self.marginal.surface, higher))
        # Ground that leads to a collapse is never reported, so profiles must stop pointing at it.
        self._misled = self.search.peaks[0] is self.peak
        self._examine()

    @property
    def unsettled(self) -> bool:
        """Whether higher ground kept appearing."""
        return self._restarts >= _MOST_RESTARTS and not self._misled

    def _examine(self) -> None:
        self.peak = peak = self.search.peaks[0]
        self._profiles: dict[int, Profile] = {}
        self.unidentified: dict[int, Unidentified] = {}
        self._witnesses: list[Vector] = []
        self.regular = np.zeros(self.main.size, bool)
        self.held = np.zeros(self.main.size, bool)
        self.sharp = np.zeros(self.main.size, bool)  # on a kink that the graph did not show
        self.point = self.marginal.surface.exact(peak.point)
        if peak.collapsed is not None:
            surface = self.marginal.surface
            lower = peak.point - surface.lower <= surface.upper - peak.point
            bound = np.where(lower, surface.lower, surface.upper)
            self.point = np.where(peak.collapsed, bound, self.point)
        self.values, self.errors, rises = self._measure(self.main)
        if peak.curvature is None:
            return
        try:
            self._classify(rises)
        except HigherGroundError as higher:
            self.restart(higher.point)

    def _measure(self, group: Quantities) -> tuple[Vector, Vector, Matrix]:
        marginal, peak, curvature = self.marginal, self.peak, self.peak.curvature
        values = marginal.quantities(self.point, group)
        if np.isnan(values).any():
            values = np.where(np.isnan(values), marginal.quantities(peak.point, group), values)
        values = np.where(group.uses(marginal.density.blueprint.roles.predictive), nan, values)
        if curvature is None:
            return values, np.full(group.size, nan), np.zeros((group.size, 0))
        rises = sensitivities(marginal, group, peak.point, curvature.basis, curvature.noise)
        variance = (rises**2).sum(axis=1) + latent_variance(marginal, group, peak.point)
        errors = np.where(np.isfinite(values), np.sqrt(variance), nan)
        held = self._held(group, values, errors)
        if group is self.main:
            self.held = held
        return values, np.where(held, nan, errors), rises

    def _held(self, group: Quantities, values: Vector, errors: Vector) -> Vector:
        """Flags the quantities that a bound, wall, kink or whole number leaves without an error."""
        surface, peak, curvature = self.marginal.surface, self.peak, self.peak.curvature
        assert curvature is not None
        fixed = ~curvature.basis.any(axis=1) & ~curvature.flat.any(axis=1)
        shared = np.zeros(surface.size, bool)
        if peak.active_set is not None and peak.active_set.active.any():
            lengths = np.linalg.norm(peak.basis, axis=1)
            unit = peak.basis / np.where(lengths > 0, lengths, 1)[:, None]
            reach = abs(peak.active_set.normals @ np.linalg.pinv(unit))
            touched = reach > 1e-6 * reach.max(axis=1, keepdims=True)
            shared = touched[touched.sum(axis=1) > 1].any(axis=0)
        if not (fixed | shared).any():
            return np.zeros(group.size, bool)
        steps = diagonal_basis(surface.boxed(), peak.point, (fixed | shared) & ~surface.integer)
        steps = np.maximum(steps.sum(axis=1), np.linalg.norm(peak.basis, axis=1))
        steps = np.minimum(steps, surface.upper - surface.lower) / 100 + surface.integer
        steps *= np.where(peak.point >= surface.ceiling, -1, 1)
        steps *= np.where(surface.integer, 1, np.linspace(0.5, 1, surface.size))

        def moved(chosen: Vector, least: Vector | float = 0.0) -> Vector:
            there = self.marginal.quantities(peak.point + steps * chosen, group)
            return ~(abs(there - values) <= 1e-14 * abs(values) + least + 1e-90) & np.isfinite(
                values
            )

        return (shared.any() & moved(shared)) | moved(fixed, 1e9 * np.nan_to_num(errors))

    def _classify(self, rises: Matrix) -> None:
        marginal, peak, curvature = self.marginal, self.peak, self.peak.curvature
        assert curvature is not None
        candidates = ~self.conditional & ~self.unknown & np.isfinite(self.values)
        slack = np.zeros(self.main.size, bool)
        if curvature.flat.size:
            along = curvature.flat / np.maximum(np.linalg.norm(curvature.flat, axis=0), 1e-300)
            along = along * 1e-2 * max(np.linalg.norm(peak.point), 1e-300)
            factors = np.linalg.norm(curvature.flat, axis=0) / np.linalg.norm(along, axis=0)
            flat_rises = sensitivities(marginal, self.main, peak.point, along, 1e-6)
            rounding = 1e-11 * abs(self.values)[:, None]
            drift = np.where(abs(flat_rises) > rounding, flat_rises * factors, 0)
            slack = np.linalg.norm(drift, axis=1) > 1e3 * np.nan_to_num(self.errors)
        constant = ~slack & ~self.held & (self.errors <= 1e-11 * abs(self.values))
        constant &= marginal.coordinate < 0
        if constant.any():
            far = marginal.quantities(peak.point + 0.3 * curvature.basis.sum(axis=1))
            constant &= abs(far - self.values) <= 2e-15 * abs(self.values)
            self.errors[constant] = 0.0
        candidates &= ~constant
        for index in np.flatnonzero(candidates & ~slack & ~self.held):
            # A kink may lie within the first step.
            kinked = peak.active_set is not None and peak.active_set.signs.size > 0
            lengths = (0.02, 5e-4) if kinked else (0.02,)
            self.regular[index] = any(self._is_quadratic(rises[index], each) for each in lengths)
        doubtful = candidates & ~self.regular & ~(self.held & self._firmly_held())
        order = sorted(np.flatnonzero(doubtful), key=lambda i: (not slack[i], self.held[i]))
        for index in order[:_MOST_WALKED]:
            if (looseness := self._walk(int(index))) is not None:
                self.unidentified[int(index)] = looseness
        walked = np.isin(np.arange(self.main.size), order[:_MOST_WALKED])
        for index in np.flatnonzero(
            ~walked & (slack | self._varies(self.main, self.values, self.errors))
        ):
            if not self.regular[index]:
                self.unidentified[int(index)] = Unidentified("flat")
        self._reconcile()
        self.errors[slack | (doubtful & ~walked & bool(self.unidentified))] = nan
        for index in np.flatnonzero(walked & ~self.held):
            if index not in self.unidentified:
                self._check_error(int(index))
        for at, looseness in self.unidentified.items():
            self.values[at], self.errors[at] = looseness.value, nan

    def _reconcile(self) -> None:
        """Along an endless curved ridge a walk can lose its way, and take that for a fall."""
        offsets = self.marginal.density.blueprint.roles.offsets
        offset = self.main.flags([variable.name in offsets for variable in self.main.variables])
        flat = [
            index
            for index, unidentified in self.unidentified.items()
            if unidentified.kind == "flat"
        ]
        scaled = len(flat) > len(self.unidentified) / 2
        for index, unidentified in self.unidentified.items():
            if flat and (unidentified.kind == "plateau" or (scaled and offset[index])):
                self.unidentified[index] = Unidentified("flat")

    def _check_error(self, index: int) -> None:
        """Compare the Hessian's error with the profile, which flat directions do not disturb."""
        profile = self.profile(index)
        reach = min(abs(profile.limit(side, _WALK_DEPTH) - profile.centre) for side in (-1, 1))
        if self.unidentified or not (self.peak.curvature and self.peak.curvature.settled):
            self.errors[index] = profile.error(reach) if isfinite(reach) else nan
        elif isfinite(reach) and not reach / 100 < self.errors[index] < 100 * reach:
            self.errors[index], self.sharp[index] = nan, True

    def _is_quadratic(self, rise: Vector, shortest: float) -> bool:
        """Whether a short step each way, in the quantity's least determined direction, drops as
        the curvature says. Flat ridges and maxima at infinity both fail this."""
        curvature, surface = self.peak.curvature, self.marginal.surface
        assert curvature is not None
        if not rise.any():
            return False
        length = max(shortest, 8 * (curvature.noise + 1e-14 * abs(self.peak.height)) ** 0.5)
        step = curvature.basis @ rise * (length / np.linalg.norm(rise))
        boxed = surface.boxed()
        drops = [self.peak.height - boxed.value(self.peak.point + s * step) for s in (1, -1)]
        if length > 0.2:  # Rounding forces so long a step that only its sign is informative.
            return min(drops) > 0.1 * length**2
        even = abs(sum(drops) / length**2 - 1) < (0.02 if length == shortest else 0.3)
        return even and all(0.3 * length**2 < drop < 0.7 * length**2 for drop in drops)

    def _firmly_held(self) -> bool:
        """Whether leaving any edge in contact costs height, and nothing else holds the peak."""
        active_set, surface = self.peak.active_set, self.marginal.surface
        if active_set is None or not active_set.active.any():
            return False
        resting = active_set.signs[active_set.active[: len(active_set.signs)]]
        rises = np.linalg.norm(active_set.normals[len(resting) :], axis=1)
        pushes = active_set.multipliers[active_set.walls] * rises
        others = surface.on_bound(self.peak.point) | surface.integer
        return bool((abs(resting) < 1 - 1e-6).all() and (pushes > 1e-4).all() and not others.any())

    def profile(self, index: int) -> Profile:
        if index not in self._profiles:
            scale = self.errors[index] if self.regular[index] else nan
            strict = self._restarts < _MOST_RESTARTS and not self._misled
            self._profiles[index] = Profile(self.marginal, self.peak, index, scale, strict)
        return self._profiles[index]

    def was_walked(self, index: int) -> bool:
        return index in self._profiles

    def _walk(self, index: int) -> Unidentified | None:
        profile = self.profile(index)
        centre = profile.centre
        diverging = self.peak.diverging is not None and self.peak.diverging.any()
        if (
            self.held[index]
            and not diverging
            and not any(
                profile.at(beside).drop < (1e-9 if profile.whole else LEVEL / 100)
                for side in (-1, 1)
                if profile.bounds[0]
                <= (beside := centre + side * (1 if profile.whole else profile.scale / 30))
                <= profile.bounds[1]
            )
        ):
            return None
        limits = {side: profile.limit(side, _WALK_DEPTH) for side in (-1, 1)}
        rooms = {
            side: limit - centre
            for side, limit in limits.items()
            if abs(limit - centre) > 1e-6 * profile.scale
        }

        def is_level(side: int, distance: float, tolerance: float) -> bool:
            return (
                profile.at(centre + side * (np.ceil(distance) if profile.whole else distance)).drop
                < tolerance
            )

        def stays_level(side: int) -> bool:
            room = abs(rooms[side])
            if not isfinite(room):
                return profile.deepest(side)[0] < LEVEL
            # From far out on the way to infinity, all of the fall lies in the last per cent.
            margin = min(0.02 * room, 4 * abs(limits[side]))
            margin = margin if margin > 1e-9 * room else 0.02 * room
            return is_level(side, room - margin, LEVEL)

        level = [side for side in rooms if stays_level(side)]
        self._witnesses += [
            profile.deepest(side)[1].point
            if not isfinite(rooms[side])
            else profile.at(centre + rooms[side] / (1 if profile.whole else 2)).point
            for side in level
        ]
        endless = [side for side in level if not isfinite(rooms[side])]
        if len(endless) == 1 and len(level) == 1 and len(rooms) == 2:
            return Unidentified("runaway", endless[0] * inf)
        if level and len(level) == len(rooms):
            return Unidentified("flat")
        if any(
            isfinite(room) and is_level(side, 0.02 * abs(room), 1e-9)
            for side, room in rooms.items()
        ):
            low, high = (profile.limit(side, 1e-7) for side in (-1, 1))
            return Unidentified("plateau", self.values[index], low, high)
        return None

    def _varies(self, group: Quantities, values: Vector, errors: Vector) -> Vector:
        """Flags the quantities that differ between points that are equally good."""
        sizes = np.nan_to_num(errors)
        tolerance = 0.05 * np.minimum(sizes, abs(values) + 1e-3 * sizes) + 1e-7 * abs(values)
        varies = np.zeros(group.size, bool)
        for point in self._witnesses:
            varies |= abs(self.marginal.quantities(point, group) - values) > tolerance + 1e-90
        return varies

    def long_values(self) -> tuple[Vector, Vector]:
        """Values and errors of the arrays as long as the data."""
        group = self.marginal.density.blueprint.long
        values, errors, _ = self._measure(group)
        varies = self._varies(group, values, errors)
        return np.where(varies, nan, values), np.where(varies, nan, errors)

    def rivals(self, depth: float) -> list[LocalMaximum]:
        """Other peaks within `depth` of this one."""
        return [
            peak
            for peak in self.search.peaks[1:]
            if peak.verdict == "converged" and peak.height > self.peak.height - depth
        ]
