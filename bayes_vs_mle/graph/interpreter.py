"""Evaluate a graph as it stands, each operation by PyTensor's own code.

This is slow and has no step of ours in it. It gives the reference that fits are checked against,
the plain route, and any operation that `expressions` does not know.
"""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import reduce
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pytensor
import pytensor.scalar as ps
from pymc.logprob.utils import CheckParameterValue
from pymc.pytensorf import compile as compile_graph
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.compile.ops import FromFunctionOp
from pytensor.conditional.op import IfElse
from pytensor.graph.basic import Constant
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.graph.utils import MethodNotDefined
from pytensor.scalar.loop import ScalarLoop
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import CAReduce
from pytensor.tensor.linalg.solvers.general import Solve
from pytensor.tensor.random.basic import BinomialRV
from pytensor.tensor.random.op import RandomVariable

from bayes_vs_mle.graph.graphs import (
    Data,
    Function,
    Var,
    core_op,
    dependents,
    is_built_in,
    is_dense,
)
from bayes_vs_mle.runtime import NumericalError, passed_user_code

_MOST_PYTHON_WORK = 3000  # operations in a scan, past which even a few calls repay compiling

_compiled: WeakKeyDictionary[Any, Function] = WeakKeyDictionary()


class Interpreter:
    """`outputs` as a function of `inputs`. Only the chosen branch of an `ifelse` is evaluated.

    With `compile_loops=False` a short scan runs in Python, which suits a few calls.
    """

    def __init__(
        self, inputs: Sequence[Var], outputs: Sequence[Var], compile_loops: bool = True
    ) -> None:
        self._inputs, self._outputs = list(inputs), list(outputs)
        nodes = list(toposort(outputs, blockers=inputs))
        self._functions = {node: operation(node, compile_loops) for node in nodes}
        self._uses = Counter([*outputs, *(variable for node in nodes for variable in node.inputs)])
        varying = dependents(outputs, inputs)
        used = [v for node in nodes if node.outputs[0] in varying for v in node.inputs]
        self._fixed = {*used, *outputs} - varying

    def bind(self, data: Data) -> Function:
        """The function for these data. What depends on them alone is computed once."""
        fixed = dict(data)

        def call(*arguments: Any) -> tuple[Any, ...]:
            values = fixed | dict(zip(self._inputs, arguments, strict=True))
            self._evaluate(values, fixed)
            return tuple(_scalar_if_bare(values[output]) for output in self._outputs)

        return call

    def _evaluate(self, values: dict[Var, Any], fixed: dict[Var, Any]) -> None:
        uses, waiting = dict(self._uses), list(self._outputs)
        while waiting:
            wanted = waiting.pop()
            if wanted in values:
                continue
            node = wanted.owner
            if node is None:
                values[wanted] = wanted.data
                continue
            needed = _needed(node, values)
            if missing := [variable for variable in needed if variable not in values]:
                waiting += [wanted, *missing]
                continue
            results = self._functions[node](*map(values.get, node.inputs))
            for output, result in zip(node.outputs, results, strict=True):
                values[output] = result
                if output in self._fixed:
                    fixed[output] = result
            for variable in needed:  # Long arrays are dropped after their last use.
                uses[variable] -= 1
                if not uses[variable]:
                    del values[variable]


def evaluate(outputs: Sequence[Var], data: Data) -> list[Any]:
    """The values of `outputs`, which depend on `data` alone."""
    with np.errstate(all="ignore"):
        return list(Interpreter([], outputs).bind(data)())


def _scalar_if_bare(value: Any) -> Any:
    return value[()] if isinstance(value, np.ndarray) and not value.ndim else value


def _needed(node: Any, values: Mapping[Var, Any]) -> Sequence[Var]:
    if not isinstance(node.op, IfElse):
        return node.inputs
    test = node.inputs[0]
    return [test, *_branch(values[test], *node.inputs[1:])] if test in values else [test]


def _branch(test: Any, *both: Any) -> Sequence[Any]:
    half = len(both) // 2
    return both[:half] if test else both[half:]


def has_loops(op: Any) -> bool:
    """Whether `op` is a scan or an iterative special function: far too slow unless compiled."""
    if isinstance(op, OpFromGraph):
        return any(has_loops(node.op) for node in toposort(op.inner_outputs))
    return isinstance(op, HasInnerGraph) or isinstance(getattr(op, "scalar_op", None), ScalarLoop)


def can_batch(op: Any) -> bool:
    """Whether `op` can be given a further axis, with no loop and no call of the user's code."""
    is_sparse = type(op).__module__.startswith("pytensor.sparse")
    is_own = not is_built_in(op) or isinstance(op, FromFunctionOp)
    return not (is_sparse or is_own or has_loops(op) or isinstance(op, IfElse))


