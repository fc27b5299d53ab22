"""Profile likelihoods and priors on grids, for figures."""

from collections.abc import Sequence
from functools import partial
from math import inf, isfinite

import numpy as np
from scipy.interpolate import PchipInterpolator

from bayes_vs_mle.errors import InputError
from bayes_vs_mle.estimate import Profile, Solution, Walk, without_axis
from bayes_vs_mle.numerics import AscentOptions, Matrix, Vector, ascend
from bayes_vs_mle.results.details import Contours, Curves
from bayes_vs_mle.results.pairs import telling_pair
from bayes_vs_mle.runtime import shared_out, silently, workers_for
from bayes_vs_mle.solve import Solver

_POINTS = 161
_CONTOUR_DEPTH = 7.5  # a little past the 99.7% contour of two parameters


def label_index(solver: Solver, label: str) -> int:
    labels = solver.density.main.labels
    if label not in labels:
        raise InputError(f"the model has no {label!r}; it has: {', '.join(labels[:20])}")
    return labels.index(label)


def curves(solver: Solver, label: str, span: tuple[float, float] | None = None) -> Curves:
    """Over `span`; by default, over the range in which any of the three answers has weight."""
    index, density = label_index(solver, label), solver.density
    floor, ceiling = (float(side[index]) for side in density.support(density.main))
    low, high = span or weighty_span(solver, label)
    grid = np.linspace(max(low, floor), min(high, ceiling), _POINTS)
    solution, logs = solver.mle.solution, np.zeros(0)
    with silently():
        if solution is not None and solution.profilable[index]:
            grid, logs = profile_curve(solution.profile(index), grid, solution)
            # A walk from the highest peak may follow a ridge that passes beneath another peak.
            for rival in solution.rivals(_CONTOUR_DEPTH)[:3]:
                walk = Profile(solution.marginal, rival, index)
                other = np.interp(grid, *profile_curve(walk, grid, solution))
                logs = np.fmax(logs, other + rival.value - solution.best.value)
        return Curves(label, grid, logs, _prior(solver, index, grid), (floor, ceiling))


def many_curves(solver: Solver, labels: Sequence[str]) -> dict[str, Curves]:
    workers = workers_for(len(labels) * 500 * (solver.density.seconds + 1e-4))
    return dict(zip(labels, shared_out(partial(curves, solver), labels, workers), strict=True))


def weighty_span(solver: Solver, label: str) -> tuple[float, float]:
    estimates = [solver.mle.fit[label], solver.map.fit[label], solver.posterior.fit[label]]
    marks = [m for e in estimates for m in (e.value, e.low, e.high) if isfinite(m)] or [0.0]
    if (sampling := solver.posterior.fit.sampling) and not isfinite(estimates[2].error):
        # A heavy tail would squeeze everything else into one pixel.
        marks = [e.value for e in estimates if isfinite(e.value)]
        marks += np.quantile(sampling.of(label), [0.1, 0.9]).tolist()
    low, high = min(marks), max(marks)
    margin = 0.3 * (high - low) or max(abs(low), 1.0)
    return low - margin, high + margin


def profile_curve(profile: Profile, grid: Vector, solution: Solution) -> tuple[Vector, Vector]:
    """The grid, with the peak put into it, and the profile's logarithm there."""
    centre, objective = profile.centre, solution.marginal.objective
    if profile.whole:
        grid = np.unique(np.round(grid))
    elif grid[0] < centre < grid[-1]:
        nudge = 1e-6 * (grid[-1] - grid[0])
        grid = np.unique([*grid, centre - nudge, centre, centre + nudge])
    cheap = objective.size == 1 and objective.seconds < 2e-3
    stride = (
        1 if cheap or len(grid) < 40 else 5 if objective.seconds * objective.size < 2e-3 else 12
    )
    solved = (np.arange(len(grid)) % stride == 0) | (abs(grid - centre) <= 2e-6 * np.ptp(grid))
    solved[-1] = True
    depths = np.full(len(grid), inf)
    for at in sorted(np.flatnonzero(solved), key=lambda at: abs(grid[at] - centre)):
        depths[at] = profile.at(float(grid[at])).depth
    known = solved & np.isfinite(depths)
    if stride > 1 and known.sum() > 1:
        roots = np.sqrt(np.maximum(depths[known], 0)) * np.sign(grid[known] - centre)
        between = PchipInterpolator(grid[known], roots, extrapolate=False)(grid) ** 2
        depths = np.where(solved, depths, np.nan_to_num(between, nan=inf))
    return grid, -depths


def _prior(solver: Solver, index: int, grid: Vector) -> Vector:
    density, solution = solver.density, solver.map.solution
    coordinate = density.main.coordinate[index]
    if coordinate < 0 or density.latent[coordinate] or density.predictive[coordinate]:
        return np.zeros(0)
    points = np.tile(
        density.start if solution is None else solution.marginal.fill(solution.best.point),
        (len(grid), 1),
    )
    points[:, coordinate] = grid
    log_prior = density.term("prior")
    logs = np.array([log_prior(point)[0] for point in points], dtype=float)
    logs[np.isnan(logs)] = -inf
    # On a bound, a prior such as 1/x is infinite or undefined; its neighbour stands in for it.
    for end, beside in ((0, 1), (-1, -2)):
        if len(grid) > 1 and grid[end] in (density.lower[coordinate], density.upper[coordinate]):
            logs[end] = logs[end] if isfinite(logs[end]) else logs[beside]
    return logs - np.max(logs, where=np.isfinite(logs), initial=-1e300)


