"""Gull's lighthouse: data with no mean and no variance."""

from typing import Any

import numpy as np
import pymc as pm

from bayes_vs_mle.catalogue.problem import Answers, Problem
from bayes_vs_mle.exhibits import ErrorAgainstSize
from bayes_vs_mle.inputs import Column
from bayes_vs_mle.models._exact import (
    points,
)
from bayes_vs_mle.models._rivals import clipped_mean, half_quartile_range, mixture_mean
from bayes_vs_mle.models._shared import (
    SIZES,
    VALUE_HEADERS,
)
from bayes_vs_mle.terms import prior_term

STORY = """
    A lighthouse stands a distance gamma out to sea, opposite the point mu on a straight shore. It
    flashes in random directions, and thirty flashes are recorded where they meet the shore. Beams
    nearly parallel to the shore land very far away, so the positions follow a Cauchy distribution,
    and their average is no more precise than a single flash. The likelihood knows to discount the
    distant ones, and locates the lighthouse without trouble.
"""
POSITIONS = np.ravel(
    [
        [6.2, 3.8, 25.7, 6.4, 5.9, 4.6, 3.8, 4.8, 5.1, 7.6, 2.4, 5.2, 6.0, 17.8, 16.3],
        [-119.6, 5.2, 10.3, 6.6, 4.6, 8.3, -9.7, -61.7, 5.0, 6.8, 3.4, 3.7, 5.8, 10.1, 12.6],
    ]
)


def build(positions: np.ndarray) -> pm.Model:
    with pm.Model() as model:
        mu = pm.Flat("mu")
        gamma = pm.HalfFlat("gamma")
        prior_term("gamma_prior", -pm.math.log(gamma))
        data = pm.Data("positions", positions)
        pm.Cauchy("flash", mu, gamma, observed=data, shape=data.shape)
    return model


def answers(positions: np.ndarray) -> Answers:
    # Four distinct flashes have a formula for the MLE; five or more have none.
    if not len(positions) == len(set(positions)) == 4:
        return {}
    a, b, c, d = np.sort(positions)
    gaps = (d - c) + (b - a)
    gamma = np.sqrt((d - c) * (c - b) * (b - a) * (d - a)) / gaps
    return points("mle", ["mu", "gamma"], [a + (b - a) * (d - a) / gaps, gamma])


def sized(positions: np.ndarray, size: int, rng: np.random.Generator) -> dict[str, Any]:
    offsets = half_quartile_range(positions) * rng.standard_cauchy(size)
    return {"positions": np.median(positions) + offsets}


PROBLEM = Problem(
    "lighthouse",
    build,
    title="The lighthouse",
    chapter="They agree",
    question="Where is the lighthouse?",
    story=STORY,
    lesson="Averaging fails on heavy tails; the likelihood does not.",
    credit="The problem is Gull's. Simulated flashes, with a true mu of 5 and a true gamma of 2.",
    accepts={
        "positions": Column(
            POSITIONS, "Where the flashes met the shore", aliases=("position", *VALUE_HEADERS)
        )
    },
    prior_note="Flat on mu and 1/gamma on gamma.",
    answers=answers,
    sized=sized,
    slide="size",
    slide_over=SIZES[2:],
    rivals={
        "mean": ("mu", lambda seen: seen["flash"].mean()),
        "median": ("mu", lambda seen: np.median(seen["flash"])),
        "sigma clipping": ("mu", lambda seen: clipped_mean(seen["flash"])),
        "two Gaussians": ("mu", lambda seen: mixture_mean(seen["flash"])),
        "quartiles": ("gamma", lambda seen: half_quartile_range(seen["flash"])),
    },
    focus="mu",
    exhibits=[
        ErrorAgainstSize(
            "The mean never converges",
            "More flashes do nothing for the mean. The robust recipes all improve, and the MLE "
            "reaches the Cramér–Rao bound.",
            label="mu",
            sizes=(10, 30, 100, 300, 1000),
            repeats=150,
        )
    ],
    exercises=[
        (
            "How often does the mean of a million flashes miss mu by more than gamma?",
            "Half of the time, exactly as one flash does: the mean has the same Cauchy "
            "distribution.",
        ),
        (
            "How much does the MLE gain over the median in a large sample?",
            "Their variances are 2 gamma²/N and π² gamma²/(4N), so the median needs 23% more "
            "flashes.",
        ),
    ],
)
