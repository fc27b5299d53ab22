"""A program of one vector, for many vectors at once. On short arrays that is 30 times quicker."""

from weakref import WeakKeyDictionary

import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.math import Dot

from bayes_vs_mle.backend.program import Program
from bayes_vs_mle.graph import is_built_in

_KNOWN = WeakKeyDictionary[Program, Program | None]()  # A study asks again for each data set.


def batched(program: Program) -> Program | None:
    """Takes a matrix with one input in each row. None if some step would loop over the rows, or
    would run the user's own code."""
    if program not in _KNOWN:
        _KNOWN[program] = _vectorised(program)
    return _KNOWN[program]


def _vectorised(program: Program) -> Program | None:
    if program.is_interpreted or program.has_loops:
        return None
    if not all(is_built_in(node.op) for node in program.steps):
        return None
    (vector,), rows = program.inputs, pt.matrix("rows", dtype="float64")
    (output,) = vectorize_graph(program.outputs, {vector: rows})
    if output.ndim == program.outputs[0].ndim:  # It is a constant.
        output = pt.repeat(output[None], rows.shape[0], axis=0)
    found = Program([rows], [output])
    looped = (node.op.core_op for node in found.steps if isinstance(node.op, Blockwise))
    return found if all(isinstance(op, Dot) for op in looped) else None
