"""Turn linear constraints into bounds, by taking their margins as coordinates (slack variables).

A sampler diverges at a constraint, but a bound can be removed by a logarithm. A uniform
distribution of unknown centre and width needs this.
"""

from dataclasses import dataclass, replace
from math import inf

import numpy as np
import scipy.linalg

from bayes_vs_mle.numerics.differences import Matrix, Vector, jacobian
from bayes_vs_mle.numerics.local_maximum import LocalMaximum
from bayes_vs_mle.numerics.objective import Objective
from bayes_vs_mle.numerics.tolerances import GAIN, Resolution

_LINEAR = 1e-7  # how far a margin may miss a straight line, as a share of its slopes
_PROBES, _PROBE_REACH = 3, 3.0  # points that test this, and their distance in standard errors
_FALLBACK_SCALE = Resolution(1e-3, 1e-3)  # of a coordinate that has no standard error
_DEPENDENT_ROWS = 1e-8  # a relative pivot


@dataclass(frozen=True)
class SlackTransform:
    """point = origin + matrix @ slack, with slack in a box. `declared` is the points' own box."""

    lower: Vector
    upper: Vector
    matrix: Matrix | None = None
    origin: Vector | None = None
    declared: tuple[Vector, Vector] | None = None

    def point(self, slack: Vector) -> Vector:
        return slack if self.matrix is None else self.origin + slack.dot(self.matrix.T)

    def slack(self, point: Vector) -> Vector:
        return point if self.matrix is None else self.slack_basis(point - self.origin)

    def slack_basis(self, basis: Matrix) -> Matrix:
        return basis if self.matrix is None else np.linalg.solve(self.matrix, basis)

    def allows(self, point: Vector) -> bool:
        box = self.declared
        return box is None or not ((point < box[0]) | (point > box[1])).any()

    def objective(self, inner: Objective) -> Objective:
        """`inner` over the slacks. Its constraints stay, though most are now out of reach."""
        if (matrix := self.matrix) is not None:
            inner = inner.boxed().composed(lambda s: (self.point(s), 0, lambda b: (matrix @ b, 0)))
        return replace(inner, lower=self.lower, upper=self.upper)

    def embedded(self, lower: Vector, upper: Vector, kept: Vector) -> "SlackTransform":
        """This transform of the `kept` coordinates of a larger box, as one of them all."""
        low, high = lower.copy(), upper.copy()
        low[kept], high[kept] = self.lower, self.upper
        if self.matrix is None:
            return SlackTransform(low, high)
        matrix, origin = np.eye(len(low)), np.zeros(len(low))
        matrix[np.ix_(kept, kept)], origin[kept] = self.matrix, self.origin
        return SlackTransform(low, high, matrix, origin, (lower, upper))


def slack_transform_at(objective: Objective, maximum: LocalMaximum) -> SlackTransform:
    """A constraint in one coordinate tightens the box; an active one in several gets a slack."""
    lower, upper, point = objective.lower.copy(), objective.upper.copy(), maximum.point
    given = objective.constraints
    if given is None or not (margins := given.sides(point)[1]).size:
        return SlackTransform(lower, upper)
    scales = np.linalg.norm(maximum.basis, axis=1)
    scales = np.where(scales > 0, scales, _FALLBACK_SCALE.at(point)) * ~objective.integer
    # A difference of any length is exact for a linear margin, and the probes reject any other.
    slopes = jacobian(lambda x: given.sides(x)[1], point, np.diag(scales), 1.0, margins).T
    linear = slopes.any(axis=1)
    for mix in np.random.default_rng(0).uniform(-_PROBE_REACH, _PROBE_REACH, (_PROBES, len(point))):
        miss = given.sides(point + mix * scales)[1] - margins - slopes @ mix
        linear &= abs(miss) <= _LINEAR * abs(slopes).sum(axis=1) + GAIN.relative * abs(margins)
    single = linear & (np.count_nonzero(slopes, axis=1) == 1)
    for index in np.flatnonzero(scales):
        slope = slopes[single, index]
        roots = point[index] - margins[single] * scales[index] / np.where(slope == 0, np.nan, slope)
        lower[index] = roots[slope > 0].max(initial=lower[index])
        upper[index] = roots[slope < 0].min(initial=upper[index])
    state = maximum.active_set
    if state is None or not (state.constraints & linear & ~single).any():
        return SlackTransform(lower, upper)
    touched = state.constraints & linear  # A slack may replace a coordinate that has its own.
    triangle, order = scipy.linalg.qr(slopes[touched].T, mode="r", pivoting=True)
    rank = int((abs(np.diag(triangle)) > _DEPENDENT_ROWS * abs(triangle[0, 0])).sum())
    rows, margins = slopes[touched][order[:rank]], margins[touched][order[:rank]]
    replaced = scipy.linalg.qr(rows, mode="r", pivoting=True)[1][:rank]
    forward, offset = np.eye(len(point)), np.zeros(len(point))
    forward[replaced] = rows / np.where(scales > 0, scales, 1)
    offset[replaced] = margins - forward[replaced] @ point
    lower[replaced], upper[replaced] = 0.0, inf
    matrix = np.linalg.inv(forward)
    declared = objective.lower, objective.upper
    return SlackTransform(lower, upper, matrix, -matrix @ offset, declared)
