"""Maximise a function over a box with kinks and constraints. No PyMC and no statistics."""

from bayes_vs_mle.numerics.bfgs import AscentOptions, updated_basis
from bayes_vs_mle.numerics.box_transform import BoxTransform, unfold_one
from bayes_vs_mle.numerics.hessian import (
    axis_scale,
    bending,
    diagonal_basis,
    measure,
    rounding_error,
    symmetric,
)
from bayes_vs_mle.numerics.maximum import LocalMaximum, ascend, find_peak
from bayes_vs_mle.numerics.objective import (
    NUMERICAL_FAILURES,
    Constraints,
    Matrix,
    Objective,
    Vector,
    penalised,
    rounded,
    safe_value,
    slope_from_gradient,
    slope_from_values,
)
from bayes_vs_mle.numerics.slack_transform import SlackTransform, unwalled
