"""Draw until the diagnostics pass, changing tactics when they fail, within a budget."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import ceil, pi

import numpy as np

from bayes_vs_mle.mcmc import samplers
from bayes_vs_mle.mcmc.preconditioned import PreconditionedDensity
from bayes_vs_mle.mcmc.sample import Sample, SamplingGoal, diagnosed
from bayes_vs_mle.mcmc.samplers import Chains, Stride, Tuning
from bayes_vs_mle.model import Density
from bayes_vs_mle.numerics import Matrix
from bayes_vs_mle.runtime import workers_for

MOST_DRAWS = 25_000  # in each chain
_MOST_SLICED = 12
_MOST_HASTY = 1000  # coordinates
_DEAR_SECONDS = 1.5e-4  # for one gradient
# A quarter of a normal density's orbit ends independent of its start, so one step can suffice.
_ONE_STEP = Stride(0.5, longest=pi / 2, depth=1)
_THREE_STEPS = Stride(0.75, longest=1.0, depth=2)


class Drawing:
    """Runs samplers on targets, and keeps the best result."""

    def __init__(self, goal: SamplingGoal, rng: np.random.Generator) -> None:
        self._goal, self._rng = goal, rng
        self._seconds, self._calls = 0.0, 0
        self._results: list[Sample] = []

    def best_of(self, targets: Iterator[PreconditionedDensity]) -> Sample:
        """Try each target with ever more careful samplers, until one meets the goal."""
        kept: list[PreconditionedDensity] = []
        for target in targets:
            kept.append(target)
            if target.space.smooth and self._with_nuts(target, self._strides(target)):
                return self._results[-1]
            if self._is_spent():
                break
        target = kept[0]
        sliceable = target.size <= _MOST_SLICED or not self._results
        tactics = [partial(self._with_slices, target)] * sliceable
        if target.space.smooth:
            # Against a wall or a jump, shorter steps are the less promising of the two.
            position = len(tactics) if target.space.density.has_constraints_or_jumps() else 0
            tactics.insert(position, partial(self._with_nuts, target, [Stride(0.995)]))
        for tactic in tactics:
            if not (self._results and self._is_spent()) and tactic():
                return self._results[-1]
        return self._best()

    def _strides(self, target: PreconditionedDensity) -> list[Stride]:
        """From the quickest that may suit the target to the most careful."""
        # Long steps suit a normal posterior, and kinks, for which no step is short enough.
        bold = [Stride(0.68), Stride(0.9), Stride(0.97)]
        if target.space.density.has_kinks():
            return bold
        if not target.is_near_normal():
            return [Stride(self._goal.accept), Stride(0.97)]
        departure = target.departure()
        truncated = _ONE_STEP if departure < 0.5 else _THREE_STEPS
        gains = departure < 0.5 or (departure < 4 and target.size > 5)
        # Short paths never reach a far tail, and no diagnostic would show it.
        safe = gains and target.size <= _MOST_HASTY and target.has_light_tails()
        return [truncated, *bold] if safe else bold

    def repeatedly(self, sampler: str, density: Density, run: Callable[[int], Chains]) -> Sample:
        """For samplers that cannot go on from where they stopped: start again with more draws."""
        draws = ceil(1.5 * self._goal.ess)
        while True:
            drawn = diagnosed(sampler, density, run(draws))
            self._results.append(drawn)
            self._seconds += drawn.chains.work * (density.cost.seconds + 3e-5)
            if drawn.meets(self._goal) or self._is_spent() or draws >= MOST_DRAWS / 2:
                return self._best()
            draws = min(ceil(draws * self._shortfall(drawn)), MOST_DRAWS)

    def _best(self) -> Sample:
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

    def _shortfall(self, drawn: Sample) -> float:
        return float(np.clip(1.25 * self._goal.ess / max(drawn.ess, 1), 1.3, 6))

    def _with_nuts(self, target: PreconditionedDensity, strides: Sequence[Stride]) -> bool:
        goal, density = self._goal, target.space.density
        usual: float = 4 if target.size < 8 else 8 if target.size < 100 else 16
        usual *= (1 if target.shaped else 4) * (2 if density.has_kinks() else 1)

        def run(stride: Stride, starts: Matrix, draws: int) -> Chains:
            nonlocal usual
            tune = goal.tune * (2 if target.shaped and stride.accept < 0.95 else 5)
            if stride.accept < 0.8 and target.is_near_normal():
                tune = min(goal.tune, 30) if stride is _ONE_STEP else goal.tune
            calls = min(usual, 2**stride.depth - 1) * len(starts) * (draws + tune)
            each = target.prepare(calls + self._calls + goal.calls_ahead)
            # A first run that needs far more steps than expected is stopped, to change tactics.
            allowed = min(max(12 * calls * each, goal.seconds / 30), goal.seconds / 2)
            tuning = Tuning(
                draws,
                tune,
                stride,
                most_calls=int(max(allowed / each, 3 * calls) / len(starts)),
                low_rank=not target.shaped and target.size <= 500,
                workers=workers_for(calls * each),
            )
            chains = samplers.nuts(target.log_density(), starts, tuning, self._rng)
            self._calls += chains.work
            if not stride.is_truncated:
                usual = float(chains.statistics["n_steps"].mean())
            self._seconds += chains.work * each
            return chains

        # Each failure teaches the target its shape. Only divergences call for shorter steps.
        waiting, retries = list(strides), 2
        while waiting:
            truncated = waiting[0].is_truncated
            try:
                if self._extend("NUTS", target, partial(run, waiting[0]), truncated):
                    return True
            except samplers.NoStartError:
                return False
            divergent = self._results[-1].divergent
            if self._is_spent() or (divergent > 0.05 and density.has_constraints_or_jumps()):
                break
            if truncated or divergent > goal.divergent or not retries:
                waiting.pop(0)
            else:
                retries -= 1
        return False

    def _with_slices(self, target: PreconditionedDensity) -> bool:
        def run(starts: Matrix, draws: int) -> Chains:
            target.prepare(3 * starts.size * draws + self._goal.calls_ahead)
            chains = samplers.slices(target.value(), starts, draws, 50, self._rng)
            each = target.space.density.cost.seconds / 2 + 1e-5
            self._seconds += chains.work * len(target.frames) * each
            return chains

        return any(
            self._extend("Slice", target, run)
            for _ in range(2)
            if not self._is_spent() or not self._results
        )

    def _extend(
        self,
        name: str,
        target: PreconditionedDensity,
        run: Callable[[Matrix, int], Chains],
        truncated: bool = False,
    ) -> bool:
        """Lengthen the chains while that is all they need. If not, the target learns from them,
        unless the sampler was `truncated` and so is itself the likely cause."""
        goal, density = self._goal, target.space.density
        before = self._seconds
        # Where draws are dear it is better to ask for too few, and top them up.
        costly = (
            density.cost.seconds > _DEAR_SECONDS
            and goal.draws == SamplingGoal.draws
            and target.size < 30
        )
        standard = run(target.starts(goal.chains, self._rng), 450 if costly else goal.draws)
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
                or (truncated and drawn.ess < drawn.values[..., 0].size / 8)
                or min(more, affordable) < length / 5
            ):
                if not truncated:
                    target.learn(standard.points)
                return False
            extra = run(standard.points[:, -1], int(min(more, affordable)))
            standard = standard.followed_by(extra)
            chains = chains.followed_by(
                replace(extra, points=target.points(extra.points, self._rng))
            )
