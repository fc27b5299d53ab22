"""Draw until the diagnostics pass, changing tactics when they fail, within a budget."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from math import ceil, isfinite

import joblib
import numpy as np
from arviz_stats.base import array_stats
from threadpoolctl import threadpool_limits

from bayes_vs_mle.density.density import Density
from bayes_vs_mle.solve import samplers
from bayes_vs_mle.solve.geometry import Frame, LogDensity, Space, guarded, refitted
from bayes_vs_mle.solve.overlay import Overlay
from bayes_vs_mle.solve.samplers import CHAINS, Chains, Tuning
from bayes_vs_mle.solve.surface import Matrix, Vector, slope_from_values

MOST_DRAWS = 25_000  # in each chain
_MOST_SLICED = 12


@dataclass(frozen=True)
class Goal:
    """When to stop drawing."""

    ess: float = 1000
    r_hat: float = 1.01
    divergent: float = 0.002
    chains: int = CHAINS
    draws: int = 600
    tune: int = 60
    accept: float = 0.88
    seconds: float = 120.0  # estimated from the size of the graph, never read from the clock
    calls_ahead: float = 0.0  # gradients in later runs, which a compiled density would also serve


@dataclass(frozen=True)
class Drawn:
    """Chains in the coordinates of `density`, with the main quantities and ArviZ's diagnostics."""

    sampler: str
    density: Density
    chains: Chains
    values: np.ndarray
    ess_bulk: Vector
    ess_tail: Vector
    r_hat: Vector

    @property
    def divergent(self) -> float:
        return self.chains.divergences / self.values[..., 0].size

    @property
    def ess(self) -> float:
        return float(np.nanmin([*self.ess_bulk, *self.ess_tail, np.inf]))

    def failing(self, goal: Goal) -> Vector:
        """Flags the quantities that miss the goal."""
        return (np.fmin(self.ess_bulk, self.ess_tail) < goal.ess) | (self.r_hat > goal.r_hat)

    def meets(self, goal: Goal) -> bool:
        return not self.failing(goal).any() and self.divergent <= goal.divergent


def diagnosed(sampler: str, density: Density, chains: Chains) -> Drawn:
    values = quantities_at(density, chains.points)
    series = np.moveaxis(values, -1, 0)
    spread = np.ptp(series, axis=(1, 2))
    parameter = density.main.flags(
        [v.role != "derived" and not v.integer for v in density.main.variables]
    )
    varies = spread > np.where(parameter, 0, 1e-14 * abs(series).max(axis=(1, 2)))
    bulk, tail, r_hat = np.full((3, len(series)), np.nan)
    if varies.any():
        bulk[varies] = array_stats.ess(series[varies], method="bulk")
        tail[varies] = array_stats.ess(series[varies], method="tail", prob=(0.05, 0.95))
        if len(values) > 1:
            r_hat[varies] = array_stats.rhat(series[varies])
    if not np.ptp(chains.points, axis=(0, 1))[~density.blueprint.integer].all():
        bulk[:] = 1.0  # A chain that never moved has no variance for ArviZ to judge.
    return Drawn(sampler, density, chains, values, bulk, tail, r_hat)


def quantities_at(density: Density, points: np.ndarray) -> np.ndarray:
    """The main quantities for an array of points."""
    if (density.main.coordinate >= 0).all():
        return points[..., density.main.coordinate]
    flat = points.reshape(-1, points.shape[-1])
    return np.reshape([density.quantities(point) for point in flat], (*points.shape[:-1], -1))


