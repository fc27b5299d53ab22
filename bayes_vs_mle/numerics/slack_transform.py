"""Turn the walls that a posterior leans on into bounds, which a logarithm can then remove.

A sampler that hits a wall diverges. Where a wall is linear, the distance from it can serve as a
coordinate instead.
"""

from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np
import scipy.linalg

from bayes_vs_mle.numerics.maximum import LocalMaximum
from bayes_vs_mle.numerics.objective import Constraints, Matrix, Objective, Vector, undefined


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
        return point if self.matrix is None else np.linalg.solve(self.matrix, point - self.origin)

    def along(self, basis: Matrix) -> Matrix:
        """Directions in the slacks, from directions in the point."""
        return basis if self.matrix is None else np.linalg.solve(self.matrix, basis)

    def allows(self, point: Vector) -> bool:
        box = self.declared
        return box is None or not ((point < box[0]) | (point > box[1])).any()

    def surface(self, inner: Objective) -> Objective:
        """`inner` over the slacks. Its walls stay, though the box now keeps most out of reach."""
        matrix, edges = self.matrix, inner.edges
        if matrix is None:
            return replace(inner, lower=self.lower, upper=self.upper)

        def value(slack: Vector) -> float:
            return inner.value(point) if self.allows(point := self.point(slack)) else -inf

        def slope(slack: Vector, basis: Matrix) -> tuple[float, Vector]:
            point = self.point(slack)
            return inner.slope(point, matrix @ basis) if self.allows(point) else undefined(basis)

        def lagrangian(slack: Vector, basis: Matrix, *duals: Vector) -> Any:
            assert edges is not None
            return edges.lagrangian(self.point(slack), matrix @ basis, *duals)

        sheared = edges and Constraints(lambda slack: edges.sides(self.point(slack)), lagrangian)
        return replace(
            inner, value=value, slope=slope, edges=sheared, lower=self.lower, upper=self.upper
        )

    def embedded(self, box: tuple[Vector, Vector], kept: Vector) -> "SlackTransform":
        """This shear of the `kept` coordinates, as one of them all."""
        if len(kept) == len(box[0]):
            return self
        lower, upper = box[0].copy(), box[1].copy()
        lower[kept], upper[kept] = self.lower, self.upper
        if self.matrix is None:
            return SlackTransform(lower, upper)
        matrix, origin = np.eye(len(box[0])), np.zeros(len(box[0]))
        matrix[np.ix_(kept, kept)], origin[kept] = self.matrix, self.origin
        return SlackTransform(lower, upper, matrix, origin, box)


def unwalled(surface: Objective, peak: LocalMaximum) -> SlackTransform:
    """Tighten the box to each linear wall in one coordinate; shear away the others in contact."""
    lower, upper, point = surface.lower.copy(), surface.upper.copy(), peak.point
    edges = surface.edges
    if edges is None or not (walls := edges.sides(point)[1]).size:
        return SlackTransform(lower, upper)
    scales = np.linalg.norm(peak.basis, axis=1)
    scales = np.where(scales > 0, scales, 1e-3 * abs(point) + 1e-3) * ~surface.integer
    rises = np.stack([edges.sides(point + step)[1] - walls for step in np.diag(scales)], axis=1)
    linear = np.isfinite(rises).all(axis=1) & rises.any(axis=1)
    for mix in np.random.default_rng(0).uniform(-3, 3, (3, len(point))):
        miss = edges.sides(point + mix * scales)[1] - walls - rises @ mix
        linear &= abs(miss) <= 1e-7 * abs(rises).sum(axis=1) + 1e-13 * abs(walls)
    single = linear & (np.count_nonzero(rises, axis=1) == 1)
    for index in np.flatnonzero(scales):
        rise = rises[single, index]
        roots = point[index] - walls[single] * scales[index] / np.where(rise == 0, np.nan, rise)
        lower[index] = roots[rise > 0].max(initial=lower[index])
        upper[index] = roots[rise < 0].min(initial=upper[index])
    if peak.active_set is None or not (touched := peak.active_set.walls & linear & ~single).any():
        return SlackTransform(lower, upper)
    rows = rises[touched]
    triangle, order = scipy.linalg.qr(rows.T, mode="r", pivoting=True)
    rank = int((abs(np.diag(triangle)) > 1e-8 * abs(triangle[0, 0])).sum())
    rows, margins = rows[order[:rank]], walls[touched][order[:rank]]
    replaced = scipy.linalg.qr(rows, mode="r", pivoting=True)[1][:rank]
    forward, offset = np.eye(len(point)), np.zeros(len(point))
    forward[replaced] = rows / np.where(scales > 0, scales, 1)
    offset[replaced] = margins - forward[replaced] @ point
    lower[replaced], upper[replaced] = 0.0, inf
    matrix = np.linalg.inv(forward)
    return SlackTransform(lower, upper, matrix, -matrix @ offset, (surface.lower, surface.upper))
