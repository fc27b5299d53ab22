"""Ridge regression is the MAP under a Gaussian prior."""

import numpy as np
import pandas as pd
import pymc as pm

from bayes_vs_mle.catalogue.problem import Answers, Problem
from bayes_vs_mle.exhibits import Paths
from bayes_vs_mle.models import _penalised
from bayes_vs_mle.models._exact import (
    known_noise,
    regression_labels,
    with_intercept,
)
from bayes_vs_mle.models._shared import (
    multiples,
    rounded,
)

STORY = """
    Ten measurements on 442 patients predict how their diabetes has progressed a year later. Some of
    the blood measurements nearly duplicate each other, so least squares gives them large
    coefficients that almost cancel. Ridge regression adds alpha times the sum of squared
    coefficients to the cost. That is the same as a Gaussian prior of scale noise/√alpha: here alpha
    = 0.1 and the scale is 171. The posterior is Gaussian, so its centre is the MAP.
"""


def build(X: pd.DataFrame, y: np.ndarray, prior_scale: float, noise_sd: float) -> pm.Model:
    return _penalised.regression(X, y, noise_sd, pm.Normal, prior_scale)


def prepare(
    X: pd.DataFrame,
    y: np.ndarray,
    alpha: float | None,
    prior_scale: float | None,
    noise_sd: float | None,
) -> dict[str, float]:
    noise = noise_sd or _penalised.residual_noise(X, y)
    if prior_scale:
        return {"noise_sd": noise, "alpha": (noise / prior_scale) ** 2}
    # By default the prior weighs as much as 2√n of the n rows.
    alpha = alpha or rounded(2 * np.sqrt(len(y)) * _penalised.typical_spread(X) ** 2)
    return {"noise_sd": noise, "alpha": alpha, "prior_scale": noise / np.sqrt(alpha)}


def answers(
    X: pd.DataFrame, y: np.ndarray, prior_scale: float, noise_sd: float, level: float
) -> Answers:
    scales = np.array([np.inf] + [prior_scale] * X.shape[1])
    return known_noise(regression_labels(X), with_intercept(X), y, noise_sd, level, scales)


PROBLEM = Problem(
    "ridge",
    build,
    title="Ridge regression",
    chapter="The prior matters",
    question="Which measurements predict the response, and how strongly?",
    story=STORY,
    lesson="A squared penalty is a Gaussian prior; it shrinks most where the data say least.",
    credit=_penalised.CREDIT,
    accepts=_penalised.INPUTS,
    prior_note=(
        "Normal(0, {prior_scale:.4g}) on each coefficient, which is scikit-learn's "
        "Ridge(alpha={alpha:.4g}). Flat on the intercept. The noise is fixed at {noise_sd:.4g}."
    ),
    prepare=prepare,
    answers=answers,
    slide="alpha",
    slide_over=lambda alpha: multiples(alpha, (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100)),
    exhibits=[
        Paths(
            "The coefficients' paths",
            "A stronger penalty shrinks the coefficients smoothly, and sets none to zero.",
        )
    ],
    exercises=[
        (
            "Which alpha corresponds to a prior twice as wide?",
            "A quarter of it, 0.025, since alpha = (noise/scale)².",
        ),
        (
            "Why does the prior move beta[s1] so much more than beta[bmi]?",
            "s1 is nearly a combination of the other blood measurements, so the data fix its "
            "coefficient only to ±417, far wider than the prior. They fix beta[bmi] to ±67.",
        ),
    ],
)
