"""The rate of rare events, from yearly counts."""

import numpy as np
import pymc as pm
from scipy import stats

from bayes_vs_mle.catalogue.problem import Answers, Problem
from bayes_vs_mle.exhibits import AlongSlider
from bayes_vs_mle.inputs import Column
from bayes_vs_mle.models._exact import (
    poisson_profile,
    posterior,
)
from bayes_vs_mle.models._shared import (
    SIZES,
    shipped,
)
from bayes_vs_mle.results.estimate import Estimate
from bayes_vs_mle.terms import prior_term

STORY = """
    From 1950 to 2012, 94 named hurricanes struck the mainland of the United States: none in some
    years and six in others. If storms arrive independently at a steady rate, each year's count is
    Poisson and the MLE of the rate is the average count. With this many storms the likelihood is
    nearly Gaussian, and a reasonable prior makes almost no difference.
"""


def build(count: np.ndarray) -> pm.Model:
    with pm.Model() as model:
        rate = pm.HalfFlat("rate")
        prior_term("rate_prior", -pm.math.log(rate) / 2)
        data = pm.Data("count", count)
        pm.Poisson("landfalls", rate, observed=data, shape=data.shape)
    return model


def answers(count: np.ndarray, level: float) -> Answers:
    years, total = len(count), float(count.sum())
    mle = poisson_profile(total, 0, level)
    exact: Answers = {
        ("mle", "rate"): Estimate(
            total / years, mle.error / years, mle.low / years, mle.high / years, "profile"
        ),
        ("posterior", "rate"): posterior(stats.gamma(total + 0.5, scale=1 / years), level),
    }
    # With no events at all, the posterior density grows without limit towards zero.
    if total:
        exact["map", "rate"] = Estimate((total - 0.5) / years, (total - 0.5) ** 0.5 / years)
    return exact


PROBLEM = Problem(
    "cyclones",
    build,
    title="Hurricane landfalls",
    chapter="They agree",
    question="How many hurricanes make landfall in an average year?",
    story=STORY,
    lesson="A likelihood need not be Gaussian for the methods to agree; enough data will do it.",
    credit=(
        "Counted by year from hurricNamed in Maindonald and Braun's R package DAAG. It lists named "
        "hurricanes, once each however often they came ashore, and leaves out tropical storms."
    ),
    accepts={
        "count": Column(
            shipped("hurricanes.csv")["count"],
            "Events in each period",
            whole=True,
            least=0,
            aliases=("counts",),
        )
    },
    prior_note="1/√rate, the Jeffreys prior for a Poisson rate.",
    answers=answers,
    sized=lambda count, size, rng: {"count": rng.poisson(count.mean(), size)},
    slide="size",
    slide_over=SIZES,
    exhibits=[
        AlongSlider(
            "The answers meet as the record grows",
            "The prior is worth half a storm, which soon counts for nothing.",
            label="rate",
        )
    ],
    exercises=[
        (
            "How many of the 63 years should have had no landfall?",
            "63 exp(−94/63) = 14.2. There were 13.",
        ),
        (
            "How long a record would halve the error of 0.154?",
            "Four times as long, 252 years, provided that the rate stayed the same.",
        ),
    ],
)
