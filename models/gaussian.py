"""A Gaussian whose mean and width are both unknown."""

import numpy as np
import pymc as pm

from bayes_vs_mle.catalogue.problem import Answers, Problem
from bayes_vs_mle.exhibits import Repeats
from bayes_vs_mle.inputs import Column
from bayes_vs_mle.models._exact import (
    least_squares,
    unknown_noise,
)
from bayes_vs_mle.models._shared import (
    SIZES,
    VALUE_HEADERS,
)
from bayes_vs_mle.terms import prior_term

STORY = """
    Ten values come from a Gaussian of unknown mean and width. The likelihood is now a surface over
    two parameters, and it is not an ellipse: a large sigma tolerates a wide range of means, and a
    small one does not. The MLE and the MAP report the surface's summit. The posterior for sigma
    adds up the surface over every mean, and so favours larger widths.
"""


def build(values: np.ndarray) -> pm.Model:
    with pm.Model() as model:
        mu = pm.Flat("mu")
        sigma = pm.HalfFlat("sigma")
        prior_term("sigma_prior", -pm.math.log(sigma))
        data = pm.Data("values", values)
        pm.Normal("value", mu, sigma, observed=data, shape=data.shape)
    return model


def answers(values: np.ndarray, level: float) -> Answers:
    n = len(values)
    return unknown_noise(["mu"], least_squares(np.ones((n, 1)), values), n, level)


PROBLEM = Problem(
    "gaussian",
    build,
    title="A Gaussian's mean and width",
    chapter="They agree",
    question="Where are the values centred, and how widely do they scatter?",
    story=STORY,
    lesson="The peak of a joint distribution is not the peak of each parameter's own distribution.",
    credit="The ten values are an example from the course CEVE 543 (lecture on likelihood, 2023).",
    accepts={
        "values": Column(
            [2.7, 0.6, 2.7, 3.2, 1.7, 1.0, 2.1, 1.8, 1.6, 2.3], "The sample", aliases=VALUE_HEADERS
        )
    },
    prior_note="Flat on mu and 1/sigma on sigma, so that neither origin nor units matter.",
    answers=answers,
    sized=lambda values, size, rng: {"values": rng.normal(values.mean(), values.std(), size)},
    slide="size",
    slide_over=SIZES[1:],
    rivals={"sample sd (n − 1)": ("sigma", lambda seen: seen["value"].std(ddof=1))},
    focus="sigma",
    exhibits=[
        Repeats(
            "The summit is too narrow",
            "The MLE and the MAP of sigma fall short on average, and their intervals miss mostly "
            "on the low side.",
            label="sigma",
            repeats=120,
        )
    ],
    exercises=[
        (
            "The squared deviations add up to 5.761. What divides them in the MLE and the MAP of "
            "sigma²?",
            "n = 10 for the MLE, giving sigma = 0.759; n + 1 = 11 for the MAP, giving 0.724.",
        ),
        (
            "Where does the marginal posterior of sigma peak?",
            "At 0.759. Integrating over mu contributes a factor of sigma, which cancels the prior.",
        ),
    ],
)
