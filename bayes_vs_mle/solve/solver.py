"""The three methods on one density, each solved once and when first needed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm

from bayes_vs_mle.density.density import Density
from bayes_vs_mle.errors import InputError, check_count, check_level
from bayes_vs_mle.problem import Problem
from bayes_vs_mle.results.estimate import IntervalKind
from bayes_vs_mle.solve.diagnosis import Goal
from bayes_vs_mle.solve.optimum import Optimum, ProfileChoice, optimise
from bayes_vs_mle.solve.posterior import Posterior, sample

type Target = pm.Model | Problem


@dataclass(frozen=True)
class Options:
    """The arguments that `compare` and its relatives share."""

    level: float = 0.95
    seed: int = 0
    start: Mapping[str, Any] | None = None
    latent: Sequence[str] | None = None
    potentials: Mapping[str, str] | None = None
    profile: ProfileChoice = None
    interval: IntervalKind = "equal-tailed"

    def __post_init__(self) -> None:
        object.__setattr__(self, "level", check_level(self.level))
        object.__setattr__(self, "seed", check_count("seed", self.seed))
        if isinstance(self.profile, str):
            object.__setattr__(self, "profile", [self.profile])
        if self.interval not in ("equal-tailed", "hdi"):
            raise InputError(f"interval must be 'equal-tailed' or 'hdi'; got {self.interval!r}")


def read_target(target: Target, options: Options) -> Density:
    """The density of a model or a problem."""
    start, latent = options.start, options.latent
    if isinstance(target, Problem):
        start = {**(target.start or {}), **(start or {})}
        latent = target.latent if latent is None else latent
        target = target.model()
    if not isinstance(target, pm.Model):
        raise InputError(f"expected a pm.Model or a Problem; got {type(target).__name__}")
    with np.errstate(all="ignore"):
        density = Density.of(target, start=start, latent=latent, potentials=options.potentials)
    known = {*density.main.labels, *density.main.slices}
    for name in options.profile if isinstance(options.profile, Sequence) else ():
        if name not in known:
            raise InputError(f"profile names {name!r}, which is not a parameter or Deterministic")
    return density


class Solver:
    """Each method has its own random stream, so its answer is the same alone or beside the others.

    `like` is a solver of the same model on other data. Its peaks are then the only starts, unless
    it found several, and its calibration is reused.
    """

    def __init__(
        self,
        density: Density,
        options: Options,
        *,
        like: "Solver | None" = None,
        goal: Goal | None = None,
        stream: Sequence[int] = (),
    ) -> None:
        self.density, self.options = density, options
        self._like, self._goal, self._stream = like, goal, stream

    def rng(self, purpose: str) -> np.random.Generator:
        key = (*self._stream, *purpose.encode())
        return np.random.default_rng(np.random.SeedSequence(self.options.seed, spawn_key=key))

    def _optimum(self, method: Any) -> Optimum:
        known: Optimum | None = getattr(self._like, method, None)
        search = known.mode.search if known and known.mode else None
        with np.errstate(all="ignore"):
            return optimise(
                self.density,
                method,
                self.options.level,
                self.rng(method),
                profile=self.options.profile,
                hints=search.peaks[:4] if search else (),
                thorough=not search or search.is_rugged,
                calibration=known.calibration if known else None,
            )

    @cached_property
    def mle(self) -> Optimum:
        return self._optimum("mle")

    @cached_property
    def map(self) -> Optimum:
        return self._optimum("map")

    @cached_property
    def posterior(self) -> Posterior:
        return self.sample(self._goal)

    def sample(self, goal: Goal | None) -> Posterior:
        with np.errstate(all="ignore"):
            return sample(
                self.density,
                self.map.mode,
                self.options.level,
                self.rng("posterior"),
                interval=self.options.interval,
                goal=goal,
                thorough=self._like is None,
            )
