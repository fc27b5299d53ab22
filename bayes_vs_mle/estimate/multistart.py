"""Look for every peak that matters, from several starts. The MLE and the MAP share this."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import isfinite

import numpy as np
from scipy.optimize import minimize

from bayes_vs_mle.estimate.starts import Starts, is_possible
from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.numerics import (
    AscentOptions,
    LocalMaximum,
    Matrix,
    Objective,
    Vector,
    ascend,
    diagonal_basis,
    find_peak,
    rounded,
    rounding_error,
)

_WORTH_KEEPING = 12.0  # A peak this far below the best has no weight.
_MOST_PEAKS = 24
_BUDGET_SECONDS = 0.7  # estimated, for the starts after the first


def maximise_mixed(surface: Objective, point: Vector, basis: Matrix | None = None) -> LocalMaximum:
    """`find_peak`, with integer coordinates searched as well."""
    if surface.integer.any():
        point, basis = best_integers(surface, point).point, None
    return find_peak(surface, point, basis)


def nearest_top(surface: Objective, point: Vector, basis: Matrix, tolerance: float) -> LocalMaximum:
    """A quick climb with no verdict, for the many refits of a simulation."""
    if surface.integer.any():
        return best_integers(surface, point)
    return ascend(
        surface, point, AscentOptions(tolerance, warm=True, warped=surface.edges is None), basis
    )


def best_integers(surface: Objective, point: Vector, held: Vector | None = None) -> LocalMaximum:
    """A pattern search over the integers that are not `held`, refitting the rest at each trial."""
    plan = AscentOptions(warm=True)
    best = ascend(surface, point, plan, fixed=held)
    for _ in range(20):
        before = best
        for index in np.flatnonzero(surface.integer if held is None else surface.integer & ~held):
            step = 1.0
            while 1 <= step < 1e9:
                for sign in (1, -1):
                    trial = best.point.copy()
                    trial[index] += sign * step
                    found = ascend(surface, trial, plan, best.basis, held)
                    if found.height > best.height + 1e-9:
                        best, step = found, 2 * step
                        break
                else:
                    step = step // 2
        if best is before:
            break
    return best


class Multistart:
    """`peaks` holds the distinct maxima found, the one to report first."""

    def __init__(self, marginal: Marginal, rng: np.random.Generator) -> None:
        self.marginal, self._surface = marginal, marginal.surface
        self._starts = Starts(marginal, rng)
        self.peaks: list[LocalMaximum] = []
        self._whiteners: list[Matrix] = []
        self._deadline, self._gains = 0.0, 0
        self._others = 0  # climbs that ended somewhere new, however low

    @property
    def is_rugged(self) -> bool:
        """Whether climbs ended in more than one place."""
        return self._others > 0

    def run(self, hints: Sequence[LocalMaximum] = (), thorough: bool = True) -> "Multistart":
        """Search from the model's start, or from `hints`: peaks of a similar surface."""
        surface, starts = self._surface, self._starts
        for hint in hints:
            if is_possible(surface, hint.point):
                self.add(maximise_mixed(surface, hint.point, hint.basis))
        if not self.peaks or self.peaks[0].verdict != "converged":
            start = starts.feasible()
            self._try(starts.least_squares(start))
            self._try([start])
        if thorough:
            self._explore()
            self._add_images()
        if self.peaks[0].verdict == "stalled":
            self._without_derivatives()
        return self

    def _explore(self) -> None:
        surface, starts = self._surface, self._starts
        spent = self.marginal.seconds_spent
        self._deadline = spent + _BUDGET_SECONDS / (1 + surface.size / 100) ** 2
        fewest = 0 if spent > 5 * _BUDGET_SECONDS or surface.size > 100 else 2
        turn, scanned = 0, None
        while turn < fewest or (
            turn < min(6 + 8 * self._others + 12 * self._doubtful(), 90) and self._has_time()
        ):
            candidate = starts.varied(self.peaks[0], turn)
            refined = (
                starts.least_squares(candidate, brief=True) if self._others and turn % 2 else []
            )
            self._try(refined or [candidate])
            turn += 1
            if (
                turn % 6 == 0
                and self.peaks[0] is not scanned
                and (self._others or self._doubtful())
            ):
                scanned = self.peaks[0]
                for index in range(surface.size if surface.size <= 12 else 0):
                    self._try(starts.scanned(self.peaks[0], index) if self._has_time() else ())
        if surface.integer.any() and scanned is None:
            for index in np.flatnonzero(surface.integer)[:12]:
                self._try(starts.scanned(self.peaks[0], index))

    def _has_time(self) -> bool:
        """Finding a higher peak shows that the search is needed, and buys it more time."""
        return self.marginal.seconds_spent < self._deadline + _BUDGET_SECONDS * min(self._gains, 4)

    def _add_images(self) -> None:
        """Complete the set of peaks under relabelling and changes of sign."""
        best = self.peaks[0]
        if best.verdict != "converged" or _is_flat(best):
            return
        found = [best.point]
        for source in found:
            for image in self._starts.images(source):
                alike = abs(self._surface.value(image) - best.height) < 1e-6
                new = not any(np.allclose(image, point, 1e-6, 0) for point in found)
                if alike and new and len(found) < _MOST_PEAKS:
                    found.append(image)
                    if not self._is_known(image, best.height):
                        self.add(maximise_mixed(self._surface, image))

    def _doubtful(self) -> bool:
        best = self.peaks[0]
        flat = best.curvature is not None and best.curvature.flat.size > 0
        return best.verdict != "converged" or (flat and self._surface.size <= 12)

    def _try(self, points: Iterable[Vector]) -> None:
        for point in points:
            if not is_possible(self._surface, point):
                continue
            if not self.peaks:
                self.add(maximise_mixed(self._surface, point))
                continue
            plan = AscentOptions(tolerance=1e-4, steps=60, known=self._is_known)
            rough = ascend(self._surface, point, plan)
            if not isfinite(rough.height) or self._is_known(rough.point, rough.height):
                continue
            best = self.peaks[0]
            if rough.height > best.height - _WORTH_KEEPING or best.verdict != "converged":
                self.add(maximise_mixed(self._surface, rough.point, rough.basis))
            elif rough.verdict == "converged" and not self._surface.on_bound(rough.point).any():
                self._others += 1

    def _is_known(self, point: Vector, height: float) -> bool:
        for peak, whitener in zip(self.peaks, self._whiteners, strict=True):
            if peak.verdict == "converged" and -1e-6 < (drop := peak.height - height) < 0.3:
                shift = point - peak.point
                whitened = whitener @ shift
                if (
                    abs(whitened.dot(whitened) / 2 - drop) < 0.03
                    and not shift[self._surface.integer].any()
                ):
                    return True
        return False

    def add(self, peak: LocalMaximum) -> None:
        """Keep `peak`, unless it is one that is already known."""
        if self._is_known(peak.point, peak.height + 1e-9):
            return
        if self.peaks and peak.verdict != "unbounded":
            best = self.peaks[0]
            ours, theirs = (rounding_error(self._surface, each.point) for each in (peak, best))
            if ours > 1e-6 + 100 * theirs and peak.height - 30 * ours < best.height:
                return  # Its height is rounding error.
            if theirs > 1e-6 + 100 * ours and best.height - 30 * theirs < peak.height:
                self.peaks.pop(0)
        distinct = [other for other in self.peaks if self._separate(other, peak)]
        same = [other for other in self.peaks if not any(other is kept for kept in distinct)]
        if self.peaks and not same and peak.verdict == "converged":
            self._others += 1
            self._gains += peak.height > self.peaks[0].height + 1
        self.peaks = self._ranked([*distinct, self._ranked([*same, peak])[0]])
        self._whiteners = [_whitener(peak.basis) for peak in self.peaks]

    def _separate(self, one: LocalMaximum, other: LocalMaximum) -> bool:
        """Whether a valley lies between two peaks. Along a ridge there is none."""
        surface = self._surface
        if "unbounded" in (one.verdict, other.verdict):
            return one.verdict != other.verdict
        if abs(one.height - other.height) < 1e-4 and (_is_flat(one) and _is_flat(other)):
            return False
        floor = min(one.height, other.height) - 1e-6 - 1e-12 * abs(one.height)
        for share in (0.5, 0.1, 0.9):
            between = one.point + share * (other.point - one.point)
            if surface.value(rounded(between, surface.integer)) < floor:
                return True
        return False

    def _ranked(self, peaks: list[LocalMaximum]) -> list[LocalMaximum]:
        """Highest first, but never a collapse ahead of a regular peak; ties go to the nearest."""
        finite = [peak for peak in peaks if peak.verdict != "unbounded"]
        regular = [p for p in finite if p.verdict == "converged" and not _is_flat(p)]
        if len(finite) < len(peaks):
            # A climb that stalls above every regular peak is on its way to the same collapse.
            finite = regular
        spikes = [peak for peak in peaks if peak.verdict == "unbounded"][:1]
        if not finite:
            return spikes
        top, start = max(peak.height for peak in finite), self.marginal.start

        def rank(peak: LocalMaximum) -> tuple[float, bool, float]:
            tie = 1e-6 + 1e-12 * abs(top) + (30 * peak.curvature.noise if peak.curvature else 0)
            tied = top - peak.height < min(tie, 0.5)
            distance = abs(peak.point - start) / (abs(peak.point) + abs(start) + 1e-300)
            drop = 0.0 if tied else top - peak.height
            return drop, peak.verdict != "converged", round(float(distance.sum()), 3)

        kept = [peak for peak in sorted(finite, key=rank) if peak.height >= top - _WORTH_KEEPING]
        return kept[:_MOST_PEAKS] + spikes

    def _without_derivatives(self) -> None:
        """Nelder-Mead, for a surface whose jumps or unread kinks stop Newton's method."""
        best, surface = self.peaks[0], self._surface.boxed()
        for _ in range(3 if 0 < (~surface.integer).sum() <= 20 else 0):
            origin, basis = best.point, diagonal_basis(surface, best.point, ~surface.integer)
            size = basis.shape[1]
            result = minimize(
                lambda shift, at=origin, along=basis: -surface.value(at + along @ shift),
                np.zeros(size),
                method="Nelder-Mead",
                options={
                    "initial_simplex": np.eye(size + 1, size),
                    "xatol": 1e-8,
                    "fatol": 1e-10,
                    "maxfev": int(min(1000 * size, 2 / surface.seconds)),
                    "adaptive": size > 2,
                },
            )
            if -result.fun <= best.height + 1e-9:
                break
            best = replace(best, point=origin + basis @ result.x, height=-result.fun)
            polished = find_peak(self._surface, best.point)
            best = polished if polished.height >= best.height - 1e-9 else best
        if best is not self.peaks[0]:
            del self.peaks[0], self._whiteners[0]
            self.add(best)


def _is_flat(peak: LocalMaximum) -> bool:
    curvature = peak.curvature
    if peak.diverging is not None and peak.diverging.any():
        return True
    return curvature is not None and (curvature.flat.size > 0 or not curvature.settled)


def _whitener(basis: Matrix) -> Matrix:
    lengths = np.linalg.norm(basis, axis=1)
    lengths = np.where((lengths > 0) & np.isfinite(lengths), lengths, 1.0)
    return np.linalg.pinv(np.nan_to_num(basis / lengths[:, None])) / lengths
