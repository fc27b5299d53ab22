"""More parameters than data points."""

import numpy as np
import pymc as pm

from bayes_vs_mle.catalogue.problem import Answers, Problem
from bayes_vs_mle.exhibits import AlongSlider
from bayes_vs_mle.inputs import Column, Number
from bayes_vs_mle.models._exact import (
    known_noise,
)
from bayes_vs_mle.models._shared import (
    error_bars,
    multiples,
    rounded,
)

STORY = """
    A parabola a + bx + cx² has three coefficients, and there are two points. Endlessly many
    parabolas pass through both, all with the same likelihood, so there is no single MLE. A Gaussian
    prior on the coefficients breaks the tie in favour of small ones. The MAP is then unique, and
    the posterior shows what the data achieved: it is narrow at the two points and wide elsewhere.
"""


def reach(x: np.ndarray) -> float:
    """The largest |x|. Dividing by it makes the prior independent of the units of x."""
    return float(abs(x).max()) or 1.0


def build(x: np.ndarray, y: np.ndarray, errors: np.ndarray, prior_scale: float) -> pm.Model:
    with pm.Model() as model:
        scale, unit = pm.Data("prior_scale", prior_scale), pm.Data("reach", reach(x))
        a = pm.Normal("a", 0, scale)
        b = pm.Normal("b", 0, scale / unit)
        c = pm.Normal("c", 0, scale / unit**2)
        at, data = pm.Data("x", x), pm.Data("y", y)
        curve = a + b * at + c * at**2
        pm.Normal("measured", curve, pm.Data("errors", errors), observed=data, shape=data.shape)
    return model


def prepare(
    x: np.ndarray, y: np.ndarray, errors: np.ndarray, prior_scale: float | None
) -> dict[str, float]:
    # Wide enough for the smallest coefficients that fit, which are large if x is far from zero.
    needed = np.linalg.lstsq(np.vander(x / reach(x), 3), y)[0]
    return {"prior_scale": prior_scale or rounded(3 * max(abs(needed).max(), errors.max()))}


def answers(
    x: np.ndarray, y: np.ndarray, errors: np.ndarray, prior_scale: float, level: float
) -> Answers:
    scales = prior_scale / reach(x) ** np.arange(3)
    return known_noise(["a", "b", "c"], np.vander(x, 3, increasing=True), y, errors, level, scales)


PROBLEM = Problem(
    "parabola",
    build,
    title="A parabola through two points",
    chapter="The MLE fails",
    question="Which parabola do the points follow?",
    story=STORY,
    lesson="A prior can settle what the data leave open, and the posterior shows which is which.",
    credit="Invented points.",
    accepts={
        "x": Column([-0.5, 1.0], "Positions, known exactly"),
        "y": Column([1.0, 2.5], "Measured values"),
        "errors": error_bars(0.2),
        "prior_scale": Number(
            None, "Prior standard deviation of each term at the largest |x|", positive=True
        ),
    },
    prior_note=lambda x, prior_scale: (
        f"Normal about zero, with standard deviations {prior_scale:.4g} for a, "
        f"{prior_scale / reach(x):.4g} for b and {prior_scale / reach(x) ** 2:.4g} for c."
    ),
    prepare=prepare,
    answers=answers,
    slide="prior_scale",
    slide_over=lambda prior_scale: multiples(prior_scale),
    expected_findings=["not_unique", "prior_sensitive"],
    focus="c",
    exhibits=[
        AlongSlider(
            "The prior never lets go",
            "The data leave one direction open, so the upper limit on the curvature grows with the "
            "prior's width, and the likelihood sets none at all.",
            label="c",
            upper_limits=True,
        )
    ],
    exercises=[
        (
            "What can be added to the parabola without changing the likelihood?",
            "Any multiple of (x + 0.5)(x − 1), which is zero at both points.",
        ),
        (
            "What becomes of the MAP and the posterior as the prior widens without limit?",
            "The MAP settles on the exact fit with the smallest a² + b² + c². The posterior keeps "
            "widening, in proportion to the prior.",
        ),
    ],
)
