"""A straight line through points with error bars."""

from typing import Any

import numpy as np
import pymc as pm
from scipy import stats

from bayes_vs_mle.catalogue.problem import Problem
from bayes_vs_mle.exhibits import Repeats
from bayes_vs_mle.models._lines import (
    HOGG,
    gaussian_line,
    line_and_noise,
    line_inputs,
    line_priors,
)
from bayes_vs_mle.models._shared import (
    SIZES,
)

STORY = """
    Sixteen points have exact positions x and values y with known Gaussian errors. Minus twice the
    log likelihood of a line is, up to a constant, chi-square: the sum of squared residuals, each
    measured in its own error bar. Weighted least squares is therefore the MLE. Because the line is
    linear in its parameters, the likelihood is exactly Gaussian and the three methods coincide.
"""


def build(x: np.ndarray, y: np.ndarray, errors: np.ndarray | None) -> pm.Model:
    with pm.Model() as model:
        line, noise = line_and_noise(x, errors)
        data = pm.Data("y", y)
        pm.Normal("measured", line, noise, observed=data, shape=data.shape)
    return model


def sized(
    x: np.ndarray, y: np.ndarray, errors: np.ndarray | None, size: int, rng: np.random.Generator
) -> dict[str, Any]:
    line = np.polynomial.Polynomial.fit(x, y, 1, w=None if errors is None else 1 / errors)
    noise = np.std(y - line(x)) if errors is None else np.resize(errors, size)
    where, scatter = rng.random((size, 2)).T
    positions = x.min() + np.ptp(x) * where
    data = {"x": positions, "y": line(positions) + noise * stats.norm.ppf(scatter)}
    return data if errors is None else data | {"errors": noise}


PROBLEM = Problem(
    "line",
    build,
    title="A line through error bars",
    chapter="They agree",
    question="Which straight line do the points follow?",
    story=STORY,
    lesson="Minimising chi-square is maximising a Gaussian likelihood.",
    credit="Hogg, Bovy & Lang (2010), table 1, points 5 to 20, by way of astroML.",
    accepts=line_inputs(HOGG[4:]),
    prior_note=line_priors,
    answers=gaussian_line,
    sized=sized,
    slide="size",
    slide_over=SIZES[1:],
    focus="slope",
    exhibits=[
        Repeats(
            "One interval, two promises",
            "The confidence interval and the credible interval coincide here, so they hit and miss "
            "together, except where the short chains of a study blur an end.",
            label="slope",
        )
    ],
    exercises=[
        (
            "What happens if every error bar is doubled?",
            "The line stays where it is and the slope's error doubles, from 0.108 to 0.216.",
        ),
        (
            "Why are the intercept and the slope so strongly anticorrelated?",
            "The points lie far from x = 0, so tilting the line about them swings the intercept. "
            "Measuring x from its weighted mean, 163, removes the correlation.",
        ),
    ],
)