class Target:
    """A space seen through its frames: what a sampler explores."""

    def __init__(self, space: Space, frames: Sequence[Frame], shaped: bool = True) -> None:
        self.space, self.frames, self.shaped = space, frames, shaped
        self.size = space.density.size
        self._overlay = Overlay(frames) if len(frames) > 1 else None
        # A second frame on top follows what earlier draws showed.
        self.outer = Frame(np.zeros(self.size), np.eye(self.size)) if self._overlay else frames[0]
        self._value = space.value()

    def _inner_value(self) -> Callable[[Vector], float]:
        return self._overlay.value(self._value) if self._overlay else self._value

    def value(self) -> Callable[[Vector], float]:
        inner, frame = self._inner_value(), self.outer
        return lambda standard: inner(frame.centre + frame.basis.dot(standard))

    def log_density(self, compiled: bool) -> LogDensity:
        function = self.space.log_density(compiled)
        if function is None:
            slope, axes = slope_from_values(self.value()), np.eye(self.size)
            return lambda standard: slope(standard, axes)
        return guarded(
            self._overlay.log_density(function) if self._overlay else function, self.outer
        )

    def is_near_normal(self) -> bool:
        value, rng = self.value(), np.random.default_rng(0)
        top, radius = value(np.zeros(self.size)), np.sqrt(self.size) + 2
        rays = rng.normal(size=(4, self.size))
        rays *= radius / np.linalg.norm(rays, axis=1, keepdims=True)
        drops = [(top - value(side * ray)) / (radius**2 / 2) for ray in rays for side in (1, -1)]
        return self.shaped and all(0.7 < drop < 1.4 for drop in drops)

    def starts(self, count: int, rng: np.random.Generator) -> Matrix:
        """Scattered points of finite density."""
        value, found = self.value(), []
        top = value(np.zeros(self.size))
        for _ in range(count):
            trials = (rng.normal(size=self.size) / 1.5**turn for turn in range(40))
            usable = (t for t in trials if isfinite(v := value(t)) and v > top - 10 - 2 * self.size)
            found.append(next(usable, np.zeros(self.size)))
        return np.array(found)

    def points(self, standard: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        flat = standard.reshape(-1, self.size)
        free = self.outer.centre + self.outer.basis.dot(flat.T).T
        if self._overlay:
            free = np.array([self._overlay.unfold(self._value, each, rng) for each in free])
        return self.space.points(free).reshape(standard.shape)

    def learn(self, standard: np.ndarray) -> None:
        self.outer, self.shaped = refitted(self.outer, standard.reshape(-1, self.size)), True


class Drawing:
    """Runs samplers on targets, and keeps the best result."""

    def __init__(self, goal: Goal, rng: np.random.Generator) -> None:
        self._goal, self._rng = goal, rng
        self._seconds = 0.0
        self._results: list[Drawn] = []

    def best_of(self, targets: Iterator[Target]) -> Drawn:
        """Try each target with ever more careful samplers, until one meets the goal."""
        kept: list[Target] = []
        for target in targets:
            kept.append(target)
            # Long steps suit a normal posterior, and kinks, for which no step is short enough.
            bold = target.is_near_normal() or target.space.density.has_kinks()
            accepts = (0.68, 0.9, 0.97) if bold else (self._goal.accept, 0.97)
            if target.space.smooth and self._with_nuts(target, accepts):
                return self._results[-1]
            if self._is_spent():
                break
        for target in kept[:1]:
            rough = not target.space.smooth or target.space.density.has_walls_or_jumps()
            sliceable = target.size <= _MOST_SLICED or not self._results
            tactics = [lambda t=target: self._with_slices(t)] if sliceable else []
            if target.space.smooth:
                tactics.insert(
                    len(tactics) if rough else 0, lambda t=target: self._with_nuts(t, (0.995,))
                )
            for tactic in tactics:
                if not (self._results and self._is_spent()) and tactic():
                    return self._results[-1]
        return self._best()

    def repeatedly(self, sampler: str, density: Density, run: Callable[[int], Chains]) -> Drawn:
        """For samplers that cannot go on from where they stopped: start again with more draws."""
        draws = ceil(1.5 * self._goal.ess)
        while True:
            drawn = diagnosed(sampler, density, run(draws))
            self._results.append(drawn)
            self._seconds += drawn.chains.work * (density.cost.seconds + 3e-5)
            if drawn.meets(self._goal) or self._is_spent() or draws >= MOST_DRAWS / 2:
                return self._best()
            draws = min(ceil(draws * self._shortfall(drawn)), MOST_DRAWS)

    def _best(self) -> Drawn:
        goal = self._goal
        return max(
            self._results,
            key=lambda d: (
                d.meets(goal),
                min(d.ess, goal.ess) / (1 + d.divergent / goal.divergent),
            ),
        )

    def _is_spent(self) -> bool:
        return self._seconds > self._goal.seconds

    def _shortfall(self, drawn: Drawn) -> float:
        return float(np.clip(1.25 * self._goal.ess / max(drawn.ess, 1), 1.3, 6))

    def _with_nuts(self, target: Target, accepts: Sequence[float]) -> bool:
        goal, density = self._goal, target.space.density
        cost, images = density.cost, len(target.frames)
        steps: float = (4 if target.size < 8 else 8 if target.size < 100 else 16) * (
            1 if target.shaped else 4
        )

        def run(accept: float, starts: Matrix, draws: int) -> Chains:
            nonlocal steps
            tune = goal.tune * (
                1
                if accept < 0.8 and target.is_near_normal()
                else 2
                if target.shaped and accept < 0.95
                else 5
            )
            turns = len(starts) * (draws + tune)
            compiled = density.compiles(steps * images * turns + goal.calls_ahead)
            each = images * ((cost.seconds_compiled if compiled else cost.seconds) + 1e-5)
            # A first run that needs far more steps than expected is stopped, to change tactics.
            allowed = min(max(12 * steps * turns * each, goal.seconds / 30), goal.seconds / 2)
            # NumPy frees the interpreter only while it works on long arrays.
            long = cost.entries > 4000 * cost.operations and not compiled and not goal.calls_ahead
            tuning = Tuning(
                draws,
                tune,
                accept,
                most_calls=int(max(allowed / each, 3 * steps * turns) / len(starts)),
                low_rank=not target.shaped and target.size <= 500,
                threads=min(len(starts), joblib.cpu_count()) if long else 1,
            )
            with threadpool_limits(1, "blas") if long else nullcontext():
                chains = samplers.nuts(target.log_density(compiled), starts, tuning, self._rng)
            steps = float(chains.statistics["n_steps"].mean())
            self._seconds += chains.work * each
            return chains

        # Each failure teaches the target its shape. Only divergences call for shorter steps.
        waiting, retries = list(accepts), 2
        while waiting:
            try:
                if self._extend("NUTS", target, partial(run, waiting[0])):
                    return True
            except RuntimeError:  # nutpie found no start with a finite gradient.
                return False
            divergent = self._results[-1].divergent
            if self._is_spent() or (divergent > 0.05 and density.has_walls_or_jumps()):
                break
            if divergent > goal.divergent or not retries:
                waiting.pop(0)
            else:
                retries -= 1
        return False

    def _with_slices(self, target: Target) -> bool:
        def run(starts: Matrix, draws: int) -> Chains:
            chains = samplers.slices(target.value(), starts, draws, 50, self._rng)
            each = target.space.density.cost.seconds / 2 + 1e-5
            self._seconds += chains.work * len(target.frames) * each
            return chains

        return any(
            self._extend("Slice", target, run)
            for _ in range(2)
            if not self._is_spent() or not self._results
        )

    def _extend(self, name: str, target: Target, run: Callable[[Matrix, int], Chains]) -> bool:
        """Lengthen the chains while that is all they need. If not, the target learns from them."""
        goal, density = self._goal, target.space.density
        before = self._seconds
        # Where draws are dear it is better to ask for too few, and top them up.
        dear = density.cost.seconds > 1.5e-4 and goal.draws == Goal.draws and target.size < 30
        standard = run(target.starts(goal.chains, self._rng), 450 if dear else goal.draws)
        chains = replace(standard, points=target.points(standard.points, self._rng))
        while True:
            drawn = diagnosed(name, density, chains)
            self._results.append(drawn)
            if drawn.meets(goal):
                return True
            length = chains.points.shape[1]
            more = min(ceil(length * (self._shortfall(drawn) - 1)), MOST_DRAWS - length)
            affordable = (goal.seconds - self._seconds) / (self._seconds - before) * length
            slow = chains.work > 40 * chains.points[..., 0].size
            fresh = len(self._results) == 1 and drawn.ess < goal.ess / (2 if slow else 5)
            stuck = length > 3 * goal.draws and drawn.ess < goal.ess * length / MOST_DRAWS / 2
            if (
                drawn.divergent > goal.divergent
                or fresh
                or stuck
                or min(more, affordable) < length / 5
            ):
                target.learn(standard.points)
                return False
            extra = run(standard.points[:, -1], int(min(more, affordable)))
            standard = standard.followed_by(extra)
            chains = chains.followed_by(
                replace(extra, points=target.points(extra.points, self._rng))
            )
