"""Logistic regression on data that a threshold splits perfectly."""

from typing import Any

import numpy as np
import pymc as pm
from scipy import optimize, special

from bayes_vs_mle.catalogue.problem import Answers, Problem
from bayes_vs_mle.exhibits import AlongSlider
from bayes_vs_mle.inputs import Column, Number
from bayes_vs_mle.models._exact import (
    points,
    with_intercept,
)
from bayes_vs_mle.models._shared import (
    multiples,
    need_spread,
    rounded,
)

STORY = """
    Four trials: the two at negative x failed and the two at positive x succeeded. A logistic curve
    fits them better the steeper it is, without end, so the MLE of the slope is infinite. Any finite
    value that an optimiser prints is only where it gave up. The data do rule out a shallow curve,
    and a weak prior against absurdly steep ones gives a finite MAP and a proper posterior.
"""
CENTRE_SCALE = 5.0


def build(x: np.ndarray, y: np.ndarray, prior_scale: float) -> pm.Model:
    with pm.Model() as model:
        slope = pm.Normal("slope", 0, pm.Data("prior_scale", prior_scale))
        # The prior is on the log odds at the mean of x, so the origin of x does not matter.
        intercept = pm.Normal("intercept", -slope * pm.Data("x_mean", x.mean()), CENTRE_SCALE)
        log_odds, data = intercept + slope * pm.Data("x", x), pm.Data("y", y)
        pm.Bernoulli("outcome", logit_p=log_odds, observed=data, shape=data.shape)
    return model


def prepare(x: np.ndarray, prior_scale: float | None) -> dict[str, float]:
    need_spread("x", x)
    return {"prior_scale": prior_scale or rounded(4 / x.std(), 2)}


def answers(x: np.ndarray, y: np.ndarray, prior_scale: float) -> Answers:
    if np.ptp(y) == 0:
        return {}

    design = with_intercept((x - x.mean()) / x.std())

    def fitted(prior_precision: Any) -> list[float]:
        # There is no formula, only the equations that set the gradient to zero.
        def gradient(at: np.ndarray) -> np.ndarray:
            return design.T @ (y - special.expit(design @ at)) - prior_precision * at

        centre, slope = optimize.root(gradient, [0, 0], tol=1e-13).x / [1, x.std()]
        return [slope, centre - slope * x.mean()]

    labels, failed, succeeded = ["slope", "intercept"], x[y == 0], x[y == 1]
    if failed.max() <= succeeded.min() or succeeded.max() <= failed.min():
        mle = points("mle", ["slope"], [np.copysign(np.inf, succeeded.mean() - failed.mean())])
    else:
        mle = points("mle", labels, fitted(0))
    return mle | points(
        "map", labels, fitted(np.array([CENTRE_SCALE, prior_scale * x.std()]) ** -2)
    )


PROBLEM = Problem(
    "separation",
    build,
    title="Perfect separation",
    chapter="The MLE fails",
    question="How sharply does the chance of success change with x?",
    story=STORY,
    lesson="Data that fit too well send the MLE to infinity; a weak prior brings it back.",
    credit="Invented trials.",
    accepts={
        "x": Column([-2.0, -1.0, 1.0, 2.0], "The predictor"),
        "y": Column(
            [0, 0, 1, 1], "Outcomes, 0 or 1", whole=True, least=0, most=1, aliases=("outcome",)
        ),
        "prior_scale": Number(None, "Prior standard deviation of the slope", positive=True),
    },
    prior_note=(
        "Normal(0, {prior_scale:.4g}) on the slope, and "
        f"Normal(0, {CENTRE_SCALE:g}) on the log odds at the mean of x."
    ),
    prepare=prepare,
    answers=answers,
    slide="prior_scale",
    slide_over=lambda prior_scale: multiples(prior_scale, (0.1, 0.2, 0.4, 1, 2, 4, 10)),
    expected_findings=["no_maximum", "prior_sensitive"],
    focus="slope",
    exhibits=[
        AlongSlider(
            "Only the prior holds the slope back",
            "Widen the prior and both Bayesian answers set off after the MLE, the median much "
            "faster than the MAP.",
            label="slope",
        )
    ],
    exercises=[
        (
            "The MLE is infinite. Does the likelihood say anything about the slope?",
            "Yes, a lower limit: the 95% profile interval runs from 0.33 to infinity.",
        ),
        (
            "What would a flat prior on the slope give?",
            "No posterior. The likelihood does not fall off for steep curves, so its integral "
            "diverges.",
        ),
    ],
)
