"""A local maximum, and the tests of whether two are the same."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from bayes_vs_mle.numerics.differences import Matrix, Vector
from bayes_vs_mle.numerics.hessian import Hessian
from bayes_vs_mle.numerics.objective import Objective, rounded
from bayes_vs_mle.numerics.sqp import ActiveSet
from bayes_vs_mle.numerics.tolerances import TIE

type Status = Literal["converged", "unbounded", "imprecise", "stalled"]

_NEAR_TOP, _ON_PARABOLA = 0.3, 0.03  # how far below a maximum, and how far off its quadratic model
_SHARES_BETWEEN = (0.5, 0.1, 0.9, 0.3, 0.7)


@dataclass(frozen=True, eq=False)
class LocalMaximum:
    """`basis` gives the scale in every free direction; `hessian` is measured along the active set.

    `collapsed` flags the coordinates whose approach to a bound raises the objective without limit.
    `diverging` flags those on their way to infinity, stopped while the value was still accurate.
    """

    point: Vector
    value: float
    basis: Matrix
    status: Status
    diverging: Vector
    collapsed: Vector
    active_set: ActiveSet | None = None
    hessian: Hessian | None = None

    @property
    def converged(self) -> bool:
        return self.status == "converged"

    @property
    def is_constrained(self) -> bool:
        """Whether it rests on a kink or a constraint."""
        return self.active_set is not None and bool(self.active_set.active.any())

    @property
    def is_smooth(self) -> bool:
        """Whether it rests on no constraint, and the objective has no kink anywhere."""
        return not (self.is_constrained or (self.active_set and self.active_set.signs.size))

    @property
    def has_flat_direction(self) -> bool:
        return self.hessian is not None and self.hessian.flat.size > 0

    @property
    def is_isolated(self) -> bool:
        """Whether the objective curves down in every direction."""
        unsure = self.hessian is not None and not self.hessian.converged
        return not (unsure or self.has_flat_direction or self.diverging.any())

    @cached_property
    def _whitener(self) -> Matrix:
        lengths = np.linalg.norm(self.basis, axis=1)
        lengths = np.where((lengths > 0) & np.isfinite(lengths), lengths, 1.0)
        return np.linalg.pinv(np.nan_to_num(self.basis / lengths[:, None])) / lengths

    def attracts(self, point: Vector, value: float, integer: Vector) -> bool:
        """Whether a point lies on the parabola near this top, so that an ascent would end here."""
        if not (self.converged and -TIE.absolute < (depth := self.value - value) < _NEAR_TOP):
            return False
        whitened = self._whitener @ (shift := point - self.point)
        return abs(whitened.dot(whitened) / 2 - depth) < _ON_PARABOLA and not shift[integer].any()


def are_separate(
    objective: Objective, one: LocalMaximum, other: LocalMaximum, depth: float
) -> bool:
    """Whether a valley at least `depth` deep lies on the line between two maxima."""
    points = (one.point + share * (other.point - one.point) for share in _SHARES_BETWEEN)
    floor = min(one.value, other.value) - depth
    return any(objective.value(rounded(point, objective.integer)) < floor for point in points)
