"""Places to start a climb from."""

from collections.abc import Iterator
from itertools import combinations
from math import inf, isfinite

import numpy as np
from scipy.optimize import least_squares

from bayes_vs_mle.errors import InputError
from bayes_vs_mle.marginal import IntractableError, Marginal
from bayes_vs_mle.model import Density
from bayes_vs_mle.numerics import (
    NUMERICAL_FAILURES,
    BoxTransform,
    LocalMaximum,
    Objective,
    Vector,
    rounded,
    safe_value,
)

_MOST_RESIDUALS = 50_000


class Starts:
    """Candidates drawn from what is known: the start, the prior, the data and the best peak."""

    def __init__(self, marginal: Marginal, rng: np.random.Generator) -> None:
        self._landscape, self._surface, self._rng = marginal, marginal.surface, rng
        self._warp = BoxTransform(self._surface.lower, self._surface.upper)
        observed = [np.ravel(values) for values in marginal.density.observed.values()]
        data = np.concatenate(
            [values[:: 1 + len(values) // 5000] for values in observed] or [np.zeros(1)]
        )
        self._data = data.astype(float)
        self._origin = self._surface.clip(np.nan_to_num(marginal.start))

    def feasible(self, off_walls: bool = False) -> Vector:
        """A point of finite density: the given start if it is one."""
        edges = self._surface.edges if off_walls else None
        for candidate in self._rescues():
            if isfinite(self._surface.value(candidate)) and (
                edges is None or edges.sides(candidate)[1].all()
            ):
                return candidate
        marginal, density = self._landscape, self._landscape.density
        if marginal.laplace and isfinite(safe_value(density.value("map"))(density.start)):
            raise marginal.errors.first or IntractableError("their density has no regular peak")
        raise marginal.errors.first or InputError(
            density.damage()
            or "no parameter values were found at which the data are possible; "
            "check the data against the model, or pass start={...}"
        )

    def _rescues(self) -> Iterator[Vector]:
        origin, surface, rng = self._origin, self._surface, self._rng
        yield origin
        free = self._warp.free(origin)
        for power in np.concatenate([[-2, -1], np.arange(0, 41)]):
            for _ in range(12):
                signs = rng.choice([-1.0, 0.0, 1.0], len(free)) * rng.uniform(0.5, 1, len(free))
                reach = np.where(self._warp.bounded, 2.3 * max(power, 0.3), 10.0**power)
                yield self._placed(free + signs * reach)
            yield self._from_prior()
            yield self._from_data(origin)
            if power == 1 and surface.edges is not None:
                yield from self._inside_walls(free)

    def _inside_walls(self, free: Vector) -> Iterator[Vector]:
        edges = self._surface.edges
        assert edges is not None

        def shortfall(trial: Vector, margin: float) -> Vector:
            walls = np.nan_to_num(edges.sides(self._placed(trial))[1], nan=-1e10)
            return np.clip(walls - margin, -1e100, 0)

        worst = abs(shortfall(free, 0.0)).max(initial=0)
        for margin in worst * 10.0 ** -np.arange(1, 14, 3) if worst else ():
            free = least_squares(shortfall, free, args=(margin,), x_scale="jac", gtol=None).x
            yield self._placed(free)

    def _placed(self, free: Vector) -> Vector:
        return self._whole(self._warp.point(free))

    def _whole(self, point: Vector) -> Vector:
        point = np.where(np.isfinite(point), point, self._origin)
        return self._surface.clip(rounded(point, self._surface.integer))

    def least_squares(self, start: Vector, brief: bool = False) -> list[Vector]:
        """For a curve with normal errors, Levenberg-Marquardt follows long valleys best."""
        marginal, density = self._landscape, self._landscape.density
        program = density.blueprint.simulation.residuals
        rows = density.observations
        if program is None or marginal.laplace or not len(start) <= rows <= _MOST_RESIDUALS:
            return []
        function = marginal.errors.deferred(density.bound(program))
        widths = function(marginal.fill(start))[1]

        def misses(point: Vector) -> Vector:
            marginal.calls += 1
            try:
                scaled = function(marginal.fill(point))[0] / widths
            except NUMERICAL_FAILURES:
                scaled = np.full(len(widths), np.nan)
            return np.clip(np.nan_to_num(scaled, nan=1e100), -1e100, 1e100)

        size = np.where(start == 0, 1.0, abs(start))
        shift = 0.1 * size * self._rng.uniform(0.5, 1, len(start)) * ~self._surface.integer
        here, ahead, behind = (misses(start + sign * shift) for sign in (0, 1, -1))
        if abs(ahead + behind - 2 * here).max() <= 1e-9 * (abs(ahead) + abs(here)).max():
            return []
        moving = np.array([(misses(start + row) != here).any() for row in np.diag(shift)])

        def placed(relative: Vector) -> Vector:
            point = start.copy()
            point[moving] = relative * size[moving]
            return point

        found = []
        for method, scale in (("lm", "jac"), ("trf", 1.0))[: 1 if brief else 2]:
            fit = least_squares(
                lambda relative: misses(placed(relative)),
                (start / size)[moving],
                method=method,
                x_scale=scale,
                max_nfev=60
                if brief
                else int(min(3000, 0.3 / (self._surface.seconds * len(start))) + 30),
            )
            found.append(self._whole(placed(fit.x)))
        return found

    def varied(self, best: LocalMaximum, turn: int) -> Vector:
        """Another start, of the kind whose turn it is."""
        rng, point = self._rng, best.point
        kinds = (
            self._from_prior,
            lambda: self._from_data(point),
            lambda: self._around(best),
            lambda: self._rescaled(self._origin),
            lambda: self._mirrored(point),
            lambda: self._rescaled(point),
        )
        kind = kinds[turn % len(kinds)]
        if self._surface.seconds > 2e-3 or turn < len(kinds) or rng.random() < 0.3:
            return next((c for _ in range(8) if isfinite(self._surface.value(c := kind()))), point)
        return max((kind() for _ in range(8)), key=self._surface.value)

    def _from_prior(self) -> Vector:
        density, kept = self._landscape.density, self._landscape.kept
        try:
            slow = density.blueprint.simulation.prior.has_loops
            drawn = self._origin if slow else density.prior_draw(self._rng)[kept]
        except Exception:  # No method needs the prior's draws, and some priors have none.
            drawn = self._origin
        undrawn = (drawn == self._origin) | self._surface.on_bound(drawn) | ~np.isfinite(drawn)
        return self._whole(np.where(undrawn, self._rescaled(self._origin), drawn))

    def _from_data(self, point: Vector) -> Vector:
        picks = self._rng.choice(self._data, len(point))
        usable = (picks > self._surface.lower) & (picks < self._surface.upper)
        chosen = self._rng.random(len(point)) < np.where(self._warp.bounded, 0.2, 0.9)
        return self._whole(np.where(usable & chosen, picks, point))

    def _around(self, best: LocalMaximum) -> Vector:
        free = self._warp.free(best.point)
        shift = best.basis @ self._rng.normal(size=best.basis.shape[1])
        shift *= 10 ** self._rng.uniform(0.5, 1.5) / self._warp.unfold(free)[1]
        return self._placed(free + np.where(self._warp.bounded, np.clip(shift, -3, 3), shift))

    def _rescaled(self, point: Vector) -> Vector:
        stuck = self._surface.on_bound(point)
        free, noise = self._warp.free(np.where(stuck, self._origin, point)), self._noise()
        scaled = np.where(free == 0, noise, free * np.exp(noise))
        return self._placed(np.where(self._warp.bounded, free + noise, scaled))

    def _noise(self) -> Vector:
        return self._rng.normal(size=self._surface.size) * self._rng.choice([0.3, 1.0, 2.0])

    def _mirrored(self, point: Vector) -> Vector:
        images = list(self.images(point))
        flipped = ~self._warp.bounded & (self._rng.random(len(point)) < 0.5)
        if images and self._rng.random() < 0.5:
            return images[self._rng.integers(len(images))]
        return self._whole(np.where(flipped, -point, point))

    def images(self, point: Vector) -> Iterator[Vector]:
        """Common symmetries: changes of sign, and one swap of neighbours in all vectors alike."""
        density, size = self._landscape.density, len(point)
        singles = list(np.eye(size, dtype=bool)) if size <= 12 else []
        pairs = [a | b for a, b in combinations(singles, 2)]
        for flipped in (~self._warp.bounded, *singles, *pairs):
            image = self._whole(np.where(flipped, -point, point))
            if (image != point).any() and not self._surface.on_bound(image)[flipped].any():
                yield image
        arrays = density.variables(self._landscape.fill(point))
        vectors = {rv.name: arrays[rv.name] for rv in density.blueprint.model.free_RVs if rv.ndim}
        for length in {len(array) for array in vectors.values()} & set(range(2, 7)):
            for first in range(length - 1):
                order = [*range(first), first + 1, first, *range(first + 2, length)]
                swapped = {k: array[order] for k, array in vectors.items() if len(array) == length}
                yield self._whole(density.point(arrays | swapped)[self._landscape.kept])

    def scanned(self, best: LocalMaximum, index: int) -> list[Vector]:
        """The highest other bumps along one axis: this finds frequencies and change points."""
        surface, centre = self._surface, best.point[index]
        low, high = surface.floor[index], surface.ceiling[index]
        if not isfinite(high - low):
            ends = [self._from_prior()[index] for _ in range(20)]
            low, high = min(*ends, centre), max(*ends, centre)
        grid = np.linspace(low, high, int(min(600, 0.05 / surface.seconds)) + 20)
        grid = np.unique(np.round(grid)) if surface.integer[index] else grid
        points = np.tile(best.point, (len(grid), 1))
        points[:, index] = grid
        heights = np.array([-inf, *map(surface.value, points), -inf])
        bumps = np.flatnonzero((heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:]))
        spacing = 0 if surface.integer[index] else (high - low) / len(grid)
        others = [at for at in bumps if abs(grid[at] - centre) > 1.5 * spacing]
        return [points[at] for at in sorted(others, key=lambda at: -heights[at + 1])[:3]]


def feasible_start(density: Density, rng: np.random.Generator) -> Vector:
    """Where a sampler can begin when no peak is known."""
    if isfinite(safe_value(density.value("posterior"))(density.start)):
        return density.start
    return Starts(Marginal(density, "posterior", joint=True), rng).feasible(off_walls=True)


def is_possible(surface: Objective, point: Vector) -> bool:
    return isfinite(surface.value(surface.clip(point)))
