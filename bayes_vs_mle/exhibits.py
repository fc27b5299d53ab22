"""The kinds of lesson figure that a `Problem` can ask for. A report works them out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from bayes_vs_mle.results.estimate import METHODS, Method


@dataclass(frozen=True)
class Request:
    """`title` heads the figure, and `note` says what to see in it on the default inputs.

    A request that `simulates` is costly and says little of one data set, so it is left out once
    an input has been replaced.
    """

    title: str
    note: str = ""
    simulates: ClassVar[bool] = False


@dataclass(frozen=True, kw_only=True)
class Repeats(Request):
    """Repeat the experiment, and show the estimates and intervals of `label`."""

    label: str
    repeats: int = 200
    truth: Mapping[str, float] = field(default_factory=dict)
    methods: Sequence[Method] = METHODS
    simulates: ClassVar[bool] = True


@dataclass(frozen=True, kw_only=True)
class ErrorAgainstSize(Repeats):
    """The typical error of the MLE and its rivals at each sample size."""

    sizes: Sequence[int]
    methods: Sequence[Method] = ("mle",)


@dataclass(frozen=True, kw_only=True)
class ExactCoverage(Request):
    """How often each interval holds `label` at each of `truths`, summed over all possible data.

    `outcomes` lists the values that the input `name` can take, and `chance` gives the probability
    of the current one. Both take inputs by name, and `chance` also takes `truths`.
    """

    label: str
    name: str
    truths: np.ndarray
    outcomes: Callable[..., Sequence[float]]
    chance: Callable[..., np.ndarray]
    simulates: ClassVar[bool] = True


@dataclass(frozen=True, kw_only=True)
class Claim(Request):
    """A claim such as "b < 0.1", weighed four ways."""

    claim: str
    simulates: ClassVar[bool] = True


@dataclass(frozen=True)
class Paths(Request):
    """Each coefficient along the slider, with the choices of cross-validation and LOO."""


@dataclass(frozen=True, kw_only=True)
class AlongSlider(Request):
    """The three estimates of `label` along the slider, or their one-sided upper limits.

    `references` are formulae to draw beside them. Each takes inputs by name, and may take `level`.
    """

    label: str
    upper_limits: bool = False
    references: Mapping[str, Callable[..., float]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Alternatives(Request):
    """The MLE's curve through the data, for each option of the `Choice` input `name`."""

    name: str
    label: str


@dataclass(frozen=True, kw_only=True)
class Tolerances(Request):
    """The posterior's width by rejection and by SMC, along a slider over ABC's tolerance."""

    label: str
    simulations: int = 60_000
    simulates: ClassVar[bool] = True


@dataclass(frozen=True, kw_only=True)
class GridCost(Request):
    """The evaluations that a grid would need at each sample size, beside those really spent."""

    sizes: Sequence[int]
    steps: int = 100
    simulates: ClassVar[bool] = True
