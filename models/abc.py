"""Approximate Bayesian computation, on a problem whose true posterior is known."""

from typing import Any

import numpy as np
import pymc as pm

from bayes_vs_mle.catalogue.problem import Answers, Problem
from bayes_vs_mle.errors import InputError
from bayes_vs_mle.exhibits import Tolerances
from bayes_vs_mle.inputs import Column, Number
from bayes_vs_mle.models._exact import (
    normal,
)
from bayes_vs_mle.models._shared import (
    VALUE_HEADERS,
    multiples,
    rounded,
)

STORY = """
    Suppose a program can simulate the experiment, but nobody can write down the probability of its
    output. There is then nothing to maximise. A posterior is still within reach: draw mu from the
    prior, simulate four values, and keep the draw if their mean lands near the observed mean. Here
    the simulator is secretly Gaussian, so the true posterior is known, and the approximation can be
    watched closing in on it as the tolerance shrinks.
"""


def simulate(rng: np.random.Generator, mu: Any, noise_sd: Any, size: Any) -> np.ndarray:
    return rng.normal(mu, noise_sd, size)


def build(
    values: np.ndarray, noise_sd: float, tolerance: float, prior_mean: float, prior_scale: float
) -> pm.Model:
    with pm.Model() as model:
        mu = pm.Normal("mu", pm.Data("prior_mean", prior_mean), pm.Data("prior_scale", prior_scale))
        data = pm.Data("values", values)
        pm.Simulator(
            "value",
            simulate,
            mu,
            pm.Data("noise_sd", noise_sd),
            sum_stat="mean",
            epsilon=pm.Data("tolerance", tolerance),
            observed=data,
            shape=data.shape,
        )
    return model


def prepare(
    values: np.ndarray,
    noise_sd: float | None,
    tolerance: float | None,
    prior_mean: float | None,
    prior_scale: float | None,
) -> dict[str, float]:
    if not noise_sd and np.ptp(values) == 0:
        raise InputError("values show no scatter to measure; set noise_sd")
    noise = noise_sd or rounded(values.std(ddof=1), 2)
    scale = prior_scale or 10 * noise
    return {
        "noise_sd": noise,
        "tolerance": tolerance or rounded(0.2 * noise / np.sqrt(len(values))),
        "prior_scale": scale,
        # A round number near the data: draws from a distant prior would never be kept.
        "prior_mean": scale * round(values.mean() / scale) if prior_mean is None else prior_mean,
    }


def answers(
    values: np.ndarray, noise_sd: float, prior_mean: float, prior_scale: float, level: float
) -> Answers:
    # This is the limit of zero tolerance, which the approximation is judged against.
    weights = np.array([len(values) / noise_sd**2, 1 / prior_scale**2])
    centre = np.average([values.mean(), prior_mean], weights=weights)
    return normal(["mu"], [centre], [weights.sum() ** -0.5], level, ["posterior"])


PROBLEM = Problem(
    "abc",
    build,
    title="Inference without a likelihood",
    chapter="No likelihood",
    question="What can be learnt from a model that can only be simulated?",
    story=STORY,
    lesson="Simulation can stand in for the likelihood, and the tolerance sets the price.",
    credit="Invented values.",
    accepts={
        "values": Column([2.0, 3.0, 3.0, 4.0], "The sample", aliases=VALUE_HEADERS),
        "noise_sd": Number(
            1,
            "The simulator's noise; for your own data, measured unless set",
            positive=True,
            optional=True,
        ),
        "tolerance": Number(None, "How near a simulated mean must be", positive=True),
        "prior_mean": Number(None, "Centre of the prior on mu"),
        "prior_scale": Number(None, "Standard deviation of the prior on mu", positive=True),
    },
    prior_note=(
        "Normal({prior_mean:.12g}, {prior_scale:.4g}) on mu. The noise is fixed at {noise_sd:.4g} "
        "and the tolerance is {tolerance:.4g}."
    ),
    prepare=prepare,
    answers=answers,
    slide="tolerance",
    slide_over=lambda tolerance: multiples(tolerance, (0.5, 1, 3, 10, 30)),
    expected_findings=["no_likelihood"],
    exhibits=[
        Tolerances(
            "Closing in on the true posterior",
            "Both samplers approach the true width as the tolerance shrinks. Rejection cuts "
            "sharply at the tolerance; SMC weights by a Gaussian of that width, which blurs more.",
            label="mu",
        )
    ],
    exercises=[
        (
            "Draws are kept with a Gaussian weight of width 0.5. How wide is the posterior?",
            "About √(0.5² + 0.5²) = 0.71 instead of 0.50: the tolerance acts as extra noise.",
        ),
        (
            "Would the median serve as well as the mean for comparing samples?",
            "No. The mean holds all that Gaussian data say about mu. With the median, the "
            "posterior "
            "stays too wide even at zero tolerance.",
        ),
    ],
)
