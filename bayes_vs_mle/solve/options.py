"""What is to be solved, and the arguments that say how."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import pymc as pm

from bayes_vs_mle.catalogue.problem import Problem
from bayes_vs_mle.errors import InputError, check_count, check_level
from bayes_vs_mle.estimate import ProfileChoice
from bayes_vs_mle.model import Density, verified_density
from bayes_vs_mle.results.estimate import IntervalKind
from bayes_vs_mle.runtime import quietly

type Target = pm.Model | Problem

_LEAST_ESS, _MOST_ESS = 100, 100_000


class Arguments(TypedDict, total=False):
    """The keywords that every solving function takes; `Options` holds their defaults."""

    level: float
    seed: int
    start: Mapping[str, Any] | None
    latent: Sequence[str] | None
    potentials: Mapping[str, str] | None
    profile: ProfileChoice
    interval: IntervalKind
    ess: int | None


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
    ess: int | None = None  # None leaves each job its own: 1,000 for a single posterior

    def __post_init__(self) -> None:
        object.__setattr__(self, "level", check_level(self.level))
        object.__setattr__(self, "seed", check_count("seed", self.seed))
        if self.ess is not None:
            object.__setattr__(self, "ess", ess := check_count("ess", self.ess))
            if not _LEAST_ESS <= ess <= _MOST_ESS:
                raise InputError(f"ess must be from {_LEAST_ESS} to {_MOST_ESS:,}; got {ess:,}")
        if isinstance(self.profile, str):
            object.__setattr__(self, "profile", [self.profile])
        if self.interval not in ("equal-tailed", "hdi"):
            raise InputError(f"interval must be 'equal-tailed' or 'hdi'; got {self.interval!r}")


def read_target(target: Target, options: Options) -> Density:
    """The density of a model or a problem."""
    start, latent, potentials = options.start, options.latent, options.potentials
    if isinstance(target, Problem):
        start = {**(target.start or {}), **(start or {})}
        latent = target.latent if latent is None else latent
        target = target.model()
    if not isinstance(target, pm.Model):
        raise InputError(f"expected a pm.Model or a Problem; got {type(target).__name__}")
    with quietly():
        density = verified_density(target, start=start, latent=latent, potentials=potentials)
    known = {*density.main.labels, *density.main.slices}
    for name in options.profile if isinstance(options.profile, Sequence) else ():
        if name not in known:
            raise InputError(f"profile names {name!r}, which is not a parameter or Deterministic")
    return density
