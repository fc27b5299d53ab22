"""The lasso is the MAP under a Laplace prior."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso

from bayes_vs_mle.catalogue.problem import Answers, Problem
from bayes_vs_mle.exhibits import Paths
from bayes_vs_mle.models import _penalised
from bayes_vs_mle.models._exact import (
    known_noise,
    points,
    regression_labels,
    with_intercept,
)
from bayes_vs_mle.models._shared import (
    multiples,
    rounded,
)

STORY = """
    Ten measurements on 442 patients predict how their diabetes has progressed a year later. The
    lasso charges alpha for each unit of a coefficient's absolute size, which is the same as a
    Laplace prior of scale noise²/(n alpha): here alpha = 0.1 and the scale is 66.3. That prior has
    a corner at zero, and the MAP of a weak predictor lands exactly on it. The posterior is a smooth
    spread of values, and gives no probability at all to an exact zero.
"""


def build(X: pd.DataFrame, y: np.ndarray, prior_scale: float, noise_sd: float) -> pm.Model:
    return _penalised.regression(X, y, noise_sd, pm.Laplace, prior_scale)


def prepare(
    X: pd.DataFrame,
    y: np.ndarray,
    alpha: float | None,
    prior_scale: float | None,
    noise_sd: float | None,
) -> dict[str, float]:
    noise, n = noise_sd or _penalised.residual_noise(X, y), len(y)
    if prior_scale:
        return {"noise_sd": noise, "alpha": noise**2 / (n * prior_scale)}
    # By default a coefficient within about one standard error of zero is set to zero.
    alpha = alpha or rounded(noise * _penalised.typical_spread(X) / np.sqrt(n))
    return {"noise_sd": noise, "alpha": alpha, "prior_scale": noise**2 / (n * alpha)}


def answers(X: pd.DataFrame, y: np.ndarray, alpha: float, noise_sd: float, level: float) -> Answers:
    labels = regression_labels(X)
    unpenalised = known_noise(labels, with_intercept(X), y, noise_sd, level)
    exact = {key: estimate for key, estimate in unpenalised.items() if key[0] == "mle"}
    # The MAP has no formula; scikit-learn's coordinate descent is the reference.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fit = Lasso(alpha, precompute=True, tol=1e-13, max_iter=100_000).fit(X.to_numpy(), y)
    if fit.n_iter_ < fit.max_iter:
        exact |= points("map", labels, [fit.intercept_, *fit.coef_ + 0.0])
    return exact


PROBLEM = Problem(
    "lasso",
    build,
    title="The lasso",
    chapter="The prior matters",
    question="Which measurements can be left out of the prediction?",
    story=STORY,
    lesson="The lasso's zeros belong to the posterior's peak, not to the posterior.",
    credit=_penalised.CREDIT,
    accepts=_penalised.INPUTS,
    prior_note=(
        "Laplace(0, {prior_scale:.4g}) on each coefficient, which is scikit-learn's "
        "Lasso(alpha={alpha:.4g}). Flat on the intercept. The noise is fixed at {noise_sd:.4g}."
    ),
    prepare=prepare,
    answers=answers,
    slide="alpha",
    slide_over=lambda alpha: multiples(alpha, (0.03, 0.1, 0.3, 1, 2, 5, 10)),
    expected_findings=["not_smooth", "prior_sensitive"],
    exhibits=[
        Paths(
            "The coefficients' paths",
            "As the penalty grows, the MAP's coefficients land on zero one after another. The "
            "posterior medians only drift towards it.",
        )
    ],
    exercises=[
        (
            "The MAP sets age, s2 and s4 to zero. How probable is it that beta[age] is zero?",
            "The probability is zero, as for any single value under a continuous prior. Asking "
            "whether a predictor is absent needs a prior that puts weight on zero itself.",
        ),
        (
            "How large must alpha be to remove every predictor, and which goes last?",
            "2.15, the largest covariance between a predictor and the response. It belongs to bmi.",
        ),
    ],
)
