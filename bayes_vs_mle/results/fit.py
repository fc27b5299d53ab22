"""One method's answer: a mapping from label to estimate, with its findings."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import nan
from typing import TYPE_CHECKING, Any

import numpy as np

from bayes_vs_mle.results.estimate import Estimate, Finding, Method
from bayes_vs_mle.results.streams import for_stdout
from bayes_vs_mle.results.variable import Variable

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


class Later[T]:
    """A value that is computed when first asked for. Pickling computes it."""

    def __init__(self, compute: Callable[[], T]) -> None:
        self._compute = compute

    @classmethod
    def of(cls, value: T) -> Later[T]:
        return cls(lambda: value)

    @cached_property
    def value(self) -> T:
        return self._compute()

    def __reduce__(self) -> tuple[Any, ...]:
        return Later.of, (self.value,)


@dataclass(frozen=True)
class Attempt:
    """One thing that a fit tried. `evaluations` counts those of the density or its gradient."""

    step: str
    outcome: str
    evaluations: int = 0

    def __str__(self) -> str:
        return for_stdout(f"{self.step}: {self.outcome} ({self.evaluations:,} evaluations)")


@dataclass(frozen=True)
class Diagnostics:
    """ArviZ's verdict on one quantity's draws. `mcse` is the Monte Carlo error of the median."""

    ess_bulk: float = nan
    ess_tail: float = nan
    r_hat: float = nan
    mcse: float = nan


@dataclass(frozen=True)
class Sampling:
    """How a posterior was drawn. `values` is (chain, draw, quantity), in the order of `labels`."""

    sampler: str
    labels: tuple[str, ...]
    values: np.ndarray
    divergences: int
    diagnostics: Mapping[str, Diagnostics]
    tree: Later[xr.DataTree]
    summary: Later[pd.DataFrame]

    def of(self, label: str) -> np.ndarray:
        """One quantity's draws, as (chain, draw)."""
        return self.values[..., self.labels.index(label)]

    def noise(self, label: str, estimate: Estimate) -> Estimate:
        """A quantile's is half the gap between those one binomial error away on each side."""
        ordered, seen = np.sort(self.of(label), None), self.diagnostics[label]
        if not (seen.ess_bulk > 0 and seen.ess_tail > 0 and ordered[0] < ordered[-1]):
            return Estimate()
        ranks = np.searchsorted(ordered, [estimate.value, estimate.low, estimate.high])
        shares = np.clip(ranks, 1, len(ordered) - 1) / len(ordered)
        steps = np.sqrt(shares * (1 - shares) / [seen.ess_bulk, seen.ess_tail, seen.ess_tail])
        below, above = np.quantile(ordered, np.clip([shares - steps, shares + steps], 0, 1))
        value, low, high = ((above - below) / 2).tolist()
        squares = ((ordered - ordered.mean()) / (ordered[-1] - ordered[0])) ** 2
        share = squares.std() / squares.mean() / 2 / min(seen.ess_bulk, seen.ess_tail) ** 0.5
        return Estimate(value, float(share * estimate.error), low, high)


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Mapping[str, Estimate]):
    """`estimates` holds the default table's rows; arrays as long as the data come on demand."""

    method: Method
    level: float
    variables: tuple[Variable, ...]
    estimates: Mapping[str, Estimate]
    findings: tuple[Finding, ...] = ()
    log_likelihood: float = nan
    sampling: Sampling | None = None
    long_estimates: Later[Mapping[str, Estimate]] = field(default_factory=lambda: Later(dict))
    attempts: tuple[Attempt, ...] = ()

    def __getitem__(self, label: str) -> Estimate:
        if label in self.estimates:
            return self.estimates[label]
        if any(v.long and str(label).startswith(f"{v.name}[") for v in self.variables):
            return self.long_estimates.value[label]
        raise KeyError(f"{label!r}; the labels begin {', '.join(list(self.estimates)[:8])}")

    def __iter__(self) -> Iterator[str]:
        yield from self.estimates
        yield from (label for v in self.variables if v.long for label in v.labels)

    def __len__(self) -> int:
        return sum(variable.size for variable in self.variables)

    def __repr__(self) -> str:
        from bayes_vs_mle.results.digits import listed, rounded

        labels = [x for v in self.variables if not (v.long or v.effect) for x in v.labels]
        rows = [(label, rounded(self[label], noise=self.noise(label))) for label in labels]
        lines = [f"{k}: {r.value} ± {r.error} [{r.low}, {r.high}] {r.interval}" for k, r in rows]
        effects = [f"{v.name} ({v.size:,})" for v in self.variables if v.effect and not v.long]
        lines += [f"Effects not listed: {listed(effects)}"] if effects else []
        return for_stdout("\n".join([f"Fit({self.method})", *lines, *map(str, self.findings)]))

    def noise(self, label: str) -> Estimate:
        """The Monte Carlo error of each of an estimate's numbers; NaN where nothing was drawn."""
        if self.sampling is None or label not in self.sampling.diagnostics:
            return Estimate()
        return self.sampling.noise(label, self.estimates[label])

    @property
    def draws(self) -> xr.DataTree | None:
        """The posterior's draws as ArviZ takes them; None where there are none."""
        return self.sampling.tree.value if self.sampling else None

    @property
    def summary(self) -> pd.DataFrame | None:
        """ArviZ's summary table, with moments that do not exist left blank."""
        return self.sampling.summary.value if self.sampling else None
