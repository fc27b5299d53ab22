"""Starts from scans along each axis, and from points scattered over the prior's range.

A cheap objective always gets them, and a costly one only if its maximum is in doubt.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bayes_vs_mle.estimate.ranges import PriorRanges
from bayes_vs_mle.estimate.scan import Scan, refined
from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.numerics import Matrix, Vector

_HIGHER = 1e-3  # in log density


@dataclass(frozen=True)
class SurveyBudget:
    """Times are estimated from counted work."""

    seconds: float = 0.008  # for the first grids of all axes together
    points: tuple[int, int] = (100, 20_000)  # in one grid; with fewer, the objective is not cheap
    most_cheap_axes: int = 100
    doubtful_seconds: float = 0.05  # for one first grid, if the maximum is in doubt
    doubtful_points: tuple[int, int] = (20, 600)
    most_doubtful_seconds: float = 3.5  # for the coarsest grids of all axes
    most_doubtful_axes: int = 12
    refining_seconds: float = 2.0  # for all the grids that need more points
    peaks_tried: tuple[int, int, int] = (
        3,
        8,
        24,
    )  # of a scan; if it oscillates; if so many are high
    most_aliases: int = 300
    high_depth: float = 12.0
    scattered: tuple[int, ...] = (0, 1, 2, 3, 5, 8, 13, 20, 30, 45, 70, 99)  # ranks, as starts


class Survey:
    """`oscillating` holds, for each axis with many peaks, whether a scan has resolved them, and
    `aliases` the high ones in line with the best maximum."""

    def __init__(self, marginal: Marginal, ranges: PriorRanges, rng: np.random.Generator) -> None:
        self._marginal, self._ranges, self._rng = marginal, ranges, rng
        self._budget, self._size = SurveyBudget(), marginal.objective.size
        self._refining = self._budget.refining_seconds  # what is left of it
        self._count = 0  # points in a first grid
        self.oscillating: dict[int, bool] = {}
        self.aliases: dict[int, Matrix] = {}
        self.is_cheap = False

    def axes(self, in_doubt: bool) -> Sequence[int]:
        """Those that are worth scanning. It sets how finely."""
        budget, size, each = self._budget, self._size, self._marginal.row_seconds
        self._count = int(min(budget.seconds / each / size, budget.points[1]))
        self.is_cheap = self._count >= budget.points[0] and size <= budget.most_cheap_axes
        is_affordable = each * budget.doubtful_points[0] * size < budget.most_doubtful_seconds
        in_doubt &= size <= budget.most_doubtful_axes and is_affordable
        if in_doubt or not self.is_cheap:
            least = int(np.clip(budget.doubtful_seconds / each, *budget.doubtful_points))
            self._count = max(self._count, least)
        if self.is_cheap or in_doubt:
            return range(size)
        return np.flatnonzero(self._marginal.objective.integer)[
            : budget.most_doubtful_axes
        ].tolist()

    def scattered(self, centre: Vector) -> Matrix:
        """Some of the highest of many points, highest first. The very highest tend to cluster."""
        if not self.is_cheap or self._size == 1:
            return np.zeros((0, self._size))
        points = self._ranges.scattered(centre, self._count, self._rng)
        return points[np.argsort(-self._marginal.values(points))[list(self._budget.scattered)]]

    def peaks(self, point: Vector, index: int, top: float, is_maximum: bool) -> Iterator[Vector]:
        """The highest peaks on one axis through `point`, but for its own if it `is_maximum`.
        `top` is the highest value known."""
        marginal, axis = self._marginal, np.arange(self._size) == index
        scan = self._scan(point, axis, index)
        peaks = scan.peaks()
        if is_maximum and peaks.size:  # On a plateau, the nearest peak may be another's.
            own = abs(peaks - np.searchsorted(scan.levels, point[index])).argmin()
            peaks = peaks if scan.values[peaks[own]] > top + _HIGHER else np.delete(peaks, own)
        outcome = f"{len(scan.levels):,} points, {len(peaks):,} other peaks"
        marginal.log.record(f"scan of {marginal.density.owner(marginal.kept[index])[0]}", outcome)
        *fewest, most = self._budget.peaks_tried
        high = (scan.values[peaks] > top - self._budget.high_depth).sum()
        if is_maximum and index in self.oscillating:
            levels = scan.levels[peaks[: min(high, self._budget.most_aliases)]]
            self.aliases[index] = np.where(axis, levels[:, None], point)
        for level in scan.levels[peaks[: np.clip(high, fewest[scan.oscillates], most)]]:
            yield np.where(axis, level, point)

    def _scan(self, point: Vector, axis: Vector, index: int) -> Scan:
        marginal, ranges, count, centre = self._marginal, self._ranges, self._count, point[index]

        def values(levels: Vector) -> Vector:
            return marginal.values(np.where(axis, levels[:, None], point))

        def scanned(*levels: Vector) -> Scan:
            return Scan(grid := np.unique(np.hstack(levels)), values(grid))

        shares = (np.arange(count) + self._rng.random(count)) / count
        scan = scanned(ranges.inner(index, centre, shares), point[axis])
        if not marginal.objective.integer[index]:
            first, most = len(scan.levels), self._refining / 2 / marginal.row_seconds
            scan = refined(scan, values, most, self._rng)
            self._refining -= (len(scan.levels) - first) * marginal.row_seconds
            if scan.oscillates:  # Far outside the prior's range, some frequency fits any data.
                self.oscillating[index] = self.oscillating.get(index, False) or scan.is_resolved
                return scan
        outer = ranges.outer(index, centre, shares[::4])
        return scan.joined(scanned(outer, ranges.landmarks(index, count // 4)))
