"""The three methods on one density, each solved once and when first needed."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Literal

import numpy as np

from bayes_vs_mle.errors import InputError
from bayes_vs_mle.estimate import Mode, Optimum, empty_fit, optimise, unverified
from bayes_vs_mle.mcmc import Posterior, SamplingGoal, sample_posterior
from bayes_vs_mle.model import Density, MismatchError, fallback, outermost, verify, verify_start
from bayes_vs_mle.results.estimate import METHODS, Method
from bayes_vs_mle.results.fit import Fit
from bayes_vs_mle.runtime import quietly
from bayes_vs_mle.solve.options import Options

_CHECKED_REACH = 2.5  # standard errors from the peak


class Solver:
    """Each method has its own random stream, so its answer is the same alone or beside the others.

    `like` is a solver of the same model on other data. Its peaks are then the only starts, unless
    it found several, and its calibration is reused.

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
        self.density, self.options = density, options
        self._like, self._goal, self._stream = like, goal, stream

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
        return self.sample(self._goal)

    def sample(self, goal: SamplingGoal | None) -> Posterior:
        _ = self.map  # It may replace the density.
        return self._checked("posterior", lambda density: self._sample(density, goal), Posterior)

    def settle(self, methods: Sequence[Method] = METHODS) -> None:
        """Solve these methods until all have used one density."""
        while not all(method in vars(self) for method in methods):
            for method in methods:
                getattr(self, method)

    def confirm(self, point: np.ndarray) -> bool:
        """Check the likelihood at a point that data are to be simulated from. False if that has
        replaced the density."""
        try:
            with quietly():
                verify(self.density, "mle", [point])
        except MismatchError as error:
            if (plainer := fallback(self.density, error)) is None:
                raise InputError(f"the model's density could not be confirmed: {error}") from None
            self._replace(plainer)
            return False
        return True

    def follow(self, other: "Solver") -> None:
        """Take the route that the checks of `other` have led it to."""
        form = other.density.blueprint.form
        taken = {route: True for route in ("plain", "differences") if getattr(form, route)}
        self._replace(self.density.in_form(**taken))

    def _checked[Result](
        self, method: Method, solve: Callable[[Density], Result], empty: Callable[[Fit], Result]
    ) -> Result:
        if self._like is not None:
            self._like.settle(["map" if method == "posterior" else method])
            self.follow(self._like)
        density = self.density
        with quietly():
            while True:
                try:
                    if self._like is None:
                        verify_start(density)
                    return solve(density)
                except Exception as error:
                    plainer = fallback(density, error)
                    if plainer is None:
                        finding = unverified(method, error)
                        return empty(empty_fit(density, method, self.options.level, finding))
                    density = plainer
                    # A crash in the sampler casts no doubt on the optima, which have been checked.
                    if method != "posterior" or isinstance(error, MismatchError):
                        self._replace(density)

    def _replace(self, density: Density) -> None:
        if density is not self.density:
            self.density = density
            for method in METHODS:
                vars(self).pop(method, None)

    def _optimum(self, density: Density, method: Literal["mle", "map"]) -> Optimum:
        known: Optimum | None = getattr(self._like, method, None)
        search = known.mode.search if known and known.mode else None
        optimum = optimise(
            density,
            method,
            self.options.level,
            self.rng(method),
            profile=self.options.profile,
            hints=search.peaks[:4] if search else (),
            thorough=not search or search.is_rugged,
            calibration=known.calibration if known else None,
        )
        if (mode := optimum.mode) is not None:
            peak = mode.marginal.expand(mode.peak.point)
            verify(density, method, [peak], None if self._like else _beyond_the_limits(mode))
        return optimum

    def _sample(self, density: Density, goal: SamplingGoal | None) -> Posterior:
        posterior = sample_posterior(
            density,
            self.map.mode,
            self.options.level,
            self.rng("posterior"),
            interval=self.options.interval,
            goal=goal,
            thorough=self._like is None,
        )
        if (drawn := posterior.drawn) is not None:
            points = drawn.chains.points.reshape(-1, drawn.density.size)
            chosen = [points[-1]] if self._like else outermost(density, points)
            verify(drawn.density, "posterior", chosen)
        return posterior


def _beyond_the_limits(mode: Mode) -> list[np.ndarray]:
    """Two points on opposite sides of the peak, a little further out than its intervals."""
    peak, marginal = mode.peak, mode.marginal
    if peak.curvature is None or mode.unidentified:
        return []
    step = _CHECKED_REACH * peak.curvature.basis.sum(axis=1)
    points = [marginal.expand(peak.point).copy() for _ in range(2)]
    for point, end in zip(points, (peak.point - step, peak.point + step), strict=True):
        point[marginal.kept] = np.where(marginal.surface.on_bound(end), peak.point, end)
    return points
