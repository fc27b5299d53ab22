"""A uniform distribution of unknown centre and width."""

import numpy as np
import pymc as pm
from scipy import stats

from bayes_vs_mle.catalogue.problem import Answers, Problem
from bayes_vs_mle.exhibits import ErrorAgainstSize
from bayes_vs_mle.inputs import Column
from bayes_vs_mle.models._exact import (
    points,
    posterior,
)
from bayes_vs_mle.models._shared import (
    SIZES,
    VALUE_HEADERS,
)
from bayes_vs_mle.results.estimate import Estimate
from bayes_vs_mle.terms import prior_term

STORY = """
    Twenty values fall uniformly between two unknown edges. The likelihood is zero for any box that
    misses a value and grows as the box narrows, so the MLE is the tightest fit: its centre is
    halfway between the extremes, and the other eighteen values play no part. The extremes close in
    on the edges as 1/N, faster than the 1/√N at which the sample mean improves.
"""
VALUES = np.ravel(
    [
        [4.05, 4.19, 6.26, 3.37, 5.40, 5.91, 3.75, 3.22, 4.10, 5.63],
        [5.25, 3.60, 4.73, 5.68, 4.69, 5.53, 6.87, 5.73, 4.57, 3.75],
    ]
)


def build(values: np.ndarray) -> pm.Model:
    with pm.Model() as model:
        mu = pm.Flat("mu")
        width = pm.HalfFlat("width")
        prior_term("width_prior", -pm.math.log(width))
        data = pm.Data("values", values)
        pm.Uniform("value", mu - width / 2, mu + width / 2, observed=data, shape=data.shape)
    return model


def answers(values: np.ndarray, level: float) -> Answers:
    n, span = len(values), float(np.ptp(values))
    if span == 0:
        return {}
    middle, labels = float(values.min()) + span / 2, ["mu", "width"]
    # In the posterior |mu - middle| is a Lomax variable, and span/width is Beta(n - 1, 2).
    offset = stats.lomax(n - 1, scale=span / 2)
    half, error = float(offset.ppf(level)), float(np.sqrt(offset.moment(2))) if n > 3 else np.nan
    mu = Estimate(middle, error, middle - half, middle + half, "equal-tailed")
    width = posterior(stats.betaprime(2, n - 1, loc=span, scale=span), level)
    return (
        points("mle", labels, [middle, span])
        | points("map", labels, [middle, span])
        | {("posterior", "mu"): mu, ("posterior", "width"): width}
    )


PROBLEM = Problem(
    "box",
    build,
    title="The centre of a box",
    chapter="They agree",
    question="Where is the centre of a distribution with sharp edges?",
    story=STORY,
    lesson="The best estimator depends on the likelihood, and it need not be the mean.",
    credit="Simulated values, with a true centre of 5 and a true width of 4.",
    accepts={"values": Column(VALUES, "The sample", aliases=VALUE_HEADERS)},
    prior_note="Flat on the centre mu and 1/width on the width.",
    answers=answers,
    sized=lambda values, size, rng: {"values": rng.uniform(values.min(), values.max(), size)},
    slide="size",
    slide_over=SIZES[1:-1],
    rivals={
        "mean": ("mu", lambda seen: seen["value"].mean()),
        "median": ("mu", lambda seen: np.median(seen["value"])),
    },
    expected_findings=["at_boundary"],
    focus="mu",
    exhibits=[
        ErrorAgainstSize(
            "1/N against 1/√N",
            "The MLE is the midrange. The Cramér–Rao bound does not apply, because the edges move "
            "with the parameters.",
            label="mu",
            sizes=(5, 20, 80, 320),
            repeats=100,
        )
    ],
    exercises=[
        (
            "How many values does the mean need to match the midrange of twenty?",
            "77. The variances are width²/(12N) and width²/(2(N + 1)(N + 2)).",
        ),
        (
            "Is the MLE of the width too small or too large?",
            "Always too small: on average (N − 1)/(N + 1) of the truth, or 90% here.",
        ),
    ],
)
