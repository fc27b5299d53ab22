"""What figures and explanations are drawn from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import nan
from typing import Literal

import numpy as np

from bayes_vs_mle.results.estimate import Method
from bayes_vs_mle.results.streams import for_stdout


@dataclass(frozen=True)
class Curves:
    """One quantity's profile likelihood and prior, as log heights below their peaks.

    `profile` may be empty, and is -inf outside the support. `prior` is the joint prior along this
    axis with the other parameters at the MAP; it is empty for a derived quantity.
    """

    label: str
    grid: np.ndarray
    profile: np.ndarray
    prior: np.ndarray
    support: tuple[float, float]


@dataclass(frozen=True)
class Contours:
    """The profile log likelihood of two quantities, below its peak, on a sheared 2-D grid."""

    labels: tuple[str, str]
    x: np.ndarray
    y: np.ndarray
    profile: np.ndarray


@dataclass(frozen=True)
class Band:
    """A fitted curve and its pointwise interval, which is NaN where there is none."""

    centre: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def part(self, at: np.ndarray | list[int]) -> "Band":
        return Band(self.centre[at], self.low[at], self.high[at])


@dataclass(frozen=True)
class DataView:
    """An observed variable beside what each method makes of it.

    - "curve": `bands` hold the expected value over `grid`; the data lie at `x`.
    - "sample": the data share one distribution; `bands` hold its density (or mass) over `grid`.
    - "entries": `bands` hold each observation's expected value; `grid` is its flat index.
    - "image": as "entries", for a large 2-D array; `shape` is that of the thinned one.

    `errors` are the data's known standard errors, if any. `replicates` are posterior predictive
    data sets, one to a row. Long data are thinned evenly; `rows` is the full count.
    """

    name: str
    kind: Literal["curve", "sample", "entries", "image"]
    observed: np.ndarray
    shape: tuple[int, ...]
    rows: int
    grid: np.ndarray
    bands: Mapping[Method, Band]
    replicates: np.ndarray
    discrete: bool
    x: np.ndarray | None = None
    x_name: str = ""
    errors: np.ndarray | None = None


Cause = Literal["agree", "prior", "skew", "boundary", "averaging", "peaks", "missing"]


@dataclass(frozen=True)
class Explanation:
    """The gap between the answers for one quantity, in units of the posterior's width.

    `prior_step` goes from the MLE to the MAP and `shape_step` from there to the posterior median.
    `causes` lists those that matter, the larger first; `prior` names the one that pulls hardest.
    """

    label: str
    width: float
    prior_step: float
    shape_step: float
    monte_carlo_error: float
    causes: tuple[Cause, ...]
    prior: str | None
    sentence: str

    def __str__(self) -> str:
        return for_stdout(self.sentence)


@dataclass(frozen=True)
class ChangeOfVariable:
    """Where the MAP of `label` lands when it is sought in `new_variable` and converted back."""

    label: str
    new_variable: str
    declared: float
    moved: float
    sentence: str


@dataclass(frozen=True)
class Sensitivity:
    """ArviZ's power-scaling sensitivity of one quantity to the prior and to the likelihood."""

    prior: float = nan
    likelihood: float = nan


@dataclass(frozen=True)
class Why:
    """Why the answers differ. `promises` says what each method's interval means."""

    explanations: Mapping[str, Explanation]
    change_of_variable: ChangeOfVariable | None = None
    sensitivity: Mapping[str, Sensitivity] = field(default_factory=dict)
    promises: Mapping[Method, str] = field(default_factory=dict)

    def __str__(self) -> str:
        moved = [self.change_of_variable.sentence] if self.change_of_variable else []
        lines = [*map(str, self.explanations.values()), *moved, *self.promises.values()]
        return for_stdout("\n".join(lines))


@dataclass(frozen=True)
class Answer:
    """One probability, its Monte Carlo error (0 if it has none) and the question it answers."""

    name: str
    value: float
    error: float
    question: str


@dataclass(frozen=True)
class Hypothesis:
    """A claim such as "b < 0.1", weighed four ways. The p-values take the claim as the null."""

    claim: str
    posterior: Answer
    likelihood_ratio: Answer
    wald: Answer
    simulated: Answer

    @property
    def answers(self) -> tuple[Answer, ...]:
        return self.posterior, self.likelihood_ratio, self.wald, self.simulated

    def __str__(self) -> str:
        lines = [f"Claim: {self.claim}"]
        for answer in self.answers:
            error = f" ± {answer.error:.2g}" if answer.error > 0 else ""
            value = "n/a" if np.isnan(answer.value) else f"{answer.value:.4g}{error}"
            lines += [f"{answer.name}: {value}", f"  {answer.question}"]
        return for_stdout("\n".join(lines))
