"""Textbook results that several problems share. No solver uses them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, stats

from bayes_vs_mle.catalogue.problem import Answers
from bayes_vs_mle.results.estimate import METHODS, Estimate, IntervalKind, Method


class LinearFit(NamedTuple):
    """Least-squares coefficients, their errors for unit noise, and the residual sum of squares."""

    values: np.ndarray
    unit_errors: np.ndarray
    rss: float


def posterior(distribution: Any, level: float) -> Estimate:
    """Median, standard deviation and equal-tailed interval of a SciPy distribution."""
    spread = float(distribution.std())
    low, high = map(float, distribution.interval(level))
    error = spread if np.isfinite(spread) else np.nan
    return Estimate(float(distribution.median()), error, low, high, "equal-tailed")


def points(method: Method, labels: Sequence[str], values: Any) -> Answers:
    """Answers that are only point estimates."""
    return {(method, label): Estimate(float(v)) for label, v in zip(labels, values, strict=True)}


def normal(
    labels: Sequence[str],
    values: Any,
    errors: Any,
    level: float,
    methods: Sequence[Method] = METHODS,
) -> Answers:
    """Answers for an exactly Gaussian objective, where every interval is value ± z errors."""
    kinds: Mapping[Method, IntervalKind] = {
        "mle": "profile",
        "map": "normal",
        "posterior": "equal-tailed",
    }
    z = float(stats.norm.isf((1 - level) / 2))
    return {
        (method, label): Estimate(value, error, value - z * error, value + z * error, kinds[method])
        for method in methods
        for label, value, error in zip(labels, map(float, values), map(float, errors), strict=True)
    }


def profile(
    log_likelihood: Callable[[float], float],
    best: float,
    error: float,
    limits: tuple[float, float],
    level: float,
) -> Estimate:
    """The values within `limits` that a likelihood-ratio test does not reject."""
    floor = log_likelihood(best) - stats.chi2.ppf(level, 1) / 2

    def excess(value: float) -> float:
        return max(log_likelihood(value) - floor, -1e3)

    low, high = (
        limit if excess(limit) >= 0 else optimize.brentq(excess, best, limit, xtol=1e-300)
        for limit in limits
    )
    return Estimate(float(best), float(error), float(low), float(high), "profile")


def poisson_profile(count: float, least: float, level: float) -> Estimate:
    """The MLE of a Poisson mean known to be at least `least`."""
    best = max(count, least)
    error = np.sqrt(count) if count > least else np.nan
    limits = (least, 10 * best + 100)
    return profile(lambda mean: stats.poisson.logpmf(count, mean), best, error, limits, level)


def least_squares(design: np.ndarray, y: np.ndarray) -> LinearFit | None:
    """The least-squares fit, or None if the data leave some coefficient free."""
    # Unit columns keep the rank test independent of the predictors' units.
    norms = np.linalg.norm(design, axis=0)
    norms[norms == 0] = 1
    u, singular, vt = np.linalg.svd(design / norms, full_matrices=False)
    if len(singular) < design.shape[1] or singular[-1] <= 1e-12 * singular[0]:
        return None
    root = vt.T / singular / norms[:, None]
    values = root @ (u.T @ y)
    return LinearFit(
        values, np.linalg.norm(root, axis=1), float(np.sum((y - design @ values) ** 2))
    )


def with_intercept(predictors: Any) -> np.ndarray:
    """The design matrix of a regression with an intercept."""
    return np.column_stack([np.ones(len(predictors)), predictors])


def regression_labels(predictors: Iterable[str]) -> list[str]:
    """The labels of an intercept and one coefficient for each named predictor."""
    return ["intercept", *(f"beta[{name}]" for name in predictors)]


def known_noise(
    labels: Sequence[str],
    design: np.ndarray,
    y: np.ndarray,
    errors: Any,
    level: float,
    prior_scales: Any = np.inf,
) -> Answers:
    """A linear model with known errors, and priors that are flat or Gaussian about zero."""
    design, y = design / np.reshape(errors, (-1, 1)), y / errors
    # A Gaussian prior counts as one more measurement, of zero, for each coefficient.
    prior = np.eye(len(labels)) / prior_scales
    answers: Answers = {}
    if fit := least_squares(design, y):
        answers |= normal(labels, fit.values, fit.unit_errors, level, ["mle"])
    if fit := least_squares(np.vstack([design, prior]), np.append(y, np.zeros(len(labels)))):
        answers |= normal(labels, fit.values, fit.unit_errors, level, ["map", "posterior"])
    return answers


def unknown_noise(labels: Sequence[str], fit: LinearFit | None, n: int, level: float) -> Answers:
    """A linear model of n values with flat priors on the coefficients and 1/sigma on the noise."""
    free = n - len(labels)
    # Residuals at the level of rounding mean a perfect fit, whose likelihood has no maximum.
    if fit is None or free < 1 or fit.rss <= 1e-26 * np.sum((fit.values / fit.unit_errors) ** 2):
        return {}
    mle, mode, unbiased = (float(np.sqrt(fit.rss / divisor)) for divisor in (n, n + 1, free))

    def log_likelihood(sigma: float) -> float:
        return -n * np.log(sigma / mle) - n * (mle / sigma) ** 2 / 2

    # sigma = sqrt(RSS / chi-square) is a generalised gamma variable with power -2.
    spread = stats.gengamma(free / 2, -2, scale=np.sqrt(fit.rss / 2))
    answers = normal(labels, fit.values, mode * fit.unit_errors, level, ["map"])
    limits = (mle / 1e3, mle * 1e9)
    answers["mle", "sigma"] = profile(log_likelihood, mle, mle / np.sqrt(2 * n), limits, level)
    answers["map", "sigma"] = Estimate(mode, mode / float(np.sqrt(2 * (n + 1))))
    answers["posterior", "sigma"] = posterior(spread, level)
    reach = float(np.sqrt(fit.rss * np.expm1(stats.chi2.ppf(level, 1) / n)))
    t = posterior(stats.t(free, scale=unbiased), level)
    for label, value, unit in zip(
        labels, fit.values.tolist(), fit.unit_errors.tolist(), strict=True
    ):
        low, high = value - reach * unit, value + reach * unit
        answers["mle", label] = Estimate(value, mle * unit, low, high, "profile")
        low, high = value + t.low * unit, value + t.high * unit
        answers["posterior", label] = Estimate(value, t.error * unit, low, high, t.interval)
    return answers
