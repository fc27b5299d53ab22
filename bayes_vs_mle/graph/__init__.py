"""Passes from one PyTensor graph to another, and PyTensor's own evaluation of a graph."""

from bayes_vs_mle.graph.graphs import (
    Var,
    core_op,
    dependents,
    flattened,
    gradients,
    is_dense,
    is_real,
    scalar_op,
    simplified,
    stabilised,
    substitute,
    total,
    unwrapped,
    with_short_softmax,
)
from bayes_vs_mle.graph.interpreter import (
    Data,
    Function,
    Interpreter,
    evaluate,
    has_loops,
    operation,
)
from bayes_vs_mle.graph.kinks import Kink, has_jumps, has_plateaus, split_kinks
from bayes_vs_mle.graph.normal_statistics import Shortened, compressed_normal
from bayes_vs_mle.graph.precision import has_singles, in_double_precision, widened_type
from bayes_vs_mle.graph.ranges import Ranges
from bayes_vs_mle.graph.repeated_rows import counted_rows
from bayes_vs_mle.graph.support import Requirement, split_support, without_settled_checks
