"""A hierarchy whose groups look more alike than their errors would suggest."""

import numpy as np
import pymc as pm
from scipy import special, stats

from bayes_vs_mle.catalogue.problem import Answers, Problem
from bayes_vs_mle.exhibits import Repeats
from bayes_vs_mle.inputs import Column, Number
from bayes_vs_mle.models._exact import (
    points,
    posterior,
)
from bayes_vs_mle.models._shared import (
    error_bars,
    multiples,
    rounded,
)

STORY = """
    Eight schools each measured how much coaching raised test scores, with large known errors. Their
    true effects are taken to scatter around a common mean mu with a spread tau. The eight results
    differ no more than the errors alone would make them, so the MLE of tau is exactly zero, as if
    coaching worked identically everywhere. The data hardly insist on that: the posterior allows a
    spread of ten points, and carries the doubt into each school's estimate.
"""


def build(effects: np.ndarray, errors: np.ndarray, prior_scale: float) -> pm.Model:
    with pm.Model() as model:
        mu = pm.Flat("mu")
        tau = pm.HalfNormal("tau", pm.Data("prior_scale", prior_scale))
        # Standardised offsets spare the sampler the funnel at small tau.
        theta = pm.Deterministic("theta", mu + tau * pm.Normal("offset", shape=len(effects)))
        data = pm.Data("effects", effects)
        pm.Normal("effect", theta, pm.Data("errors", errors), observed=data, shape=data.shape)
    return model


def prepare(effects: np.ndarray, errors: np.ndarray, prior_scale: float | None) -> dict[str, float]:
    return {"prior_scale": prior_scale or rounded(3 * max(effects.std(), np.median(errors)))}


def answers(effects: np.ndarray, errors: np.ndarray, prior_scale: float, level: float) -> Answers:
    # Given tau, effects ~ Normal(mu, √(errors² + tau²)), which leaves one dimension to tabulate.
    if not 2 <= len(effects) <= 500:
        return {}
    edges = np.append(
        0,
        np.geomspace(
            1e-4 * min(errors.min(), prior_scale), 8 * prior_scale + np.ptp(effects), 4000
        ),
    )
    tau = (edges[1:] + edges[:-1]) / 2
    weights = 1 / (errors**2 + tau[:, None] ** 2)
    precision = weights.sum(axis=1)
    mu = weights @ effects / precision
    log_likelihood = np.sum(np.log(weights) - weights * (effects - mu[:, None]) ** 2, axis=1) / 2
    mass = special.softmax(
        log_likelihood
        - np.log(precision) / 2
        - (tau / prior_scale) ** 2 / 2
        + np.log(np.diff(edges))
    )
    spread = stats.rv_histogram((mass, edges), density=False)
    exact: Answers = {("posterior", "tau"): posterior(spread, level)}
    if log_likelihood.argmax() == 0:
        pooled = [np.average(effects, weights=errors**-2), 0]
        exact |= points("mle", ["mu", "tau"], pooled) | points("map", ["mu", "tau"], pooled)
    elif np.ptp(errors) == 0:
        exact |= points(
            "mle", ["mu", "tau"], [effects.mean(), np.sqrt(effects.var() - errors[0] ** 2)]
        )
    return exact


PROBLEM = Problem(
    "eight-schools",
    build,
    title="Eight schools",
    chapter="The MLE fails",
    question="How much does the effect differ from one group to the next?",
    story=STORY,
    lesson="An MLE of zero for a spread does not show that the spread is zero.",
    credit="Rubin (1981), as rounded in Gelman and others, Bayesian Data Analysis.",
    accepts={
        "effects": Column(
            [28, 8, -3, 7, -1, 1, 18, 12], "Each group's measured effect", aliases=("effect", "y")
        ),
        "errors": error_bars([15, 10, 16, 11, 9, 11, 10, 18]),
        "prior_scale": Number(None, "Scale of the half-normal prior on tau", positive=True),
    },
    prior_note="Flat on mu and HalfNormal({prior_scale:.4g}) on tau.",
    prepare=prepare,
    answers=answers,
    latent=["offset"],
    slide="prior_scale",
    slide_over=lambda prior_scale: multiples(prior_scale),
    expected_findings=["at_boundary", "latent_integrated"],
    focus="tau",
    exhibits=[
        Repeats(
            "A real spread often gives an MLE of zero",
            "These experiments are simulated with a true tau of 7.",
            label="tau",
            truth={"tau": 7.0},
            repeats=100,
            methods=["mle"],
        )
    ],
    exercises=[
        (
            "The first school measured 28. What does the MLE say that its true effect is?",
            "7.7, the weighted mean of all eight, the same as for every other school.",
        ),
        (
            "Why not use the prior 1/tau, as for other scales?",
            "The likelihood stays positive at tau = 0, where the integral of 1/tau diverges. The "
            "posterior would be improper.",
        ),
    ],
)
