"""Make sure that a checkpoint's replicates are those that the study would give today.

A function is judged by what it returns. Its source would miss closures and global variables, and
would differ after a harmless edit.
"""

from collections.abc import Mapping, Sequence
from math import ceil

import numpy as np

from bayes_vs_mle.analysis.experiment import Arrays, Bench, Outcome
from bayes_vs_mle.results.estimate import Method

_ROUNDING = 1e-8  # relative; another processor may round a simulation differently
_MOST_REFITS = 50
# How many standard errors another release may move an estimate, for the cheapest method first.
_DRIFT: Mapping[Method, float] = {"map": 0.01, "mle": 0.01, "posterior": 2.0}


def checksum(data: Arrays) -> list[float]:
    """A weighted sum of the data, and one of their sizes. Unlike a hash, they bear rounding."""
    values = np.concatenate([np.zeros(0), *(np.ravel(data[name]) for name in sorted(data))])
    terms = np.where(np.isfinite(values), values, 0) * np.sqrt(np.arange(2, len(values) + 2))
    return [float(terms.sum()), float(abs(terms).sum())]


def has_other_data(stored: Mapping[int, Outcome], checksums: Sequence[list[float]]) -> bool:
    """Whether a stored replicate has a checksum that its data would not have today."""
    return any(
        not np.allclose(outcome["data"], checksums[number], 0, _ROUNDING * checksums[number][1])
        for number, outcome in stored.items()
        if "data" in outcome
    )


def has_other_fits(bench: Bench, stored: Mapping[int, Outcome]) -> bool:
    """Whether a refit contradicts any of a sample of the replicates that have no checksum."""
    if bench.experiment.simulator is None:
        return False
    numbers = sorted(number for number, outcome in stored.items() if "data" not in outcome)
    method = next(method for method in _DRIFT if method in bench.experiment.methods)
    lighter = bench.with_methods(method)
    for number in numbers[:: ceil(len(numbers) / _MOST_REFITS) or 1]:
        (outcome,) = lighter.run([number], _MOST_REFITS)
        old, new = (np.array(each["estimates"][method]) for each in (stored[number], outcome))
        value, error, low, high = old.T
        spread = np.where(error > 0, error, (high - low) / 4)
        if (abs(new[:, 0] - value) > _DRIFT[method] * spread + _ROUNDING * abs(value)).any():
            return True
    return False


def renew_rivals(bench: Bench, stored: Mapping[int, Outcome], groups: Sequence[list[int]]) -> None:
    """Work out the rivals again, which costs what checking them would. `groups` share data."""
    rivals_only = bench.with_methods()
    for group in groups if bench.experiment.rivals else ():
        if numbers := [number for number in group if number in stored]:
            for outcome in rivals_only.run(numbers, len(groups)):
                stored[outcome["number"]]["estimates"] |= outcome["estimates"]
