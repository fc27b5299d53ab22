"""How often do the buses run, given how long you waited?"""

from typing import Any

import numpy as np
import pymc as pm
from scipy import stats

from bayes_vs_mle.catalogue.problem import Answers, Problem
from bayes_vs_mle.errors import InputError
from bayes_vs_mle.exhibits import Repeats
from bayes_vs_mle.inputs import Column
from bayes_vs_mle.models._exact import (
    posterior,
)
from bayes_vs_mle.models._shared import (
    AFTER_IVEZIC,
    SIZES,
)
from bayes_vs_mle.results.estimate import Estimate
from bayes_vs_mle.terms import prior_term

STORY = """
    Buses pass a stop every tau minutes. You arrive knowing nothing of the timetable and wait one
    minute. Any wait between 0 and tau was equally probable, so the likelihood is 1/tau wherever tau
    is at least as long as the wait, and it is largest where the wait was as long as it could
    possibly be. The posterior weighs all the longer intervals too, and its median is twice the
    wait.
"""


def build(waits: np.ndarray) -> pm.Model:
    with pm.Model() as model:
        tau = pm.HalfFlat("tau")
        prior_term("tau_prior", -pm.math.log(tau))
        data = pm.Data("waits", waits)
        pm.Uniform("wait", 0, tau, observed=data, shape=data.shape)
    return model


def prepare(waits: np.ndarray) -> None:
    if not waits.any():
        raise InputError("waits are all zero, which says nothing of the interval between buses")


def answers(waits: np.ndarray, level: float) -> Answers:
    n, longest = len(waits), float(waits.max())
    # (longest / tau)^n is uniform whatever tau is, which gives an exact confidence interval.
    high = longest / (1 - level) ** (1 / n)
    return {
        ("mle", "tau"): Estimate(longest, np.nan, longest, high, "calibrated"),
        ("map", "tau"): Estimate(longest),
        ("posterior", "tau"): posterior(stats.pareto(n, scale=longest), level),
    }


def sized(waits: np.ndarray, size: int, rng: np.random.Generator) -> dict[str, Any]:
    return {"waits": rng.uniform(0, waits.max() * (1 + 1 / len(waits)), size)}


PROBLEM = Problem(
    "bus-wait",
    build,
    title="Waiting for a bus",
    chapter="The MLE fails",
    question="How many minutes pass between buses?",
    story=STORY,
    lesson="The peak of a lopsided likelihood can be its least representative point.",
    credit=AFTER_IVEZIC,
    accepts={"waits": Column([1.0], "Waiting times", least=0, aliases=("wait",))},
    prior_note="1/tau, which is the same prior in minutes as in hours.",
    prepare=prepare,
    answers=answers,
    sized=sized,
    slide="size",
    slide_over=(1, *SIZES),
    rivals={"twice the mean": ("tau", lambda seen: 2 * seen["wait"].mean())},
    expected_findings=["at_boundary", "heavy_tail"],
    exhibits=[
        Repeats(
            "The MLE always falls short",
            "No wait can be longer than the true interval, so the MLE is never too large. The "
            "posterior median errs on each side equally often.",
            label="tau",
            truth={"tau": 2.0},
            repeats=120,
            methods=["mle", "posterior"],
        )
    ],
    exercises=[
        (
            "After a wait of one minute, how probable is it that tau exceeds 10 minutes?",
            "The posterior density is 1/tau² above 1, so the probability is 1/10.",
        ),
        (
            "With n waits, how far does the MLE fall short of tau on average?",
            "The longest of n waits averages n tau/(n + 1): half of tau for one wait, 90% for "
            "nine.",
        ),
        (
            "What happens to the posterior for one wait if the prior is flat?",
            "It is proportional to 1/tau, whose integral diverges. There is no posterior.",
        ),
    ],
)
