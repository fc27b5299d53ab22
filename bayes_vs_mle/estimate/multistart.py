"""Look for every maximum that matters, by ascents from several starts.

A later ascent is abandoned as soon as it nears a known maximum. Each new one found earns more
starts. Where evaluations are cheap, or the maximum is in doubt, each axis is scanned for more.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from math import inf, nan

import numpy as np

from bayes_vs_mle import numerics
from bayes_vs_mle.estimate.ranges import PriorRanges
from bayes_vs_mle.estimate.rounding import pulled_back, trusted_box
from bayes_vs_mle.estimate.starts import Starts
from bayes_vs_mle.estimate.survey import Survey
from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.numerics import GAIN, NOISE_MARGIN, TIE, LocalMaximum, Matrix, Vector

_NEGLIGIBLE_DEPTH, _MOST_MAXIMA = 12.0, 24  # A maximum this far below the best has no weight.
_ROUGH = numerics.AscentOptions(gain=1e-4, iterations=60)
_SAME_RIDGE, _WIDEST_TIE, _SAME_POINT = 1e-4, 0.5, 1e-6  # differences in value; relative, in place
_SAME_TOP = 0.5  # A rough ascent that ends this close to the best in value has found it again.
_SAME_LOW = 2e-3  # Two that end this close are on one ridge.
_FEW_PEAKS = 3  # of different heights; so few do not suggest that there are more
_UNEQUAL_IMAGES = 3  # the highest, which are tried as starts
_COLLAPSED = 1e-9  # a scale's share of its ordinary size, or of the data's
_CLEAR_OF_BOUND = 2.0  # standard errors
_MODERATE = 1e10  # A larger coordinate may itself lie in rounding error.
_HARMONICS = (2, 1 / 2, 3, 1 / 3, 3 / 2, 2 / 3)
_LAST_DIGITS = 1e-12  # of the observations; beside a collapse, a scale so small is that collapse
_NOISIER = numerics.Resolution(1e-6, 100)  # one maximum's rounding error, given another's


@dataclass(frozen=True)
class SearchBudget:
    """How hard to look. Times are estimated from counted work."""

    explore: bool = True  # Without it, the hints or the model's start are the only starts.
    seconds: float = 0.7  # for the later starts; each higher maximum adds as much again
    most_extensions: int = 4  # of that time
    large_size: int = 100  # parameters, about which that time shrinks to a quarter
    costly_seconds: float = 3.5  # If the first ascent took longer, even two more may be skipped.
    settled_seconds: float = 0.1  # If a mixed model's took longer, it may need no more.
    starts: int = 6
    for_each_found: int = 8  # further starts
    if_doubtful: int = 12
    most_starts: int = 90
    most_flat: int = 12  # parameters; with more, a flat direction raises no doubt
    most_rescans: int = 4  # after a higher maximum, and as many through other points


class Multistart:
    """`maxima` holds the distinct ones found, the one to report first."""

    def __init__(self, marginal: Marginal, rng: np.random.Generator, budget: SearchBudget) -> None:
        self._marginal, self._objective, self._budget = marginal, marginal.objective, budget
        self._starts, self.ranges = Starts(marginal, rng), PriorRanges(marginal)
        self._survey = Survey(marginal, self.ranges, rng)
        self.maxima: list[LocalMaximum] = []
        self.others = 0  # ascents that ended somewhere new, however low
        self._gains = 0  # those that ended much higher
        self._reached: list[float] = []  # by ascents whose starts owed nothing to the best
        self._heights: set[float] = set()  # of the regular maxima, so that images count once
        self._low: list[float] = []  # the values of maxima that were too low to keep
        self._still_finding = False

    def run(self, hints: Sequence[LocalMaximum] = ()) -> None:
        """Search from the model's start, or from `hints`: maxima of a similar objective."""
        for hint in hints:
            if self._objective.allows(hint.point):
                self.maximise_from("an earlier maximum", hint.point, hint.basis)
        if not (self.maxima and self.maxima[0].converged):
            start = self.ordinary
            self._try("Levenberg-Marquardt", self._starts.least_squares(start, "lm"))
            if self.maxima and self._is_doubtful():  # as when two exponentials merge
                self._try("a trust region", self._starts.least_squares(start, "trf"))
            self._try("the start", start)
        if self._budget.explore and not self._is_settled():
            self._explore()
            self._add_images()
        if (best := self.maxima[0]).status == "stalled":
            if (better := numerics.nelder_mead(self._objective, best)) is not best:
                del self.maxima[0]
                self._add(self._with_pole(better))
            self._marginal.log.record("Nelder-Mead", _outcome(better))

    def maximise_from(self, source: str, point: Vector, basis: Matrix | None = None) -> float:
        found = numerics.maximise(self._objective, point, basis)
        if not self.maxima and self._budget.explore:
            moderate = np.where(abs(found.point) < _MODERATE, found.point, self.ordinary)
            self._marginal.trusted = trusted_box(self._marginal, moderate, self.ordinary)
        self._add(found := self._with_pole(pulled_back(self._marginal, found, self.ordinary)))
        self._marginal.log.record(f"ascent from {source}", _outcome(found))
        return found.value

    def _with_pole(self, found: LocalMaximum) -> LocalMaximum:
        """`found`, marked as unbounded if, and only if, it lies beside a pole."""
        if found.status == "unbounded":  # Noise from elsewhere can make any scale seem to collapse.
            flags = found.collapsed & self._is_vanishing(found.point)
            return replace(
                found, status="unbounded" if flags.any() else "imprecise", collapsed=flags
            )
        if (stalled := found.status in ("stalled", "imprecise")) or found.is_constrained:
            flags = numerics.pole_at(self._objective, found.point, self.ordinary, stalled)
            if flags.any():
                return replace(found, status="unbounded", collapsed=flags, hessian=None)
        return found

    def _is_vanishing(self, point: Vector) -> Vector:
        """Flags the coordinates that are as close to a bound as only a collapse brings them."""
        bounds, data = self._objective.nearer_bound(point), self._marginal.density.landmarks
        sizes = np.maximum(abs(self.ordinary - bounds), abs(data).max())
        return abs(point - bounds) < _COLLAPSED * sizes

    def _is_regular(self, maximum: LocalMaximum) -> bool:
        """Whether it curves down in every direction, but for any that lead to infinity."""
        objective, observed = self._objective, self._marginal.density.observed.values()
        least = _LAST_DIGITS * max((abs(x).max(initial=0) for x in observed), default=0)
        gaps = abs(maximum.point - objective.nearer_bound(maximum.point))
        is_collapse = (gaps < least) & ~objective.on_bound(maximum.point)
        is_isolated = replace(maximum, diverging=np.zeros(0, bool)).is_isolated
        return maximum.converged and is_isolated and not is_collapse.any()

    @cached_property
    def ordinary(self) -> Vector:
        """The first start, which stands for the sizes that the model expects."""
        return self._starts.feasible()

    @property
    def aliases(self) -> Matrix:
        """Points on peaks that are nearly as high as the best. They may outnumber `maxima`."""
        return np.vstack([np.zeros((0, self._objective.size)), *self._survey.aliases.values()])

    def unsearched(self) -> Vector:
        """Flags the coordinates in which new peaks were still turning up when the budget ended."""
        flags, top = np.zeros(self._objective.size, bool), self.maxima[0].value
        scanned = self._survey.oscillating
        flags[[index for index, is_resolved in scanned.items() if not is_resolved]] = True
        confirmed = sum(value > top - _SAME_TOP for value in self._reached) > 1
        return flags | (self._still_finding and not (scanned or confirmed))

    def _is_settled(self) -> bool:
        """A large mixed model's other maxima lie where a scale is zero, and a regular one that is
        far from there has no rival worth the time."""
        best, marginal = self.maxima[0], self._marginal
        if marginal.integrator is None or marginal.seconds_spent < self._budget.settled_seconds:
            return False
        gaps = abs(best.point - self._objective.nearer_bound(best.point))
        is_clear = (gaps > _CLEAR_OF_BOUND * np.linalg.norm(best.basis, axis=1)).all()
        is_regular = best.converged and best.is_isolated and best.is_smooth
        is_inside = is_clear and not self._objective.on_bound(best.point).any()
        return is_regular and is_inside and marginal.is_mixed_model(best.point)

    def _explore(self) -> None:
        budget, size, starts = self._budget, self._objective.size, self._starts
        spent, turn, newest = self._marginal.seconds_spent, 0, -inf
        deadline = spent + budget.seconds / (1 + size / budget.large_size) ** 2
        fewest = 0 if spent > budget.costly_seconds or size > budget.large_size else 2

        def has_time() -> bool:
            extension = budget.seconds * min(self._gains, budget.most_extensions)
            return self._marginal.seconds_spent < deadline + extension

        def earned() -> int:
            more = budget.for_each_found * self.others + budget.if_doubtful * self._is_doubtful()
            return min(budget.starts + more, budget.most_starts)

        scanned, self._reached = None, [self.maxima[0].value]
        while turn < fewest or (turn < earned() and has_time()):
            source, point, independent = starts.varied(self.maxima[0], turn)
            refines, before = self.others and turn % 2, len(self._heights)
            closer = starts.least_squares(point, "lm", brief=True) if refines else None
            reached = self._try(source, point if closer is None else closer)
            self._reached += [reached] * independent
            turn += 1
            newest = turn if len(self._heights) > before else newest
            if turn == budget.starts:
                scanned = self._scan_axes()
        if scanned is None or self.maxima[0].value > scanned + _SAME_TOP:
            self._scan_axes()
        is_recent = turn - newest < budget.for_each_found
        self._still_finding = is_recent and len(self._heights) > _FEW_PEAKS

    def _scan_axes(self) -> float:
        """Through the best maximum, again while that improves. Gives the best value by then."""
        survey, most = self._survey, self._budget.most_rescans
        axes = survey.axes(in_doubt := bool(self.others or self._is_doubtful()))
        scattered = survey.scattered(self.maxima[0].point)
        for point in scattered[: None if in_doubt else 1]:
            self._try("the best of scattered points", point)
        for _ in range(most):
            before = self.maxima[0].value
            self._scan(axes)
            if self.maxima[0].value < before + _SAME_TOP:
                break
        # A wrong phase hides the right frequency, and a height of zero the place of a peak.
        if not (self._is_doubtful() and survey.is_cheap and len(axes) <= self._budget.most_flat):
            axes = (
                [*survey.oscillating] if len(self.maxima) > 1 and self._objective.size > 1 else []
            )
        for point in [*(each.point for each in self.maxima[1:3]), *scattered][:most]:
            self._scan(axes, point)
        for _ in range(most):
            if not self._try_harmonics():
                break
        if self.maxima[0].value > before + _SAME_TOP:  # It may have aliases.
            self._scan([*survey.oscillating])
        return self.maxima[0].value

    def _try_harmonics(self) -> bool:
        """A pulse also fits at multiples of its period, each with its own epoch. True if that
        finds a higher maximum."""
        best, size = self.maxima[0], self._objective.size
        for index in list(self._survey.oscillating) if 1 < size <= self._budget.most_flat else ():
            for factor in _HARMONICS:
                point = np.where(np.arange(size) == index, factor * best.point, best.point)
                if (point != self._objective.clip(point)).any():
                    continue
                others = (at for at in range(size) if at != index)
                found = [
                    x for at in others for x in islice(self._survey.peaks(point, at, inf, False), 2)
                ]
                order = np.argsort(-self._marginal.values(np.array([point, *found])))
                for at in order[:2]:
                    self._try("a harmonic", [point, *found][at])
        return self.maxima[0].value > best.value + _SAME_TOP

    def _scan(self, axes: Sequence[int], through: Vector | None = None) -> None:
        for index in axes:
            best = self.maxima[0]
            origin = best.point if through is None else through
            for point in self._survey.peaks(origin, index, best.value, through is None):
                self._try("a scan along one axis", point)

    def _add_images(self) -> None:
        """Complete the set of maxima under relabelling and changes of sign."""
        best = self.maxima[0]
        found = [best.point] if best.converged and best.is_isolated else []
        for source in found:
            images = np.array([*self._starts.images(source)]).reshape(-1, len(source))
            depths = best.value - self._marginal.values(images)
            for at in np.argsort(depths)[:_UNEQUAL_IMAGES] if source is best.point else ():
                if TIE.absolute <= abs(depths[at]) and depths[at] < _NEGLIGIBLE_DEPTH:
                    self._try("an image that the prior makes unequal", images[at])
            for image in images[abs(depths) < TIE.absolute]:
                repeated = any(np.allclose(image, x, _SAME_POINT, 0) for x in found)
                if not repeated and len(found) < _MOST_MAXIMA:
                    found.append(image)
                    if not self._is_known(image, best.value):
                        self.maximise_from("a mirror image", image)

    def _is_doubtful(self) -> bool:
        best, small = self.maxima[0], self._objective.size <= self._budget.most_flat
        return not best.converged or (best.has_flat_direction and small)

    def _is_known(self, point: Vector, value: float) -> bool:
        return any(known.attracts(point, value, self._objective.integer) for known in self.maxima)

    def _try(self, source: str, point: Vector | None) -> float:
        """A rough ascent, which is finished only if it may lead to a new maximum that matters.
        Gives the value that it reached."""
        if point is None or not self._objective.allows(point):
            return -inf
        if not self.maxima:
            return self.maximise_from(source, point)
        rough = numerics.ascend(self._objective, point, replace(_ROUGH, stop=self._is_known))
        best = self.maxima[0]
        outcome = "led to a known maximum"
        if not self._is_known(rough.point, rough.value):
            if self._matters(rough, best) or not best.converged:
                return self.maximise_from(source, rough.point, rough.basis)
            if rough.converged and not self._objective.on_bound(rough.point).any():
                self.others += all(abs(rough.value - low) > _SAME_LOW for low in self._low)
                self._low.append(rough.value)
            outcome = f"ended far below the best, at {rough.value:.8g}"
        self._marginal.log.record(f"ascent from {source}", outcome)
        return rough.value

    def _matters(self, one: LocalMaximum, best: LocalMaximum) -> bool:
        """Whether a maximum is high enough, or in a posterior wide enough, to have any weight."""
        depth, shape = best.value - one.value, (self._objective.size,) * 2
        weighed = self._marginal.name != "mle" and one.converged and one.is_isolated
        if weighed and one.basis.shape == best.basis.shape == shape:
            depth -= max(np.linalg.slogdet(one.basis)[1] - np.linalg.slogdet(best.basis)[1], 0)
        return bool(depth <= _NEGLIGIBLE_DEPTH)

    def _add(self, new: LocalMaximum) -> None:
        low, high = self._marginal.trusted
        is_noise = ((new.point < low) | (new.point > high)).any()
        if (is_noise and self.maxima) or self._is_known(new.point, new.value + GAIN.absolute):
            return
        if self.maxima and new.status != "unbounded":
            # Far out in Student's degrees of freedom, say, rounding error alone can seem a gain.
            best = self.maxima[0]
            ours, theirs = (numerics.rounding_error(self._objective, m.point) for m in (new, best))
            if ours > _NOISIER.at(theirs) and new.value - NOISE_MARGIN * ours < best.value:
                return
            if theirs > _NOISIER.at(ours) and best.value - NOISE_MARGIN * theirs < new.value:
                del self.maxima[0]
        if new.converged and new.is_isolated:
            self._heights.add(round(new.value, 3))
        same = [other for other in self.maxima if not self._differ(other, new)]
        if self.maxima and not same and new.converged:
            self.others += 1
            self._gains += new.value > self.maxima[0].value + 1
        distinct = [other for other in self.maxima if other not in same]
        self.maxima = self._ranked([*distinct, self._ranked([*same, new])[0]])

    def _differ(self, one: LocalMaximum, other: LocalMaximum) -> bool:
        if "unbounded" in (one.status, other.status):
            return one.status != other.status
        on_ridge = not (one.is_isolated or other.is_isolated)
        if on_ridge and abs(one.value - other.value) < _SAME_RIDGE:
            return False  # A straight line would leave a curved ridge.
        return numerics.are_separate(self._objective, one, other, TIE.at(one.value))

    def _ranked(self, maxima: list[LocalMaximum]) -> list[LocalMaximum]:
        """Highest first, with an unbounded one last. Ties go to the one nearest the start."""
        unbounded = [each for each in maxima if each.status == "unbounded"][:1]
        # Beside a collapse, an ascent that stalls is on its way to the same one.
        finite = [each for each in maxima if not unbounded or self._is_regular(each)]
        top, start = max((each.value for each in finite), default=nan), self._marginal.start

        def rank(each: LocalMaximum) -> tuple[float, bool, float]:
            tie = TIE.at(top) + NOISE_MARGIN * (each.hessian.noise if each.hessian else 0)
            depth = 0.0 if top - each.value < min(tie, _WIDEST_TIE) else top - each.value
            distance = abs(each.point - start) / (abs(each.point) + abs(start) + numerics.TINY)
            return depth, not each.converged, round(float(distance.sum()), 3)

        ordered = sorted(finite, key=rank)
        kept = [each for each in ordered if self._matters(each, ordered[0])]
        return kept[:_MOST_MAXIMA] + unbounded


def _outcome(maximum: LocalMaximum) -> str:
    return f"{maximum.status} at {maximum.value:.8g}"
