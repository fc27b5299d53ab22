"""The straight line that `line` and `robust-line` share."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from bayes_vs_mle.catalogue.problem import Answers
from bayes_vs_mle.inputs import Column, Input
from bayes_vs_mle.models._exact import known_noise, least_squares, unknown_noise, with_intercept
from bayes_vs_mle.models._shared import error_bars, shipped
from bayes_vs_mle.terms import prior_term

HOGG = shipped("hogg2010.csv")
LABELS = ["intercept", "slope"]


def line_inputs(points: pd.DataFrame) -> dict[str, Input]:
    """Inputs whose defaults are these rows of the Hogg table."""
    return {
        "x": Column(points["x"], "Positions, known exactly"),
        "y": Column(points["y"], "Measured values"),
        "errors": error_bars(points["sigma_y"], optional=True),
    }


def line_and_noise(x: np.ndarray, errors: np.ndarray | None) -> tuple[Any, Any]:
    """Add the line to the current model. Without error bars, the noise is a parameter too."""
    line = pm.Flat("intercept") + pm.Flat("slope") * pm.Data("x", x)
    if errors is not None:
        return line, pm.Data("errors", errors)
    sigma = pm.HalfFlat("sigma")
    prior_term("sigma_prior", -pm.math.log(sigma))
    return line, sigma


def line_priors(errors: np.ndarray | None) -> str:
    """The priors in words."""
    note = "Flat on the intercept and the slope."
    if errors is None:
        return f"{note} No errors were given, so a common sigma is fitted, with the prior 1/sigma."
    return note


def gaussian_line(x: np.ndarray, y: np.ndarray, errors: np.ndarray | None, level: float) -> Answers:
    """Exact answers for Gaussian noise."""
    if errors is None:
        return unknown_noise(LABELS, least_squares(with_intercept(x), y), len(y), level)
    return known_noise(LABELS, with_intercept(x), y, errors, level)
