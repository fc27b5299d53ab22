"""One number with its uncertainty, and one thing worth knowing about it."""

from dataclasses import dataclass
from math import nan
from statistics import NormalDist
from typing import Literal

from bayes_vs_mle.results.streams import for_stdout

Method = Literal["mle", "map", "posterior"]
METHODS: tuple[Method, ...] = ("mle", "map", "posterior")

FindingCode = Literal[
    "at_boundary",
    "no_maximum",
    "not_unique",
    "multimodal",
    "not_smooth",
    "not_converged",
    "search_incomplete",
    "open_interval",
    "limit_not_found",
    "latent_integrated",
    "approximation_bias",
    "unmarked_potential",
    "no_likelihood",
    "heavy_tail",
    "improper_posterior",
    "sampler_unreliable",
    "prior_sensitive",
    "model_error",
    "density_mismatch",
    "internal_error",
]

IntervalKind = Literal[
    "profile", "calibrated", "wald", "normal", "conditional", "equal-tailed", "hdi", "none"
]


def normal_reach(level: float) -> float:
    """How many standard errors a normal interval at this level extends each way."""
    return NormalDist().inv_cdf((1 + level) / 2)


def wilks_depth(level: float) -> float:
    """How far a log likelihood falls at the limits of an interval, by Wilks's theorem."""
    return normal_reach(level) ** 2 / 2


@dataclass(frozen=True, slots=True)
class Estimate:
    """A value, its error and an interval.

    A number that does not exist is NaN, or infinite where it runs off in a known direction.
    """

    value: float = nan
    error: float = nan
    low: float = nan
    high: float = nan
    interval: IntervalKind = "none"


@dataclass(frozen=True, slots=True)
class Finding:
    """What was seen, what it means and what to do, for the named labels."""

    code: FindingCode
    labels: tuple[str, ...]
    message: str
    method: Method | None = None

    def __str__(self) -> str:
        return for_stdout(f"{self.code}: {self.message}")