def operation(node: Any, compile_loops: bool = True) -> Function:
    """A function from the values of a node's inputs to those of its outputs."""
    op = node.op
    if isinstance(op, IfElse):
        return _branch
    if isinstance(op, RandomVariable):
        return _draw(op)
    if isinstance(op, OpFromGraph):
        return Interpreter(op.inner_inputs, op.inner_outputs, compile_loops).bind({})
    if isinstance(op, CheckParameterValue) and op.can_be_replaced_by_ninf:  # As PyMC compiles it.
        return lambda logp, *tests: [logp if all(tests) else np.full(np.shape(logp), -np.inf)]
    kind, dtype = getattr(op, "scalar_op", None), getattr(node.outputs[0].type, "dtype", None)
    if isinstance(op, CAReduce) and not node.inputs[0].ndim:  # It may name an axis all the same.
        return lambda scalar: [np.asarray(scalar, dtype)]
    if len(node.inputs) > 2 and isinstance(kind, ps.Add | ps.Mul):  # PyTensor's takes 31 at most.
        combine = np.add if isinstance(kind, ps.Add) else np.multiply
        return lambda first, *rest: [reduce(combine, rest, np.asarray(first, dtype))]
    # A function of the user's may write in its arguments.
    is_foreign = isinstance(op, FromFunctionOp) or not is_built_in(op)
    as_array = np.array if is_foreign else np.asarray
    readers, function = [as_array if is_dense(v) else _unshared for v in node.inputs], None

    def perform(*values: Any) -> Sequence[Any]:
        nonlocal function
        given = [read(value) for read, value in zip(readers, values, strict=True)]
        if function is not None:
            return function(*given)
        if isinstance(op, HasInnerGraph) or (compile_loops and has_loops(op)):
            is_short = not compile_loops and _work(op, given) < _MOST_PYTHON_WORK
            function = _linked(node, "py") if is_short else _compiled_node(node)
            return function(*given)
        op.prepare_node(node, None, None, "py")
        function = _performed(node)
        try:
            return function(*given)
        except (NotImplementedError, MethodNotDefined):  # It has compiled code only.
            has_own_thunk = type(op).make_thunk is not pytensor.graph.op.Op.make_thunk
            function = _linked(node, "cvm") if has_own_thunk else _compiled_node(node)
            return function(*given)

    return perform


def _work(op: Any, given: Sequence[Any]) -> int:
    steps = int(given[0]) if isinstance(op, Scan) else 1
    return steps * len(list(toposort(op.inner_outputs)))


def _unshared(value: Any) -> Any:
    """An operation draws from a copy of its generator, so the next must go on from elsewhere."""
    if not isinstance(value, np.random.Generator):
        return value
    own = deepcopy(value)
    source: Any = value.bit_generator
    source.state = source.jumped().state
    return own


def _draw(op: Any) -> Function:
    def draw(rng: Any, size: Any, *parameters: Any) -> tuple[Any, Any]:
        shape = None if size is None else tuple(size)
        arguments = list(map(np.asarray, parameters))
        if isinstance(op, BinomialRV):  # PyMC lets a count be a float, and NumPy does not.
            arguments[0] = arguments[0].astype(np.int64)
        try:
            return rng, np.asarray(op.rng_fn(rng, *arguments, shape), dtype=op.dtype)
        except ValueError as error:  # NumPy refuses an argument such as a negative scale.
            if passed_user_code(error):
                raise
            raise NumericalError(str(error)) from error

    return draw


def _performed(node: Any) -> Function:
    solves = isinstance(core_op(node), Solve) and node.inputs[0].ndim == 2

    def perform(*values: Any) -> list[Any]:
        cells: list[list[Any]] = [[None] for _ in node.outputs]
        node.op.perform(node, list(values), cells)
        if solves and np.isnan(cells[0][0]).all():  # PyTensor gives it the matrix's shape.
            return [np.full(values[1].shape, np.nan)]
        return [cell[0] for cell in cells]

    return perform


def _alone(node: Any) -> tuple[list[Var], list[Var]]:
    """The inputs and outputs of a copy of `node` that is cut off from its graph."""
    inputs = [variable.type() for variable in node.inputs]
    pairs = zip(node.inputs, inputs, strict=True)
    given = [old if isinstance(old, Constant) else new for old, new in pairs]
    return inputs, node.op.make_node(*given).outputs


def _linked(node: Any, linker: str) -> Function:
    return _function(node, Mode(linker, "minimum_compile"))


def _compiled_node(node: Any) -> Function:
    """Programs of one model share their nodes, and so the wait for Numba."""
    if node not in _compiled:
        _compiled[node] = _function(node, "NUMBA")
    return _compiled[node]


def _function(node: Any, mode: Any) -> Function:
    with warnings.catch_warnings(action="ignore"):
        function = compile_graph(*_alone(node), mode=mode, on_unused_input="ignore")
    function.trust_input = True
    return function
