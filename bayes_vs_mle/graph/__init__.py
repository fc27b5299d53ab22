"""Passes from one PyTensor graph to another, and PyTensor's own evaluation of a graph."""

from bayes_vs_mle.graph.affine import Design, FillError, design, predictors
from bayes_vs_mle.graph.graphs import (
    Data,
    Function,
    Var,
    core_op,
    dependents,
    equals_constant,
    flattened,
    gradients,
    is_built_in,
    is_dense,
    is_real,
    scalar_op,
    simplified,
    stabilised,
    substitute,
    total,
    unwrapped,
    value_inputs,
)
from bayes_vs_mle.graph.grouped import grouped_normal
from bayes_vs_mle.graph.interpreter import Interpreter, can_batch, evaluate, has_loops, operation
from bayes_vs_mle.graph.kinks import Kink, has_jumps, has_plateaus, split_kinks
from bayes_vs_mle.graph.links import MOST_LINKS, TooDenseError, check_links, is_linear, is_product
from bayes_vs_mle.graph.precision import has_singles, in_double_precision, widened_type
from bayes_vs_mle.graph.ranges import Ranges
from bayes_vs_mle.graph.sparsity import Pattern, all_values, dependencies
from bayes_vs_mle.graph.sufficient import Shortened, compressed_normal, counted_rows
from bayes_vs_mle.graph.summands import summands
from bayes_vs_mle.graph.support import Requirement, split_support, without_settled_checks
