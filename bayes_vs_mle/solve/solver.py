"""The three methods on one density, each solved once and when first needed."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Literal

import numpy as np

from bayes_vs_mle.errors import InputError
from bayes_vs_mle.estimate import (
    Optimum,
    Solution,
    cut_opposite_peaks,
    empty_fit,
    higher_points,
    optimise,
    unverified,
)
from bayes_vs_mle.mcmc import Posterior, PosteriorChecks, SamplingGoal, sample_posterior
from bayes_vs_mle.model import Density, MismatchError, by_any_route, outermost, verify, verify_start
from bayes_vs_mle.numerics import Matrix, Vector
from bayes_vs_mle.results.estimate import METHODS, Method
from bayes_vs_mle.results.fit import Fit
from bayes_vs_mle.runtime import AttemptLog, quietly, silently
from bayes_vs_mle.solve.options import Options

_MOST_RESTARTS = 3  # of one method, from the others' points
_CHECKED_REACH = 2.5  # standard errors from the maximum
_REPLICATE_CHECKS = PosteriorChecks(
    every_tail=False,
    derived_moments=False,
    spare_draws=False,
    median_error=False,
    quantiles="weibull",
)


class Solver:
    """Each method has its own random stream, so its answer is the same alone or beside the others,
    unless their points refute it: a higher one restarts the MLE or the MAP.

    `like` is a solver of the same model on other data. Its maxima and cut-offs are then reused,
    and the checks that a single fit gets are spared.

    Each answer is checked against PyMC's own density. If that fails, `density` is replaced by a
    plainer one, and the answers given so far are solved again when next asked for.
    """

    def __init__(
        self,
        density: Density,
        options: Options,
        *,
        like: "Solver | None" = None,
        goal: SamplingGoal | None = None,
        stream: Sequence[int] = (),
    ) -> None:
        self.options, self._like, self._stream = options, like, stream
        self.goal = goal or SamplingGoal()
        self.goal = self.goal if options.ess is None else self.goal.for_ess(options.ess)
        self._better: dict[str, list[Vector]] = {"mle": [], "map": []}
        self._given = density

    @cached_property
    def density(self) -> Density:
        with quietly():
            return cut_opposite_peaks(self._given, self.rng("angles"), explore=self._like is None)

    def rng(self, purpose: str) -> np.random.Generator:
        key = (*self._stream, *purpose.encode())
        return np.random.default_rng(np.random.SeedSequence(self.options.seed, spawn_key=key))

    @cached_property
    def mle(self) -> Optimum:
        return self._checked("mle", lambda density: self._optimum(density, "mle"), Optimum)

    @cached_property
    def map(self) -> Optimum:
        return self._checked("map", lambda density: self._optimum(density, "map"), Optimum)

    @cached_property
    def posterior(self) -> Posterior:
        return self.sample(self.goal)

    def sample(self, goal: SamplingGoal) -> Posterior:
        while True:
            _ = self.map  # It may replace the density.
            found = self._checked("posterior", lambda each: self._sample(each, goal), Posterior)
            if not self._is_refuted("map", _spread_out(found)):
                return found

    def settle(self, methods: Sequence[Method] = METHODS) -> None:
        """Solve these methods until all have used one density, and none refutes another."""
        while not all(method in vars(self) for method in methods):
            for method in methods:
                getattr(self, method)
            solved = vars(self)
            for method, other in (("map", "mle"), ("mle", "map")):
                if other in solved and (solution := solved[other].solution):
                    peaks = [each.point for each in solution.maxima if each.status != "unbounded"]
                    self._is_refuted(
                        method, solution.marginal.fill(np.array(peaks)) if peaks else None
                    )
            if "posterior" in solved:
                self._is_refuted("mle", _spread_out(solved["posterior"]))

    def _is_refuted(self, method: str, points: Matrix | None) -> bool:
        """If one of `points` is higher than this method's answer, that is forgotten."""
        solution = vars(self)[method].solution if method in vars(self) else None
        if solution is None or points is None or len(self._better[method]) >= _MOST_RESTARTS:
            return False
        with silently():
            found = higher_points(solution, points)
        self._better[method] += found
        for stale in [method, *["posterior"] * (method == "map")] if found else ():
            vars(self).pop(stale, None)
        return bool(found)

    def confirm(self, point: np.ndarray) -> bool:
        """Check the likelihood at a point that data are to be simulated from. False if that has
        replaced the density."""
        with quietly():
            routed = by_any_route(
                self.density, lambda density: verify(density, "mle", [density.turned(point)])
            )
        if routed.error:
            raise InputError(f"the model's density could not be confirmed: {routed.error}")
        return not self._replace(routed.density)

    def follow(self, other: "Solver") -> None:
        """Take the route that the checks of `other` have led it to."""
        form = other.density.form
        taken = {route: True for route in ("plain", "differences") if getattr(form, route)}
        self._replace(self.density.in_form(**taken))

    def _checked[Result](
        self, method: Method, solve: Callable[[Density], Result], empty: Callable[[Fit], Result]
    ) -> Result:
        def job(density: Density) -> Result:
            if self._like is None:
                verify_start(density)
            return solve(density)

        def notify(plainer: Density, error: Exception) -> None:
            # A crash in the sampler casts no doubt on the optima, which have been checked.
            if method != "posterior" or isinstance(error, MismatchError):
                self._replace(plainer)

        if self._like is not None:
            self._like.settle(["map" if method == "posterior" else method])
            self.follow(self._like)
        with quietly():
            routed = by_any_route(self.density, job, notify)
        if routed.result is None:
            reason, log = unverified(method, routed.error), AttemptLog(routed.attempts)
            return empty(empty_fit(routed.density, self.options.level, reason, log))
        return routed.result

    def _replace(self, density: Density) -> bool:
        is_new, self.density = density is not self.density, density
        for method in METHODS if is_new else ():
            vars(self).pop(method, None)
        return is_new

    def _optimum(self, density: Density, method: Literal["mle", "map"]) -> Optimum:
        options, like = self.options, getattr(self._like, method, None)
        how = options.level, self.rng(method), options.profile, like, self._better[method]
        if options.reml and method == "mle":
            density = density.in_form(restricted=True)
        optimum = optimise(density, method, *how)
        if (solution := optimum.solution) is not None:
            # Beside a pole, differences cannot check a gradient.
            around = (
                None
                if like or solution.best.status == "unbounded"
                else _beyond_the_limits(solution)
            )
            verify(density, method, [solution.point], around)
        return optimum

    def _sample(self, density: Density, goal: SamplingGoal) -> Posterior:
        options, checks = self.options, _REPLICATE_CHECKS if self._like else PosteriorChecks()
        how = options.level, options.interval, self.rng("posterior"), goal, checks
        posterior = sample_posterior(density, self.map.solution, *how)
        if (sample := posterior.sample) is not None:
            points = sample.chains.points.reshape(sample.count, -1)
            chosen = [points[-1]] if self._like else outermost(density, points)
            verify(sample.density, "posterior", chosen)
        return posterior


def _spread_out(posterior: Posterior) -> Matrix | None:
    """The draws, in an order in which any first few come from all over the chains."""
    if (sample := posterior.sample) is None:
        return None
    return np.random.default_rng(0).permutation(sample.chains.points.reshape(sample.count, -1))


def _beyond_the_limits(solution: Solution) -> list[Vector]:
    """Two points on opposite sides of the maximum, a little further out than its intervals."""
    best, marginal = solution.best, solution.marginal
    if best.hessian is None or solution.diagnosis.unidentified:
        return []
    ends = best.point + np.outer([-_CHECKED_REACH, _CHECKED_REACH], best.hessian.basis.sum(axis=1))
    points = np.tile(solution.point, (2, 1))
    points[:, marginal.kept] = np.where(marginal.objective.on_bound(ends), best.point, ends)
    return list(points)
