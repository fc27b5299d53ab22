"""Measurements of one quantity, each with a known error."""

from typing import Any

import numpy as np
import pymc as pm

from bayes_vs_mle.catalogue.problem import Answers, Problem
from bayes_vs_mle.exhibits import ErrorAgainstSize
from bayes_vs_mle.inputs import Column
from bayes_vs_mle.models._exact import (
    normal,
)
from bayes_vs_mle.models._shared import (
    AFTER_IVEZIC,
    SIZES,
    VALUE_HEADERS,
    error_bars,
)

STORY = """
    Two instruments measure the same quantity: a good one reads 0.80 ± 0.05 and a poor one 1.2 ±
    0.4. Multiplying their Gaussian likelihoods gives another Gaussian, centred on the mean weighted
    by 1/error². With a flat prior that curve is also the posterior, so all three methods report the
    same number and the same interval.
"""


def build(values: np.ndarray, errors: np.ndarray) -> pm.Model:
    with pm.Model() as model:
        mu = pm.Flat("mu")
        data = pm.Data("values", values)
        pm.Normal("value", mu, pm.Data("errors", errors), observed=data, shape=data.shape)
    return model


def answers(values: np.ndarray, errors: np.ndarray, level: float) -> Answers:
    weights = errors**-2
    return normal(["mu"], [np.average(values, weights=weights)], [weights.sum() ** -0.5], level)


def sized(
    values: np.ndarray, errors: np.ndarray, size: int, rng: np.random.Generator
) -> dict[str, Any]:
    repeated = np.resize(errors, size)
    return {
        "values": rng.normal(np.average(values, weights=errors**-2), repeated),
        "errors": repeated,
    }


PROBLEM = Problem(
    "weighted-mean",
    build,
    title="The weighted mean",
    chapter="They agree",
    question="What is the best combination of measurements of unequal quality?",
    story=STORY,
    lesson="With Gaussian errors and a flat prior the methods agree, and the error falls as 1/√N.",
    credit=AFTER_IVEZIC,
    accepts={
        "values": Column([0.8, 1.2], "Measurements", aliases=VALUE_HEADERS),
        "errors": error_bars([0.05, 0.4]),
    },
    prior_note="Flat on mu.",
    answers=answers,
    sized=sized,
    slide="size",
    slide_over=SIZES,
    rivals={"unweighted mean": ("mu", lambda seen: seen["value"].mean())},
    exhibits=[
        ErrorAgainstSize(
            "The error falls as 1/√N",
            "Four times the data halve the error. The weighted mean sits on the Cramér–Rao bound, "
            "which no unbiased estimator can beat.",
            label="mu",
            sizes=(2, 8, 32, 128, 512),
        )
    ],
    exercises=[
        (
            "How many readings of the poor instrument are worth one of the good?",
            "(0.4/0.05)² = 64.",
        ),
        (
            "What is the error of the plain average of the two readings?",
            "√(0.05² + 0.4²)/2 = 0.20, four times that of the good reading alone.",
        ),
    ],
)
