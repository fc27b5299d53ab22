"""Linear regression when the noise is unknown."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from bayes_vs_mle.catalogue.problem import Answers, Problem
from bayes_vs_mle.exhibits import AlongSlider
from bayes_vs_mle.inputs import Column, Columns
from bayes_vs_mle.models._exact import (
    least_squares,
    regression_labels,
    unknown_noise,
    with_intercept,
)
from bayes_vs_mle.models._shared import (
    shipped,
)
from bayes_vs_mle.terms import prior_term

STORY = """
    A chemical plant loses some of its ammonia up the stack. Twenty-one runs relate the loss to the
    air flow, the temperature of the cooling water and the concentration of the acid. With Gaussian
    noise, least squares gives the MLE of the four coefficients. The MLE of the noise is too small,
    because those coefficients were chosen to make the residuals small: it divides their squares by
    n = 21, where the posterior, like the textbook correction, counts only n − p = 17.
"""
RUNS = shipped("stack_loss.csv")


def build(X: pd.DataFrame, y: np.ndarray) -> pm.Model:
    with pm.Model(coords={"predictor": X.columns}) as model:
        mean = pm.Flat("intercept") + pm.Data("X", X.to_numpy()) @ pm.Flat("beta", dims="predictor")
        sigma = pm.HalfFlat("sigma")
        prior_term("sigma_prior", -pm.math.log(sigma))
        data = pm.Data("y", y)
        pm.Normal("response", mean, sigma, observed=data, shape=data.shape)
    return model


def answers(X: pd.DataFrame, y: np.ndarray, level: float) -> Answers:
    return unknown_noise(regression_labels(X), least_squares(with_intercept(X), y), len(y), level)


def corrected_noise(X: pd.DataFrame, y: np.ndarray) -> float:
    design = with_intercept(X)
    misses, free = y - design @ np.linalg.lstsq(design, y)[0], len(y) - design.shape[1]
    return float(np.sqrt(misses @ misses / free)) if free > 0 else np.nan


def sized(X: pd.DataFrame, y: np.ndarray, size: int, rng: np.random.Generator) -> dict[str, Any]:
    design = with_intercept(X)
    fitted = design @ np.linalg.lstsq(design, y)[0]
    rows = np.resize(rng.permutation(len(y)), size)
    return {"X": X.iloc[rows], "y": rng.normal(fitted[rows], np.std(y - fitted))}


PROBLEM = Problem(
    "regression",
    build,
    title="Regression with unknown noise",
    chapter="They agree",
    question="How does the response depend on the predictors, and how much is left to noise?",
    story=STORY,
    lesson="Least squares is the MLE, but the MLE of the noise forgets what the fit used up.",
    credit="Brownlee's stack loss data (1965).",
    accepts={
        "X": Columns(RUNS.drop(columns="stack_loss"), "Predictors"),
        "y": Column(RUNS["stack_loss"], "Response", aliases=("target", "response")),
    },
    prior_note="Flat on the intercept and the coefficients, and 1/sigma on sigma.",
    answers=answers,
    sized=sized,
    slide="size",
    slide_over=lambda X: [(X.shape[1] + 1) * times for times in (3, 5, 10, 25, 75)],
    focus="sigma",
    exhibits=[
        AlongSlider(
            "n against n − p",
            "Each size is a new simulated data set. The posterior follows the corrected estimate, "
            "and the MLE catches up only when n dwarfs p.",
            label="sigma",
            references={"√(RSS/(n − p))": corrected_noise},
        )
    ],
    exercises=[
        (
            "The MLE of sigma is 2.918. What does the n − p correction give?",
            "2.918 × √(21/17) = 3.243.",
        ),
        (
            "Which classical interval matches the posterior interval of each coefficient?",
            "Student's t interval with 17 degrees of freedom, exactly. The profile interval is "
            "narrower.",
        ),
    ],
)
