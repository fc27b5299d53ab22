"""A signal that cannot be negative, counted on top of a background."""

import numpy as np
import pymc as pm
from scipy import stats

from bayes_vs_mle.catalogue.problem import Answers, Problem
from bayes_vs_mle.exhibits import AlongSlider
from bayes_vs_mle.inputs import Number
from bayes_vs_mle.models._exact import (
    poisson_profile,
)
from bayes_vs_mle.results.estimate import Estimate

STORY = """
    A detector expects 3.2 background events and records only 2. The source cannot emit a negative
    number, so the MLE of its signal is zero, and the result worth publishing is an upper limit. The
    likelihood's limit excludes signals that would have made so few counts surprising. The
    posterior's limit has most of the probability below it. They answer different questions, and at
    a boundary they give different numbers.
"""


def build(count: int, background: float) -> pm.Model:
    with pm.Model() as model:
        signal = pm.HalfFlat("signal")
        expected, data = signal + pm.Data("background", background), pm.Data("count", count)
        pm.Poisson("events", expected, observed=data, shape=data.shape)
    return model


def answers(count: int, background: float, level: float) -> Answers:
    total = poisson_profile(count, background, level)
    best, low, high = (value - background for value in (total.value, total.low, total.high))
    exact: Answers = {
        ("mle", "signal"): Estimate(best, total.error, low, high, "profile"),
        ("map", "signal"): Estimate(best, total.error),
    }
    # signal + background is a gamma variable, cut off below the background.
    kept = stats.gamma.sf(background, count + np.arange(1, 4))
    if kept[0] > 0:
        tails = np.array([1, 1 + level, 1 - level]) / 2
        median, low, high = (stats.gamma.isf(tails * kept[0], count + 1) - background).tolist()
        mean, square = np.cumprod([count + 1.0, count + 2.0]) * kept[1:] / kept[0]
        error = float(np.sqrt(square - mean**2))
        exact["posterior", "signal"] = Estimate(median, error, low, high, "equal-tailed")
    return exact


def confidence_limit(count: int, background: float, level: float) -> float:
    """The signal that would give more counts than these with probability `level`."""
    return float(stats.gamma.ppf(level, count + 1) - background)


PROBLEM = Problem(
    "faint-source",
    build,
    title="A faint source",
    chapter="The prior matters",
    question="How bright could the source be?",
    story=STORY,
    lesson="Near a physical boundary, confidence limits and credible limits part company.",
    credit="Invented counts.",
    accepts={
        "count": Number(
            2, "Events recorded", whole=True, least=0, summed=True, aliases=("counts",)
        ),
        "background": Number(3.2, "Background events expected in all", least=0, summed=True),
    },
    prior_note="Flat on the signal from zero upwards.",
    answers=answers,
    slide="count",
    slide_over=lambda background: sorted(
        {
            round(max(background + step * np.sqrt(background + 1), 0))
            for step in (-2, -1, -0.5, 0, 0.5, 1, 2, 3, 5)
        }
    ),
    expected_findings=["at_boundary"],
    exhibits=[
        AlongSlider(
            "Two kinds of upper limit",
            "With plenty of counts the limits run together. With fewer than the background "
            "predicts, the exact confidence limit can exclude every signal, while the credible "
            "limit levels off.",
            label="signal",
            upper_limits=True,
            references={"exact confidence limit": confidence_limit},
        )
    ],
    exercises=[
        (
            "What are the one-sided 95% upper limits on the signal?",
            "A signal above 3.10 would give two or fewer events less than 5% of the time. The "
            "posterior has 95% of its probability below 4.38.",
        ),
        (
            "What would they be if nothing at all had been recorded?",
            "The first becomes 3.00 − 3.2, which is negative and excludes even a signal of zero. "
            "The "
            "posterior's limit is 3.00 whatever the background.",
        ),
    ],
)
