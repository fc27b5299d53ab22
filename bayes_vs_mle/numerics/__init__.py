"""Maximise a function over a box with kinks and constraints. No PyMC and no statistics."""

from bayes_vs_mle.numerics.bfgs import Plan, updated_basis
from bayes_vs_mle.numerics.box_transform import Warp, unfold_one
from bayes_vs_mle.numerics.hessian import (
    axis_basis,
    axis_scale,
    bending,
    measure,
    roughness,
    symmetric,
)
from bayes_vs_mle.numerics.maximum import Peak, ascend, find_peak
from bayes_vs_mle.numerics.objective import (
    NUMERICAL_FAILURES,
    Edges,
    Matrix,
    Surface,
    Vector,
    penalised,
    rounded,
    safe_value,
    slope_from_gradient,
    slope_from_values,
)
from bayes_vs_mle.numerics.slack_transform import Shear, unwalled
