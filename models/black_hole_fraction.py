"""A fraction estimated from a handful of trials."""

import numpy as np
import pymc as pm
from scipy import stats

from bayes_vs_mle.catalogue.problem import Answers, Problem
from bayes_vs_mle.errors import InputError
from bayes_vs_mle.exhibits import Claim, ExactCoverage
from bayes_vs_mle.inputs import Choice, Number
from bayes_vs_mle.models._exact import (
    posterior,
    profile,
)
from bayes_vs_mle.models._shared import (
    AFTER_IVEZIC,
)
from bayes_vs_mle.results.estimate import Estimate

STORY = """
    A survey examines ten galaxies and finds a black hole in four. The count is binomial, like heads
    in ten tosses of a bent coin, and the MLE of the fraction b is 0.4. So few galaxies leave a
    wide, skewed likelihood: another prior would shift the answer, and a Gaussian drawn around the
    peak gets the tails badly wrong.
"""
PRIORS = {"flat": (1.0, 1.0), "jeffreys": (0.5, 0.5), "sceptical": (2.0, 18.0)}


def build(k: int, n: int, prior: str) -> pm.Model:
    with pm.Model() as model:
        found, missed = PRIORS[prior]
        b = pm.Beta("b", pm.Data("prior_found", found), pm.Data("prior_missed", missed))
        data = pm.Data("k", k)
        pm.Binomial("found", n=pm.Data("n", n), p=b, observed=data, shape=data.shape)
    return model


def prepare(k: int, n: int) -> None:
    if k > n:
        raise InputError(f"k cannot exceed n: there are not {k} successes in {n} trials")


def answers(k: int, n: int, prior: str, level: float) -> Answers:
    best, up, down = k / n, k + PRIORS[prior][0], n - k + PRIORS[prior][1]
    error = np.sqrt(best * (1 - best) / n) if 0 < k < n else np.nan
    exact: Answers = {
        ("mle", "b"): profile(lambda b: stats.binom.logpmf(k, n, b), best, error, (0, 1), level),
        ("posterior", "b"): posterior(stats.beta(up, down), level),
    }
    # Otherwise the posterior density grows without limit at one end.
    if min(up, down) >= 1:
        mode = (up - 1) / (up + down - 2)
        error = np.sqrt(mode * (1 - mode) / (up + down - 2)) if 0 < mode < 1 else np.nan
        exact["map", "b"] = Estimate(mode, float(error))
    return exact


PROBLEM = Problem(
    "black-hole-fraction",
    build,
    title="The fraction of galaxies with a black hole",
    chapter="The prior matters",
    question="What fraction of galaxies hold a black hole?",
    story=STORY,
    lesson="With few trials, both the prior and the shape of the likelihood's tails matter.",
    credit=AFTER_IVEZIC,
    accepts={
        "k": Number(4, "Successes", whole=True, least=0, summed=True, aliases=("successes",)),
        "n": Number(10, "Trials", whole=True, least=1, summed=True, aliases=("trials",)),
        "prior": Choice("flat", "Beta(1, 1), Beta(½, ½) or Beta(2, 18)", options=tuple(PRIORS)),
    },
    prior_note=lambda prior: "Beta({:g}, {:g}) on b: the {} prior.".format(*PRIORS[prior], prior),
    prepare=prepare,
    answers=answers,
    sized=lambda k, n, size: {"k": round(size * k / n), "n": size},
    slide="size",
    slide_over=(5, 10, 20, 50, 100, 300),
    exhibits=[
        Claim(
            "Is b below 0.1? Four answers",
            "The numbers differ because the questions do, and because two of them are "
            "approximations.",
            claim="b < 0.1",
        ),
        ExactCoverage(
            "No interval keeps its promise at every truth",
            "Ten trials have only eleven outcomes, so coverage jumps about. The normal "
            "approximation fails badly towards the ends.",
            label="b",
            name="k",
            truths=np.linspace(0.03, 0.97, 471),
            outcomes=lambda n: range(n + 1),
            chance=lambda k, n, truths: stats.binom.pmf(k, n, truths),
        ),
    ],
    exercises=[
        (
            "A theory requires b < 0.1. Is it rejected at the 1% level?",
            "It depends on the question. The posterior probability of b < 0.1 is 0.0028, but if b "
            "were 0.1, four or more detections would occur with probability 0.0128.",
        ),
        (
            "Where is the MAP under the Jeffreys prior, Beta(½, ½)?",
            "At (k − ½)/(n − 1) = 7/18 = 0.389. The MLE stays at 0.4.",
        ),
        (
            "What is the probability that the eleventh galaxy holds a black hole?",
            "The posterior mean, (k + 1)/(n + 2) = 5/12, not the MLE.",
        ),
    ],
)
