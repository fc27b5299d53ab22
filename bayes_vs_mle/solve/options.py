"""What is to be solved, and the arguments that say how."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict

import pymc as pm

from bayes_vs_mle.bambi_models import as_pymc
from bayes_vs_mle.catalogue.problem import Problem
from bayes_vs_mle.errors import InputError, check_count, check_level
from bayes_vs_mle.estimate import ProfileChoice
from bayes_vs_mle.model import Density, Integration, verified_density
from bayes_vs_mle.results.estimate import IntervalKind
from bayes_vs_mle.runtime import quietly

if TYPE_CHECKING:
    import bambi

type Target = pm.Model | Problem | bambi.Model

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
    integration: Integration
    reml: bool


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
    integration: Integration = "auto"
    reml: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "level", check_level(self.level))
        object.__setattr__(self, "seed", check_count("seed", self.seed))
        if self.ess is not None:
            object.__setattr__(self, "ess", ess := check_count("ess", self.ess))
            if not _LEAST_ESS <= ess <= _MOST_ESS:
                raise InputError(f"ess must be from {_LEAST_ESS} to {_MOST_ESS:,}; got {ess:,}")
        if isinstance(self.profile, str):
            object.__setattr__(self, "profile", [self.profile])
        if self.integration not in ("auto", "laplace"):
            raise InputError(f"integration must be 'auto' or 'laplace'; got {self.integration!r}")
        if self.reml not in (True, False):
            raise InputError(f"reml must be True or False; got {self.reml!r}")
        if self.interval not in ("equal-tailed", "hdi"):
            raise InputError(f"interval must be 'equal-tailed' or 'hdi'; got {self.interval!r}")


def read_target(target: Target, options: Options) -> Density:
    """The density of a model or a problem."""
    start, latent, potentials = options.start, options.latent, options.potentials
    if isinstance(target, Problem):
        start = {**(target.start or {}), **(start or {})}
        latent = target.latent if latent is None else latent
        target = target.model()
    with quietly():
        if not isinstance(model := as_pymc(target), pm.Model):
            kind = type(target).__name__
            raise InputError(f"expected a pm.Model, a bambi.Model or a Problem; got {kind}")
        chosen = {"start": start, "latent": latent, "potentials": potentials}
        density = verified_density(model, integration=options.integration, **chosen)
        if options.reml and (reason := density.why_not_restricted):
            raise InputError(f"reml=True does not apply: {reason}")
    known = {*density.main.labels, *density.main.slices}
    for name in options.profile if isinstance(options.profile, Sequence) else ():
        if name not in known:
            raise InputError(f"profile names {name!r}, which is not a parameter or Deterministic")
    return density
