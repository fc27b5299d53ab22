"""Look for every maximum that matters, by ascents from several starts.

A later ascent is abandoned as soon as it nears a known maximum. Each new one found earns more
starts.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import inf, nan

import numpy as np

from bayes_vs_mle import numerics
from bayes_vs_mle.estimate.starts import Starts
from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.numerics import GAIN, NOISE_MARGIN, TIE, LocalMaximum, Matrix, Vector

_NEGLIGIBLE_DEPTH, _MOST_MAXIMA = 12.0, 24  # A maximum this far below the best has no weight.
_ROUGH = numerics.AscentOptions(gain=1e-4, iterations=60)
_SAME_RIDGE, _WIDEST_TIE, _SAME_POINT = 1e-4, 0.5, 1e-6  # differences in value; relative, in place
_NOISIER = numerics.Resolution(1e-6, 100)  # one maximum's rounding error, given another's


@dataclass(frozen=True)
class SearchBudget:
    """How hard to look. Times are estimated from counted work."""

    explore: bool = True  # Without it, the hints or the model's start are the only starts.
    seconds: float = 0.7  # for the later starts; each higher maximum adds as much again
    most_extensions: int = 4  # of that time
    large_size: int = 100  # parameters, about which that time shrinks to a quarter
    costly_seconds: float = 3.5  # If the first ascent took longer, even two more may be skipped.
    starts: int = 6  # in one round, which ends with a scan along each axis if there is doubt
    for_each_found: int = 8  # further starts
    if_doubtful: int = 12
    most_starts: int = 90
    most_scanned: int = 12  # axes


class Multistart:
    """`maxima` holds the distinct ones found, the one to report first."""

    def __init__(self, marginal: Marginal, rng: np.random.Generator, budget: SearchBudget) -> None:
        self._marginal, self._objective, self._budget = marginal, marginal.objective, budget
        self._starts = Starts(marginal, rng)
        self.maxima: list[LocalMaximum] = []
        self.others = 0  # ascents that ended somewhere new, however low
        self._gains = 0  # those that ended much higher

    def run(self, hints: Sequence[LocalMaximum] = ()) -> None:
        """Search from the model's start, or from `hints`: maxima of a similar objective."""
        for hint in hints:
            if self._objective.allows(hint.point):
                self.maximise_from("a similar fit's maximum", hint.point, hint.basis)
        if not (self.maxima and self.maxima[0].converged):
            start = self._starts.feasible()
            self._try("Levenberg-Marquardt", self._starts.least_squares(start, "lm"))
            if self.maxima and self._is_doubtful():  # as when two exponentials merge
                self._try("a trust region", self._starts.least_squares(start, "trf"))
            self._try("the start", start)
        if self._budget.explore:
            self._explore()
            self._add_images()
        if (best := self.maxima[0]).status == "stalled":
            if (better := numerics.nelder_mead(self._objective, best)) is not best:
                del self.maxima[0]
                self._add(better)
            self._marginal.log.record("Nelder-Mead", _outcome(better))

    def maximise_from(self, source: str, point: Vector, basis: Matrix | None = None) -> None:
        self._add(found := numerics.maximise(self._objective, point, basis))
        self._marginal.log.record(f"ascent from {source}", _outcome(found))

    def _explore(self) -> None:
        budget, size, starts = self._budget, self._objective.size, self._starts
        spent, turn, scanned = self._marginal.seconds_spent, 0, None
        deadline = spent + budget.seconds / (1 + size / budget.large_size) ** 2
        fewest = 0 if spent > budget.costly_seconds or size > budget.large_size else 2

        def has_time() -> bool:
            extension = budget.seconds * min(self._gains, budget.most_extensions)
            return self._marginal.seconds_spent < deadline + extension

        def earned() -> int:
            more = budget.for_each_found * self.others + budget.if_doubtful * self._is_doubtful()
            return min(budget.starts + more, budget.most_starts)

        while turn < fewest or (turn < earned() and has_time()):
            source, point = starts.varied(self.maxima[0], turn)
            refines = self.others and turn % 2
            refined = starts.least_squares(point, "lm", brief=True) if refines else None
            self._try(source, point if refined is None else refined)
            turn += 1
            is_due = turn % budget.starts == 0 and earned() > budget.starts
            if is_due and self.maxima[0] is not scanned:
                scanned = self.maxima[0]
                self._scan(i for i in range(size) if size <= budget.most_scanned and has_time())
        if scanned is None:
            self._scan(np.flatnonzero(self._objective.integer)[: budget.most_scanned])

    def _scan(self, axes: Iterable[int]) -> None:
        for index in axes:
            for point in self._starts.scanned(self.maxima[0], index):
                self._try("a scan along one axis", point)

    def _add_images(self) -> None:
        """Complete the set of maxima under relabelling and changes of sign."""
        best = self.maxima[0]
        found = [best.point] if best.converged and best.is_isolated else []
        for source in found:
            for image in self._starts.images(source):
                alike = abs(self._objective.value(image) - best.value) < TIE.absolute
                repeated = alike and any(np.allclose(image, x, _SAME_POINT, 0) for x in found)
                if alike and not repeated and len(found) < _MOST_MAXIMA:
                    found.append(image)
                    if not self._is_known(image, best.value):
                        self.maximise_from("a mirror image", image)

    def _is_doubtful(self) -> bool:
        best, small = self.maxima[0], self._objective.size <= self._budget.most_scanned
        return not best.converged or (best.has_flat_direction and small)

    def _is_known(self, point: Vector, value: float) -> bool:
        return any(known.attracts(point, value, self._objective.integer) for known in self.maxima)

    def _try(self, source: str, point: Vector | None) -> None:
        """A rough ascent, which is finished only if it may lead to a new maximum that matters."""
        if point is None or not self._objective.allows(point):
            return None
        if not self.maxima:
            return self.maximise_from(source, point)
        rough = numerics.ascend(self._objective, point, replace(_ROUGH, stop=self._is_known))
        best = self.maxima[0]
        outcome = "led to a known maximum"
        if not self._is_known(rough.point, rough.value):
            if rough.value > (best.value - _NEGLIGIBLE_DEPTH if best.converged else -inf):
                return self.maximise_from(source, rough.point, rough.basis)
            self.others += rough.converged and not self._objective.on_bound(rough.point).any()
            outcome = f"ended far below the best, at {rough.value:.8g}"
        return self._marginal.log.record(f"ascent from {source}", outcome)

    def _add(self, new: LocalMaximum) -> None:
        if self._is_known(new.point, new.value + GAIN.absolute):
            return
        if self.maxima and new.status != "unbounded":
            # Far out in Student's degrees of freedom, say, rounding error alone can seem a gain.
            best = self.maxima[0]
            ours, theirs = (numerics.rounding_error(self._objective, m.point) for m in (new, best))
            if ours > _NOISIER.at(theirs) and new.value - NOISE_MARGIN * ours < best.value:
                return
            if theirs > _NOISIER.at(ours) and best.value - NOISE_MARGIN * theirs < new.value:
                del self.maxima[0]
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
        finite = [each for each in maxima if not unbounded or (each.converged and each.is_isolated)]
        top, start = max((each.value for each in finite), default=nan), self._marginal.start

        def rank(each: LocalMaximum) -> tuple[float, bool, float]:
            tie = TIE.at(top) + NOISE_MARGIN * (each.hessian.noise if each.hessian else 0)
            depth = 0.0 if top - each.value < min(tie, _WIDEST_TIE) else top - each.value
            distance = abs(each.point - start) / (abs(each.point) + abs(start) + numerics.TINY)
            return depth, not each.converged, round(float(distance.sum()), 3)

        kept = [each for each in sorted(finite, key=rank) if each.value >= top - _NEGLIGIBLE_DEPTH]
        return kept[:_MOST_MAXIMA] + unbounded


def _outcome(maximum: LocalMaximum) -> str:
    return f"{maximum.status} at {maximum.value:.8g}"
