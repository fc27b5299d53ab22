"""The outcomes of a repeated experiment, and the statistics of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import nan, sqrt

import numpy as np
import pandas as pd
from scipy import stats

RANK_DRAWS = 99


@dataclass(frozen=True)
class Replicates:
    """Arrays have one row for each finished replicate and one column for each label.

    `estimates` maps "mle", "wald", "map", "posterior" and any rival estimator to an array whose
    last axis is (value, error, low, high). `ranks` counts how many of 99 posterior draws fell below
    the truth, and is NaN without a posterior. `findings` counts replicates by "method: code".
    `information_bound` is the Cramér-Rao bound on each error, NaN where it does not apply.
    """

    design: str  # "fixed", "prior", "resample" or "jackknife"
    level: float
    seed: int
    labels: tuple[str, ...]
    truths: np.ndarray
    estimates: Mapping[str, np.ndarray]
    ranks: np.ndarray
    findings: Mapping[str, int]
    information_bound: np.ndarray

    @property
    def finished(self) -> int:
        return len(self.truths)

    def only(self, label: str) -> "Replicates":
        """The same study of one label."""
        at = [self.labels.index(label)]
        return replace(
            self,
            labels=(label,),
            truths=self.truths[:, at],
            estimates={name: array[:, at] for name, array in self.estimates.items()},
            ranks=self.ranks[:, at],
            information_bound=self.information_bound[at],
        )

    def table(self, rivals: bool = False) -> pd.DataFrame:
        """Indexed by (method, label). Each `*_error` is the Monte Carlo error of its column.

        `failed` counts replicates with no finite estimate. They are left out of the bias and the
        RMSE, which they would make undefined; a missing interval counts as a miss.
        """
        rows = {}
        for method, array in self.estimates.items():
            own = method in ("mle", "map", "posterior")
            for column, label in enumerate(self.labels):
                if own or (rivals and method != "wald" and np.isfinite(array[:, column, 0]).any()):
                    truth = self.truths[:, column]
                    row = _accuracy(array[:, column, 0] - truth)
                    row |= _intervals(array[:, column], truth, "") if own else {}
                    if method == "mle":
                        row |= _intervals(self.estimates["wald"][:, column], truth, "wald_")
                    rows[method, label] = row
        index = pd.MultiIndex.from_tuples(rows, names=["method", "label"])
        return pd.DataFrame(list(rows.values()), index)

    def calibration(self, bins: int = 10) -> pd.DataFrame:
        """A chi-square test, for each label, that the truth's rank among the draws is uniform.

        It has that meaning only when the truths were drawn from the prior.
        """
        rows = []
        for ranks in self.ranks.T:
            counts = np.histogram(ranks[~np.isnan(ranks)], bins, (0, RANK_DRAWS + 1))[0]
            chance = float(stats.chisquare(counts).pvalue) if counts.any() else nan
            rows.append((chance, chance > 0.005 / len(self.labels), int(np.isnan(ranks).sum())))
        return pd.DataFrame(
            rows, pd.Index(self.labels, name="label"), ["p_value", "passed", "failed"]
        )

    def spread(self) -> pd.DataFrame:
        """The MLE's bootstrap or jackknife error and bias; for a bootstrap, percentile limits."""
        rows = []
        for values, truths in zip(self.estimates["mle"][..., 0].T, self.truths.T, strict=True):
            found = values[np.isfinite(values)]
            count, row = len(found), {"value": truths[0], "failed": len(values) - len(found)}
            if count > 1:
                error, bias = found.std(ddof=1), found.mean() - truths[0]
                tails = [(1 - self.level) / 2, (1 + self.level) / 2]
                low, high = np.quantile(
                    values[~np.isnan(values)], tails, method="closest_observation"
                )
                row |= {"error": error, "bias": bias, "low": low, "high": high}
                row["error_error"] = _mean((found - found.mean()) ** 2)[1] / (2 * error or 1)
                if self.design == "jackknife":
                    row |= {"error": error * (count - 1) / sqrt(count), "bias": bias * (count - 1)}
                    row |= {"low": nan, "high": nan, "error_error": 0.0}
            rows.append(row)
        columns = ["value", "error", "error_error", "bias", "low", "high", "failed"]
        return pd.DataFrame(rows, pd.Index(self.labels, name="label"), columns)


@dataclass(frozen=True)
class Series:
    """Repeated experiments along an axis: the sample size, or the true value of one label."""

    axis: str
    values: tuple[float, ...]
    studies: tuple[Replicates, ...]

    def table(self) -> pd.DataFrame:
        """Indexed by (the axis, method, label), with rival estimators and the Cramér-Rao bound."""
        tables = []
        for study in self.studies:
            table = study.table(rivals=True)
            bounds = dict(zip(study.labels, study.information_bound, strict=True))
            tables.append(table.assign(cramer_rao=[bounds[label] for _, label in table.index]))
        return pd.concat(tables, keys=self.values, names=[self.axis])

    def rates(self) -> pd.Series:
        """The power of the axis that each typical error follows: -0.5 for 1/sqrt(N).

        It is fitted to the median absolute error, which exists even where the RMSE does not.
        """
        errors = self.table()["median_miss"].unstack(self.axis)[list(self.values)]
        with np.errstate(all="ignore"):
            logs, axis = np.log(errors.to_numpy()), np.log(self.values)
            axis = axis - axis.mean()
            return pd.Series(logs @ axis / (axis @ axis), errors.index, name="rate")


def _mean(values: np.ndarray) -> tuple[float, float]:
    if len(values) < 2:
        return (float(values[0]) if len(values) else nan), nan
    return float(values.mean()), float(values.std(ddof=1) / sqrt(len(values)))


def _accuracy(misses: np.ndarray) -> dict[str, float]:
    found = misses[np.isfinite(misses)]
    (bias, bias_error), (square, square_error) = _mean(found), _mean(found**2)
    return {
        "bias": bias,
        "bias_error": bias_error,
        "rmse": sqrt(square),
        "rmse_error": square_error / (2 * sqrt(square) or 1),
        "median_miss": float(np.median(abs(found))) if len(found) else nan,
        "failed": len(misses) - len(found),
    }


def _intervals(estimates: np.ndarray, truth: np.ndarray, prefix: str) -> dict[str, float]:
    low, high = estimates[:, 2], estimates[:, 3]
    count, hits = len(truth), int(((low <= truth) & (truth <= high)).sum())
    closed = np.isfinite(low) & np.isfinite(high)
    width, width_error = _mean(high[closed] - low[closed])
    # Half a hit and half a miss keep the error above zero when every interval covers.
    share = (hits + 0.5) / (count + 1)
    columns = {
        "coverage": hits / count if count else nan,
        "coverage_error": sqrt(share * (1 - share) / count) if count else nan,
        "width": width,
        "width_error": width_error,
        "open_or_missing": count - int(closed.sum()),
    }
    return {prefix + name: value for name, value in columns.items()}
