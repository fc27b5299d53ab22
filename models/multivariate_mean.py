"""The mean of correlated measurements whose covariance is known."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from bayes_vs_mle.catalogue.problem import Answers, Problem
from bayes_vs_mle.errors import InputError
from bayes_vs_mle.exhibits import ErrorAgainstSize
from bayes_vs_mle.inputs import Columns, Matrix
from bayes_vs_mle.models._exact import (
    normal,
)
from bayes_vs_mle.models._shared import (
    SIZES,
)

STORY = """
    A star's position is measured twelve times. The errors to the east and to the north are
    correlated, with a known covariance. Setting the gradient of the log likelihood to zero makes
    the covariance cancel, so the MLE is the ordinary average of each coordinate. The covariance
    returns in the uncertainty, which is a tilted ellipse: the same shape as the errors, √12 times
    smaller.
"""
COVARIANCE = [[1.0, 1.6], [1.6, 4.0]]


def build(values: pd.DataFrame, covariance: np.ndarray) -> pm.Model:
    with pm.Model(coords={"coordinate": values.columns}) as model:
        mu = pm.Flat("mu", dims="coordinate")
        known, data = pm.Data("covariance", covariance), pm.Data("values", values.to_numpy())
        pm.MvNormal("value", mu, cov=known, observed=data, shape=data.shape)
    return model


def prepare(values: pd.DataFrame, covariance: np.ndarray | None) -> dict[str, Any]:
    width = values.shape[1]
    if covariance is None:
        covariance = values.cov().to_numpy()
        if len(values) <= width or not is_covariance(covariance):
            raise InputError("values vary too little to measure their covariance; set covariance")
    if covariance.shape != (width, width) or not is_covariance(covariance):
        raise InputError(
            f"covariance must be a symmetric, positive definite {width} by {width} matrix"
        )
    return {"covariance": covariance}


def is_covariance(matrix: np.ndarray) -> bool:
    if (matrix.diagonal() <= 0).any():
        return False
    correlation = matrix / np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))
    return np.allclose(correlation, correlation.T) and np.linalg.eigvalsh(correlation)[0] > 1e-12


def answers(values: pd.DataFrame, covariance: np.ndarray, level: float) -> Answers:
    labels = [f"mu[{name}]" for name in values]
    return normal(labels, values.mean(), np.sqrt(covariance.diagonal() / len(values)), level)


def sample(mean: pd.Series, covariance: Any, size: int, rng: np.random.Generator) -> pd.DataFrame:
    draws = rng.multivariate_normal(mean, covariance, size, method="cholesky")
    return pd.DataFrame(draws, columns=mean.index)


VALUES = sample(pd.Series({"east": 3, "north": -1}), COVARIANCE, 12, np.random.default_rng(1))

PROBLEM = Problem(
    "multivariate-mean",
    build,
    title="A mean in several dimensions",
    chapter="They agree",
    question="Where is the centre of correlated measurements?",
    story=STORY,
    lesson="A shared covariance shapes the uncertainty and leaves the estimate alone.",
    credit="Simulated positions, with a true centre of (3, −1).",
    accepts={
        "values": Columns(VALUES, "One row for each measurement"),
        "covariance": Matrix(
            COVARIANCE, "Of one measurement; for your own data, measured unless set", optional=True
        ),
    },
    prior_note=lambda covariance: (
        "Flat on mu. The covariance is held fixed, with standard deviations "
        + ", ".join(f"{sd:.4g}" for sd in np.sqrt(covariance.diagonal()))
        + "."
    ),
    prepare=prepare,
    answers=answers,
    sized=lambda values, covariance, size, rng: {
        "values": sample(values.mean(), covariance, size, rng)
    },
    slide="size",
    slide_over=SIZES,
    exhibits=[
        ErrorAgainstSize(
            "The average is as good as an estimate can be",
            "Each coordinate's plain average reaches the Cramér–Rao bound, correlation or not.",
            label="mu[north]",
            sizes=(3, 12, 48, 192),
        )
    ],
    exercises=[
        (
            "What is the error of mu[north] − mu[east]?",
            "√((1 + 4 − 2 × 1.6)/12) = 0.39. Ignoring the correlation would give 0.65.",
        ),
        (
            "If mu[east] were known exactly, what would the error of mu[north] be?",
            "It would fall from 0.58 to 0.35, by the factor √(1 − 0.8²).",
        ),
    ],
)