def telling_contours(solver: Solver, labels: Sequence[str]) -> Contours | None:
    """The contours of the pair that `telling_pair` picks."""
    pair = telling_pair(labels, solver.posterior.fit)
    return contours(solver, pair) if pair else None


def contours(solver: Solver, labels: Sequence[str]) -> Contours | None:
    """The profile likelihood of two quantities; None where the MLE has no profile for them."""
    first, second = (label_index(solver, label) for label in labels)
    if first == second:
        raise InputError("contours need two different labels")
    solution = solver.mle.solution
    if solution is None or not solution.profilable[[first, second]].all():
        return None
    objective = solution.marginal.objective
    count = 41 if objective.size == 2 and objective.seconds < 1e-3 else 17
    with silently():
        spans = [_contour_span(solver, solution, index) for index in (first, second)]
        x = np.repeat(np.linspace(*spans[0], count)[:, None], count, axis=1)
        outer, inner = solution.profile(first), solution.marginal.quantity(second)
        order = np.argsort(abs(x[:, 0] - outer.centre))
        ridge = {row: outer.at(float(x[row, 0])) for row in order}
        y = np.tile(np.linspace(*spans[1], count), (count, 1))
        middles = np.array([inner.value(ridge[row].point) for row in range(count)])
        width = _narrow_width(solution, first, second)
        if not isfinite(width):
            probe = _Pair(solution, (first, second), (np.ptp(spans[0]), np.ptp(spans[1])))
            width = max(
                probe.reach((x[row, 0], middles[row]), ridge[row].point)
                for row in (0, count // 2, count - 1)
            )
        if width < np.ptp(middles) / 2:  # A thin, tilted ridge would slip through a square grid.
            y = np.clip(middles[:, None] + np.linspace(-width, width, count), *spans[1])
        logs = np.full((count, count), -inf)
        for row, node in ridge.items():
            pair = _Pair(solution, (first, second), (np.ptp(spans[0]), np.ptp(y[row]) or 1.0))
            above = y[row] >= inner.value(node.point)
            for columns in (np.flatnonzero(above), np.flatnonzero(~above)[::-1]):
                point, basis = node.point, node.basis
                for column in columns:
                    logs[row, column], point, basis = pair.solve(
                        (x[row, 0], y[row, column]), point, basis
                    )
    return Contours((labels[0], labels[1]), x, y, logs - solution.best.value)


def _contour_span(solver: Solver, solution: Solution, index: int) -> tuple[float, float]:
    profile, (low, high) = (
        solution.profile(index),
        weighty_span(solver, solution.marginal.density.main.labels[index]),
    )
    reach = 1.5 * (high - low)
    lowest, highest = (Walk(profile, side, _CONTOUR_DEPTH).limit() for side in (-1, 1))
    reach = reach if isfinite(highest - lowest) else 0.2 * (high - low)
    margin = 0.05 * (high - low)
    return (
        max(lowest - margin, low - reach, profile.bounds[0]),
        min(highest + margin, high + reach, profile.bounds[1]),
    )


def _narrow_width(solution: Solution, first: int, second: int) -> float:
    """Half the width, across the ridge, that the grid must cover."""
    if not solution.diagnosis.regular[[first, second]].all():
        return inf
    point, basis = solution.best.point, solution.best.basis
    a, b = (
        solution.marginal.quantity(index).gradient(point, basis)[1] for index in (first, second)
    )
    return 8 * float(np.linalg.norm(b - a * (a @ b) / (a @ a)))


class _Pair:
    """Maximises with two quantities held: directly if they are coordinates, else by penalties."""

    def __init__(
        self, solution: Solution, indices: tuple[int, int], spans: tuple[float, float]
    ) -> None:
        self._marginal, self._indices, self._spans = solution.marginal, indices, spans

    def reach(self, levels: tuple[float, float], point: Vector) -> float:
        """How far across a ridge the deepest contour lies, where no curvature can say."""
        x, y = levels
        floor, width = self._marginal.objective.value(point) - _CONTOUR_DEPTH, self._spans[1]
        for _ in range(20):
            if any(self.solve((x, y + s * width / 2), point, None)[0] > floor for s in (-1, 1)):
                break
            width /= 2
        return width

    def solve(
        self, levels: tuple[float, float], point: Vector, basis: Matrix | None
    ) -> tuple[float, Vector, Matrix | None]:
        marginal = self._marginal
        objective = pulled = marginal.objective
        held, start = np.zeros(objective.size, bool), point.copy()
        for index, level, span in zip(self._indices, levels, self._spans, strict=True):
            if (at := marginal.coordinate[index]) >= 0:
                held[at], start[at] = True, round(level) if objective.integer[at] else level
                basis = without_axis(basis, at)
            else:
                pulled = pulled.penalised(marginal.quantity(index), level, 5e-4 * span)
        if held.all():
            return objective.value(objective.clip(start)), point, basis
        found = ascend(
            pulled, start, AscentOptions(gain=1e-4, iterations=60, warm=True), basis, held
        )
        return (
            (found.value, found.point, found.basis)
            if isfinite(found.value)
            else (-inf, point, None)
        )
