"""Three cost functions for a line, each of them a likelihood."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from bayes_vs_mle.catalogue.problem import Answers, Problem
from bayes_vs_mle.exhibits import Alternatives
from bayes_vs_mle.inputs import Choice
from bayes_vs_mle.models._lines import (
    HOGG,
    gaussian_line,
    line_and_noise,
    line_inputs,
    line_priors,
)

STORY = """
    These are the points of the problem "line" with four more, of which three lie far from the rest.
    Squared residuals (L2) assume Gaussian noise, under which such points are all but impossible, so
    they drag the line towards them. Absolute residuals (L1) assume Laplace noise. Huber's cost is
    squared near the line and absolute beyond it. Choosing among these likelihoods changes the slope
    far more than choosing among the three methods does.
"""
# Huber's threshold, in error bars, that keeps 95% of the efficiency on Gaussian data.
BEND = 1.345
CORE = np.sqrt(2 * np.pi) * special.erf(BEND / np.sqrt(2))
TAILS = 2 * np.exp(-(BEND**2) / 2) / BEND


def huber_logp(value: Any, centre: Any, scale: Any) -> Any:
    z = (value - centre) / scale
    inner = pt.clip(z, -BEND, BEND)
    return -inner * (z - inner / 2) - pt.log(scale * (CORE + TAILS))


def huber_random(centre: Any, scale: Any, rng: np.random.Generator, size: Any) -> np.ndarray:
    shape = np.broadcast(centre, scale).shape if size is None else size
    core = special.ndtri(rng.uniform(0.5, special.ndtr(BEND), shape))
    tail = BEND + rng.exponential(1 / BEND, shape)
    distance = np.where(rng.random(shape) < CORE / (CORE + TAILS), core, tail)
    return centre + scale * distance * rng.choice([-1, 1], shape)


def huber_centre(rv: Any, size: Any, centre: Any, scale: Any) -> Any:
    return centre


NOISE = {
    "l2": pm.Normal,
    "l1": pm.Laplace,
    "huber": partial(
        pm.CustomDist,
        logp=huber_logp,
        random=huber_random,
        support_point=huber_centre,
        class_name="Huber",
    ),
}


def build(x: np.ndarray, y: np.ndarray, errors: np.ndarray | None, loss: str) -> pm.Model:
    with pm.Model() as model:
        line, noise = line_and_noise(x, errors)
        data = pm.Data("y", y)
        NOISE[loss]("measured", line, noise, observed=data, shape=data.shape)
    return model


def answers(
    x: np.ndarray, y: np.ndarray, errors: np.ndarray | None, loss: str, level: float
) -> Answers:
    # Only the squared cost has a formula.
    return gaussian_line(x, y, errors, level) if loss == "l2" else {}


PROBLEM = Problem(
    "robust-line",
    build,
    title="A line despite outliers",
    chapter="They agree",
    question="Which straight line do most of the points follow?",
    story=STORY,
    lesson="Every cost function is a claim about the noise, and no method survives a wrong one.",
    credit="Hogg, Bovy & Lang (2010), table 1, by way of astroML.",
    accepts=line_inputs(HOGG)
    | {"loss": Choice("huber", "The cost: huber, l1 or l2", options=tuple(NOISE))},
    prior_note=line_priors,
    answers=answers,
    focus="slope",
    exhibits=[
        Alternatives(
            "Three costs, three lines",
            "The outliers drag the squared cost (l2) with them; the other two resist.",
            name="loss",
            label="slope",
        )
    ],
    exercises=[
        (
            "The slope is 2.24 without the first four points. What does loss=l2 give with them?",
            "1.08 ± 0.08, by all three methods: precise, unanimous and wrong.",
        ),
        (
            "An outlier already far from the line moves twice as far. What does Huber's MLE do?",
            "Nothing. Beyond the bend a point pulls with a constant force, however distant it is.",
        ),
    ],
)
