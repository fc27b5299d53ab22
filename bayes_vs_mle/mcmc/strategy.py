"""Draw until the diagnostics pass, trying ever more careful samplers, within a budget."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from math import ceil, pi
from typing import Any

import numpy as np

from bayes_vs_mle.mcmc.importance import ImportanceSampler
from bayes_vs_mle.mcmc.independence import IndependenceSampler
from bayes_vs_mle.mcmc.nutpie_nuts import NoStartError, NutsSettings, Trajectory, nuts
from bayes_vs_mle.mcmc.preconditioned import PreconditionedDensity
from bayes_vs_mle.mcmc.pymc_steps import slice_sample
from bayes_vs_mle.mcmc.sample import Chains, Sample, SamplingGoal, diagnosed
from bayes_vs_mle.model import Density
from bayes_vs_mle.numerics import Matrix
from bayes_vs_mle.runtime import AttemptLog, workers_for

_MOST_SLICED, _MOST_TRUNCATED, _MOST_LOW_RANK = 12, 1000, 500  # coordinates
# A quarter of a normal density's orbit ends independent of its start, so one step can suffice. A
# large logistic regression is then sampled in a quarter of the time; three steps suit a hierarchy.
_ONE_STEP, _THREE_STEPS = Trajectory(0.5, pi / 2, depth=1), Trajectory(0.75, 1.0, depth=2)
_ONE_STEP_DEPARTURE, _THREE_STEP_DEPARTURE, _FEWEST_FOR_THREE = 0.5, 4.0, 6
_LONG, _MEDIUM, _SHORT, _SHORTEST = map(Trajectory, (0.68, 0.9, 0.97, 0.995))  # steps
_ONE_STEP_TUNING, _LOW_ACCEPTANCE = 30, 0.8  # tuning steps; an acceptance that needs less tuning
_RETRIES = 2  # of one trajectory, each with a preconditioner refitted to the last one's draws
_MOST_DIVERGENT = 0.05  # a share of divergences that, at a constraint or jump, no step size cures
_EXTENSION, _EXTENSION_RANGE = 1.25, (1.3, 6.0)  # a margin on the ESS; factors on the length
_OVERRUN, _LONG_TRAJECTORY = 12, 40  # times the expected work that ends a run; gradients a draw
_RUN_SHARES = (1 / 30, 1 / 2)  # of the budget: the least and the most that one run is allowed
_POOR, _POOR_IF_COSTLY, _LEAST_ESS_SHARE = 0.2, 0.5, 1 / 8  # ESS, as a share of the goal or draws
RESAMPLING, INDEPENDENCE = "importance resampling", "independence Metropolis"
_HEAVIEST, _LEAST_PROPOSED_SHARE = 60, 0.04  # a weight over their mean; ESS over the draws
_BRIEF_SHARE, _RESAMPLING_SHARE = 1 / 120, 1 / 16  # of the budget
_FITTED_ESS, _LEAST_FITTED_ESS = 5000, 200  # of the weights, before any draw
_RESAMPLING_RUNS, _RESAMPLED_DRAWS = 3, 4.0  # draws are cheap there: a multiple of the ESS
_SPARE_SHARE, _DRAW_SECONDS = 1 / 3, 2e-5  # of the time spent otherwise; for keeping one draw
_STEP_SECONDS = 1e-5  # of PyMC's own samplers for each evaluation, estimated

type _Run = Callable[[Matrix, int], Chains]


class Strategy:
    """One posterior's runs. `_target` is what the next starts from; it learns from each failure."""

    def __init__(self, goal: SamplingGoal, rng: np.random.Generator, log: AttemptLog) -> None:
        self.goal, self.rng, self._log = goal, rng, log
        self._seconds, self._gradients = 0.0, 0
        self._samples: list[Sample] = []
        self._target: PreconditionedDensity

    def best_of(self, targets: Iterable[PreconditionedDensity]) -> Sample:
        """NUTS on each form of the posterior in turn, then the last resorts on the first."""
        first = None
        for target in targets:
            self._target = target
            if target.space.smooth and self._with_nuts(self._trajectories()):
                return self._samples[-1]
            first = first or self._target
            if self._is_spent():
                break
        self._target = target = first or target
        # The shortest steps rid a horseshoe of most divergences, but do not help at a constraint.
        resorts: list[Any] = [partial(self._with_nuts, [_SHORTEST])] * target.space.smooth
        if target.size <= _MOST_SLICED or not self._samples:
            resorts.insert(0 if _is_not_smooth(target.space.density) else 1, self._with_slices)
        for resort in resorts:
            if self._is_spent() or resort():
                break
        return self._best()

    def briefly(self, target: PreconditionedDensity) -> Sample | None:
        """NUTS with no second thoughts, where another sampler stands ready. None if it cannot
        start."""
        goal, self._target = self.goal, target
        self.goal = replace(goal, seconds=_BRIEF_SHARE * goal.seconds)
        trajectories = self._trajectories()
        count = 1 + sum(each.is_truncated for each in trajectories)
        self._with_nuts(trajectories[:count], retries=0)
        self.goal = goal
        return self._samples[-1] if self._samples else None

    def resampled(self, sampler: ImportanceSampler) -> Sample | None:
        """None if the mixture cannot be made to fit."""
        goal, density = self.goal, sampler.geometry.marginal.density
        deadline = sampler.seconds + _RESAMPLING_SHARE * goal.seconds
        ess, draws = _FITTED_ESS, max(ceil(_RESAMPLED_DRAWS * goal.ess / goal.chains), goal.draws)
        for _ in range(_RESAMPLING_RUNS):
            sampler.adapt(ess, (sampler.seconds + deadline) / 2)
            if not (sampler.ess >= _LEAST_FITTED_ESS and sampler.seconds < deadline):
                break
            chains = sampler.chains(goal.chains, draws, (deadline - sampler.seconds) / 2)
            sample = self._diagnosed(RESAMPLING, RESAMPLING, density, chains)
            if sample.meets(goal):
                return sample
            ess, draws = 2 * ess, min(ceil(draws * self._shortfall(sample)), self.goal.most_draws)
        self._log.record(RESAMPLING, f"given up, with weights worth {sampler.ess:,.0f} points")
        return None

    def independently(self, sampler: IndependenceSampler, density: Density) -> Sample | None:
        """None if the proposal fits too poorly."""
        goal = self.goal
        chains = self._counted(sampler.chains(goal.chains, goal.draws), sampler.seconds)
        while True:
            sample = self._diagnosed(INDEPENDENCE, INDEPENDENCE, density, chains)
            if sampler.heaviest > _HEAVIEST or sample.ess < _LEAST_PROPOSED_SHARE * sample.count:
                self._samples.clear()
                return None
            length = chains.points.shape[1]
            if sample.meets(goal) or self._is_spent() or length >= goal.most_draws:
                return sample
            # The proposal has improved, so the chains are at most doubled.
            more = sampler.chains(goal.chains, ceil(length * min(self._shortfall(sample) - 1, 1)))
            chains = chains.followed_by(self._counted(more, sampler.seconds))

    def repeatedly(self, sampler: str, density: Density, run: Callable[[int], Chains]) -> Sample:
        """For samplers that cannot go on from where they stopped: start again with more draws."""
        draws = ceil(1.5 * self.goal.ess)
        while True:
            chains = self._counted(run(draws), density.seconds + 3 * _STEP_SECONDS)
            sample = self._diagnosed(sampler, sampler, density, chains)
            if sample.meets(self.goal) or self._is_spent() or draws >= self.goal.most_draws / 2:
                return self._best()
            draws = min(ceil(draws * self._shortfall(sample)), self.goal.most_draws)

    def _trajectories(self) -> list[Trajectory]:
        """From the quickest that may suit the target to the most careful."""
        # Long steps suit a normal posterior, and kinks, for which no step is short enough.
        target, usual = self._target, [_LONG, _MEDIUM, _SHORT]
        if target.space.density.kinks_and_constraints[0]:
            return usual
        if not target.is_near_normal():
            return [Trajectory(self.goal.accept), _SHORT]
        departure, short = target.departure(), []
        if departure < _ONE_STEP_DEPARTURE:
            short = [_ONE_STEP]
        elif departure < _THREE_STEP_DEPARTURE and target.size >= _FEWEST_FOR_THREE:
            short = [_THREE_STEPS]
        # Short paths never reach a far tail, and no diagnostic would show it.
        safe = short and target.size <= _MOST_TRUNCATED and target.has_light_tails()
        return short + usual if safe else usual

    def _with_nuts(self, trajectories: Sequence[Trajectory], retries: int = _RETRIES) -> bool:
        goal, size, density = self.goal, self._target.size, self._target.space.density
        length: float = 4 if size < 8 else 8 if size < 100 else 16  # of a trajectory, as expected
        length *= (1 if self._target.shaped else 4) * (2 if density.kinks_and_constraints[0] else 1)

        def run(trajectory: Trajectory, starts: Matrix, draws: int) -> Chains:
            nonlocal length
            target = self._target
            tune = goal.tune * (2 if target.shaped and trajectory.accept < _SHORT.accept else 5)
            if trajectory.accept < _LOW_ACCEPTANCE and target.is_near_normal():
                tune = min(goal.tune, _ONE_STEP_TUNING) if trajectory is _ONE_STEP else goal.tune
            calls = min(length, 2**trajectory.depth - 1) * len(starts) * (draws + tune)
            self._target = target = target.prepared(calls + self._gradients + goal.calls_ahead)
            # A run that needs far more steps than expected is stopped, to try something else.
            seconds = calls * target.seconds
            allowed = np.clip(_OVERRUN * seconds, *np.multiply(_RUN_SHARES, goal.seconds))
            most_calls = int(max(allowed / target.seconds, 3 * calls) / len(starts))
            low_rank = not target.shaped and size <= _MOST_LOW_RANK
            workers = workers_for(seconds)
            settings = NutsSettings(trajectory, draws, tune, most_calls, low_rank, workers)
            chains = nuts(target.log_density(), starts, settings, self.rng)
            self._gradients += chains.work
            length = length if trajectory.is_truncated else chains.statistics["n_steps"].mean()
            return self._counted(chains, target.seconds)

        waiting = list(trajectories)
        while waiting:
            trajectory, step = waiting[0], f"NUTS {waiting[0]}"
            try:
                each = min(length, 2**trajectory.depth - 1) * self._target.seconds + _DRAW_SECONDS
                more = min(int(_SPARE_SHARE * goal.spent / each / goal.chains), 2 * goal.draws)
                how = trajectory.is_truncated, more
                if self._extend("NUTS", step, partial(run, trajectory), *how):
                    return True
            except NoStartError:
                self._log.record(step, "found no start with a finite gradient")
                break
            divergent = self._samples[-1].divergent
            if self._is_spent() or (divergent > _MOST_DIVERGENT and _is_not_smooth(density)):
                break
            if trajectory.is_truncated or divergent > goal.divergent or not retries:
                waiting.pop(0)  # Only divergences call for shorter steps at once.
            else:
                retries -= 1
        return False

    def _with_slices(self) -> bool:
        def run(starts: Matrix, draws: int) -> Chains:
            calls = 3 * starts.size * draws + self.goal.calls_ahead
            self._target = target = self._target.prepared(calls)
            chains = slice_sample(target.value, starts, draws, self.rng)
            each = target.space.seconds / 2 + _STEP_SECONDS
            return self._counted(chains, len(target.peaks) * each)

        turns = (turn for turn in range(_RETRIES) if not self._is_spent())
        return any(self._extend("Slice", "slice sampling", run) for _ in turns)

    def _extend(
        self, sampler: str, step: str, run: _Run, truncated: bool = False, spare: int = 0
    ) -> bool:
        """Lengthen the chains while that is all they need. If not, the preconditioner is refitted
        to them, unless `truncated` trajectories are the likely cause. `spare` draws go beyond
        the goal's."""
        goal, density, before = self.goal, self._target.space.density, self._seconds
        standard = run(self._target.starts(goal.chains, self.rng), goal.draws + spare)
        chains = self._target.placed(standard, self.rng)
        while not (sample := self._diagnosed(sampler, step, density, chains)).meets(goal):
            length = chains.points.shape[1]
            affordable = (goal.seconds - self._seconds) / (self._seconds - before) * length
            wanted = ceil(length * (self._shortfall(sample) - 1))
            more = int(min(wanted, self.goal.most_draws - length, affordable))
            # A poor first run is cheaper to refit than to lengthen, more so if draws are costly.
            least = _POOR_IF_COSTLY if chains.work > _LONG_TRAJECTORY * sample.count else _POOR
            poor = len(self._samples) == 1 and sample.ess < goal.ess * least
            stuck = length > 3 * goal.draws and sample.ess < goal.ess * length / goal.most_draws / 2
            correlated = truncated and sample.ess < sample.count * _LEAST_ESS_SHARE
            diverges, unaffordable = sample.divergent > goal.divergent, more < length / 5
            if diverges or poor or stuck or correlated or unaffordable:
                self._target = self._target if truncated else self._target.refitted(standard.points)
                return False
            extra = run(standard.points[:, -1], more)
            standard = standard.followed_by(extra)
            chains = chains.followed_by(self._target.placed(extra, self.rng))
        return True

    def _counted(self, chains: Chains, seconds_each: float) -> Chains:
        self._seconds += chains.work * seconds_each
        self._log.evaluations += chains.work
        return chains

    def _diagnosed(self, sampler: str, step: str, density: Density, chains: Chains) -> Sample:
        self._samples.append(sample := diagnosed(sampler, density, chains))
        outcome = f"{sample.count:,} draws, ESS {sample.ess:,.0f}, R-hat {sample.worst_r_hat:.3f}"
        outcome += f", {chains.divergences:,} divergent"
        self._log.record(step + ", centred" * density.form.centred, outcome)
        return sample

    def best(self) -> Sample | None:
        """Of the runs so far."""
        return self._best() if self._samples else None

    def _best(self) -> Sample:
        def merit(sample: Sample) -> tuple[bool, float]:
            penalty = 1 + sample.divergent / self.goal.divergent
            return sample.meets(self.goal), min(sample.ess, self.goal.ess) / penalty

        return max(self._samples, key=merit)

    def _is_spent(self) -> bool:
        return self._seconds > self.goal.seconds

    def _shortfall(self, sample: Sample) -> float:
        return float(np.clip(_EXTENSION * self.goal.ess / max(sample.ess, 1), *_EXTENSION_RANGE))


def _is_not_smooth(density: Density) -> bool:
    return density.kinks_and_constraints[1] > 0 or density.has_jumps("posterior")
