"""The three answers followed along one input."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import nan

import numpy as np
import pandas as pd

from bayes_vs_mle.results.details import Curves
from bayes_vs_mle.results.estimate import Estimate, Finding, Method


@dataclass(frozen=True)
class Step:
    """The answers at one value. `curves` and `draws` cover the first few parameters only.

    Both scores are log predictive densities of unseen data, summed over the observations.
    """

    value: float | str
    estimates: Mapping[Method, Mapping[str, Estimate]]
    findings: tuple[Finding, ...]
    curves: Mapping[str, Curves] = field(default_factory=dict)
    draws: Mapping[str, np.ndarray] = field(default_factory=dict)
    effects: tuple[str, ...] = ()  # the labels that are not printed
    cross_validation: float = nan
    loo: float = nan


@dataclass(frozen=True)
class Sweep:
    """`rebuilds` counts the values that changed the model's structure, not just its data."""

    name: str
    level: float
    steps: tuple[Step, ...]
    rebuilds: int = 0
    ess: float = 1000  # that each posterior reached at least

    @property
    def labels(self) -> list[str]:
        """The labels that every step has."""
        tables = [step.estimates["map"] for step in self.steps]
        return [label for label in tables[0] if all(label in table for table in tables)]

    @property
    def chosen_by_cross_validation(self) -> float | str | None:
        """The value whose MAP predicts held-out folds best."""
        return self._best([step.cross_validation for step in self.steps])

    @property
    def chosen_by_loo(self) -> float | str | None:
        """The value whose posterior predicts best by ArviZ's leave-one-out estimate."""
        return self._best([step.loo for step in self.steps])

    def _best(self, scores: list[float]) -> float | str | None:
        return None if np.isnan(scores).all() else self.steps[int(np.nanargmax(scores))].value

    def table(self) -> pd.DataFrame:
        """Indexed by (the input's value, method, label)."""
        rows = {
            (step.value, method, label): (e.value, e.error, e.low, e.high, e.interval)
            for step in self.steps
            for method, estimates in step.estimates.items()
            for label, e in estimates.items()
        }
        index = pd.MultiIndex.from_tuples(rows, names=[self.name, "method", "label"])
        return pd.DataFrame(rows.values(), index, ["value", "error", "low", "high", "interval"])
