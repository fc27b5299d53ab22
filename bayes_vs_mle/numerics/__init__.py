"""Maximise a function under constraints, and factorise sparse matrices. No PyMC, no statistics."""

from bayes_vs_mle.numerics.ascent import ascend, ascend_integers
from bayes_vs_mle.numerics.bfgs import bfgs_update
from bayes_vs_mle.numerics.box_transform import BoxTransform, constrain_one
from bayes_vs_mle.numerics.cholesky import MOST_ENTRIES, TooLargeError
from bayes_vs_mle.numerics.colouring import Colouring, colouring, places_in_groups, row_numbers
from bayes_vs_mle.numerics.differences import STEP, Matrix, Vector, derivative, jacobian
from bayes_vs_mle.numerics.hessian import (
    axis_scale,
    curvature,
    diagonal_basis,
    measure_hessian,
    rounding_error,
    symmetric,
)
from bayes_vs_mle.numerics.kernels import can_cache, kernel
from bayes_vs_mle.numerics.line_search import backtrack
from bayes_vs_mle.numerics.local_maximum import LocalMaximum, are_separate
from bayes_vs_mle.numerics.normal_equations import Equations, Factor, normal_equations, with_entries
from bayes_vs_mle.numerics.objective import (
    NUMERICAL_FAILURES,
    Constraints,
    Objective,
    rounded,
    safe_gradient,
    safe_value,
)
from bayes_vs_mle.numerics.poles import is_out_of_range, overflows, pole_at
from bayes_vs_mle.numerics.polish import maximise, nelder_mead
from bayes_vs_mle.numerics.slack_transform import SlackTransform, slack_transform_at
from bayes_vs_mle.numerics.tolerances import (
    AS_ZERO,
    BOUND_MARGIN,
    EPSILON,
    GAIN,
    NOISE_MARGIN,
    TIE,
    TINY,
    AscentOptions,
    Resolution,
)
