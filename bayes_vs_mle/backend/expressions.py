"""The NumPy expression for one PyTensor operation.

An array whose every axis has length one is held as a NumPy scalar ("thin"), because arithmetic on
scalars is ten times quicker and a model's parameters are mostly such arrays.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.scalar as ps
import scipy.special
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import math as special
from pytensor.tensor import basic, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from scipy.linalg import lapack

from bayes_vs_mle.graph import Var, is_dense, is_real, scalar_op


class Names:
    """A name for each value in the source under construction. `lines` holds their assignments,
    apart by whether they are `varying` or depend on the data alone."""

    def __init__(self, varying: set[Var]) -> None:
        self.varying, self._names = varying, dict[Any, str]()
        softplus = [v for v in varying if isinstance(scalar_op(v), special.Softplus)]
        self.softened = {_unshuffled(v.owner.inputs[0]) for v in softplus}
        self.globals: dict[str, Any] = {"__name__": __name__}
        self.lines: dict[bool, list[str]] = {False: [], True: []}

    def object(self, value: Any) -> str:
        self.globals[name := f"g{len(self.globals)}"] = value
        return name

    def held(self, variable: Var, dtype: str | None = None) -> str:
        """The variable as it is held: thin where it can be. `full` gives it all its axes."""
        if variable not in self._names:
            value = variable.data
            self._names[variable] = self.object(_thinned(value) if is_thin(variable) else value)
        if dtype is None or dtype == variable.type.dtype:
            return self._names[variable]
        return self.derived(variable, dtype, f"{self._names[variable]}.astype({dtype!r})")

    def full(self, variable: Var) -> str:
        held, ndim = self.held(variable), getattr(variable.type, "ndim", 0)
        if not (is_thin(variable) and ndim):
            return held
        return self.derived(variable, "full", f"{self.object(np.array)}({held}, ndmin={ndim})")

    def derived(self, variable: Var, form: str, source: str) -> str:
        """Something computed from the variable, once however often it is asked for."""
        if (variable, form) not in self._names:
            self.assign((variable, form), source, variable in self.varying)
        return self._names[variable, form]

    def assign(self, key: Any, source: str, varying: bool) -> str:
        name = self._names[key] = f"v{len(self._names)}"
        self.lines[varying].append(f"{name} = {source}")
        return name

    def receive(self, variable: Var, source: str | None = None) -> str:
        """Name a value that arrives with all its axes."""
        source = source or f"a{len(self._names)}"
        held = f"{self.object(_thinned)}({source})" if is_thin(variable) else source
        self.assign(variable, held, variable in self.varying)
        return source


def _thinned(value: Any) -> Any:
    return value if isinstance(value, np.generic) else np.asarray(value).flat[0]


def is_thin(variable: Var) -> bool:
    kind = variable.type
    return isinstance(kind, ps.ScalarType) or (is_dense(variable) and all(kind.broadcastable))


def _log1mexp(x: Any) -> Any:
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))[()]


def _cholesky(matrix: Any) -> Any:
    # LAPACK's routines, called directly, save a small multivariate normal a tenth.
    factor, failed = lapack.dpotrf(matrix, lower=True)
    return factor * np.nan if failed else factor


def _solve_triangular(matrix: Any, right: Any, lower: bool) -> Any:
    solution, failed = lapack.dtrtrs(matrix, right, lower=lower)
    return solution * np.nan if failed else solution


def _along_axis(reducer: Any, matrix: Any, axis: int, dtype: str) -> Any:
    # NumPy reduces a tall, narrow array ten times faster if its columns are contiguous.
    narrow = matrix.shape[0] > 8 * matrix.shape[1] < 128
    return reducer(np.asfortranarray(matrix) if narrow else matrix, axis, dtype)


def _distinct(data: Any) -> tuple[Any, Any]:
    """Counts take few values, so a costly function of them is looked up. That makes the gradient
    of a negative binomial regression nearly three times as quick."""
    return np.unique(data, return_inverse=True) if len(data) > 100 else (data, slice(None))


def _filled(like: Any, value: Any) -> Any:
    return np.full(np.broadcast(like, value).shape, value)


def _updated(how: str, base: Any, index: Any, value: Any) -> Any:
    result = np.array(base)
    if how == "repeated":
        np.add.at(result, index, value)
    else:
        result[index] = value if how == "set" else result[index] + value
    return result


_OPERATORS = {
    ps.Add: "+", ps.Mul: "*", ps.Sub: "-", ps.TrueDiv: "/", ps.Pow: "**", ps.LT: "<", ps.GT: ">",
    ps.LE: "<=", ps.GE: ">=", ps.EQ: "==", ps.NEQ: "!=", ps.AND: "&", ps.OR: "|",
}  # fmt: skip
_TEMPLATES = {
    ps.Neg: "-{0}", ps.Sqr: "{0} * {0}", ps.Abs: "abs({0})", ps.Reciprocal: "1.0 / {0}",
    ps.Identity: "{0}",
}  # fmt: skip
_FUNCTIONS: dict[type, Callable[..., Any]] = {
    special.Log1mexp: _log1mexp,
    special.Softplus: lambda x: np.logaddexp(0, x),
    special.TriGamma: lambda x: scipy.special.zeta(2, x),
    ps.Clip: lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x))[()],
}
_REDUCERS = {
    ps.Add: np.add, ps.Mul: np.multiply, ps.Maximum: np.maximum, ps.Minimum: np.minimum,
    ps.AND: np.logical_and, ps.OR: np.logical_or,
}  # fmt: skip


def expression(node: Any, names: Names) -> str | None:
    """Source for the node's one output, held form; None if only its own `perform` will do."""
    op, inputs, output = node.op, node.inputs, node.outputs[0]
    if len(node.outputs) > 1 or not all(map(is_real, (*inputs, output))):
        return None
    if isinstance(op, Elemwise | ps.ScalarOp):
        source = _elementwise(getattr(op, "scalar_op", op), inputs, output, names)
        if source is None or is_thin(output) == all(map(is_thin, inputs)):
            return source
        if is_thin(output):
            return f"({source}).flat[0]"
        return f"{names.object(np.array)}({source}, ndmin={output.type.ndim})"
    keeps_value = basic.ScalarFromTensor | basic.TensorFromScalar | SpecifyShape
    reshapes = DimShuffle | Reshape | keeps_value
    if isinstance(op, reshapes) and is_thin(inputs[0]) and is_thin(output):
        return names.held(inputs[0])
    if isinstance(op, CheckAndRaise) or not is_dense(output):
        return None
    source = _array_expression(op, inputs, output, names)
    if source is not None and is_thin(output) and output.type.ndim:
        return f"({source})[{'0,' * output.type.ndim}]"
    return source


def _elementwise(op: Any, inputs: list[Var], output: Var, names: Names) -> str | None:
    kind, dtype = type(op), output.type.dtype
    # NumPy would take the logarithm of an int8 in half precision.
    common = None if dtype == "bool" else dtype
    if kind is ps.Switch:
        test, yes, no = names.held(inputs[0]), *(names.held(v, dtype) for v in inputs[1:])
        if all(map(is_thin, inputs)):
            return f"{yes} if {test} else {no}"
        general = f"{names.object(np.where)}({test}, {yes}, {no})"
        single = is_thin(inputs[0])
        if inputs[0] in names.varying and not single:
            return general
        # A test on the data usually has one answer throughout, which saves a Poisson model a fifth.
        for branch, source, verdict in (
            (inputs[1], yes, "{}" if single else "{}.all()"),
            (inputs[2], no, "not {}" if single else "not {}.any()"),
        ):
            if branch.type.broadcastable == output.type.broadcastable:
                settled = names.derived(inputs[0], verdict, verdict.format(test))
                general = f"{source} if {settled} else {general}"
        return general
    if kind is ps.Second:
        like, value = map(names.held, inputs)
        return value if is_thin(inputs[0]) else f"{names.object(_filled)}({like}, {value})"
    arguments = [names.held(variable, common) for variable in inputs]
    if kind is ps.Cast:
        return names.held(inputs[0], dtype)
    if kind in (special.Softplus, special.Sigmoid) and _unshuffled(inputs[0]) in names.softened:
        # A likelihood needs one and its gradient the other, so they share the exponential.
        # A logistic regression's gradient is then nearly four times as quick.
        (x,) = arguments
        odds = _odds(inputs[0], names)
        if kind is special.Sigmoid:
            return f"{odds} / (1.0 + {odds})"
        return f"{names.object(np.maximum)}({names.object(np.log1p)}({odds}), {x})"
    if kind in _OPERATORS:
        if kind in (ps.Add, ps.Mul):  # Scalars first: they then cost one array operation in all.
            order = sorted(range(len(inputs)), key=lambda index: not is_thin(inputs[index]))
            arguments = [arguments[index] for index in order]
        return f" {_OPERATORS[kind]} ".join(arguments)
    if kind in _TEMPLATES:
        return _TEMPLATES[kind].format(*arguments)
    function = _FUNCTIONS.get(kind)
    specification = getattr(op, "nfunc_spec", None)
    if function is None and specification and specification[1] == len(inputs):
        module, _, name = specification[0].rpartition(".")
        function = getattr(scipy.special if module else np, name)
    if function is None:
        return None
    if kind in (special.GammaLn, special.Psi) and (parts := _shifted_data(inputs[0], names)):
        data, shift = parts
        found = names.derived(data, "distinct", f"{names.object(_distinct)}({names.held(data)})")
        return f"{names.object(function)}({found}[0] + {shift})[{found}[1]]"
    return f"{names.object(function)}({', '.join(arguments)})"


def _shifted_data(variable: Var, names: Names) -> tuple[Var, str] | None:
    """A vector that is data plus one number, as those two."""
    if not isinstance(scalar_op(variable), ps.Add) or variable.ndim != 1:
        return None
    long = [part for part in variable.owner.inputs if not is_thin(part)]
    if len(long) != 1 or long[0] in names.varying or variable not in names.varying:
        return None
    shifts = [names.held(part, "float64") for part in variable.owner.inputs if is_thin(part)]
    return long[0], f"({' + '.join(shifts)})"


def _unshuffled(variable: Var) -> Var:
    while isinstance(getattr(variable.owner, "op", None), DimShuffle):
        variable = variable.owner.inputs[0]
    return variable


def _odds(variable: Var, names: Names) -> str:
    op = getattr(variable.owner, "op", None)
    if isinstance(op, DimShuffle) and not is_thin(variable):
        source = _shuffled(op, _odds(variable.owner.inputs[0], names))
    else:
        capped = f"{names.object(np.minimum)}({names.held(variable, 'float64')}, 40.0)"
        source = f"{names.object(np.exp)}({capped})"
    return names.derived(variable, "odds", source)


def _array_expression(op: Any, inputs: list[Var], output: Var, names: Names) -> str | None:
    def call(function: Any, *arguments: str) -> str:
        return f"{names.object(function)}({', '.join(arguments)})"

    def listed(variables: list[Var], name: Callable[[Var], str]) -> str:
        return "(" + "".join(f"{name(variable)}, " for variable in variables) + ")"

    dtype = repr(output.type.dtype)
    if isinstance(op, basic.MakeVector):
        return call(np.array, listed(inputs, names.held), dtype)
    if isinstance(op, basic.Join):
        return call(np.concatenate, listed(inputs, names.full), str(op.axis))
    if isinstance(op, basic.Alloc):
        return call(np.full, listed(inputs[1:], names.held), names.held(inputs[0]), dtype)
    if not inputs or not is_dense(inputs[0]):
        return None
    first = names.full(inputs[0])
    if isinstance(op, DimShuffle):
        return _shuffled(op, first)
    if isinstance(op, SpecifyShape):
        return first
    if isinstance(op, Shape):
        return call(np.array, f"{first}.shape", dtype)
    if isinstance(op, Shape_i):
        return call(np.int64, f"{first}.shape[{op.i}]")
    if isinstance(op, CAReduce) and inputs[0].ndim and type(op.scalar_op) in _REDUCERS:
        reducer = _REDUCERS[type(op.scalar_op)].reduce
        if inputs[0].ndim == 2 and op.axis in ((0,), (1,)):
            return call(_along_axis, names.object(reducer), first, str(op.axis[0]), dtype)
        return call(reducer, first, repr(op.axis), dtype)
    if isinstance(op, CumOp) and op.axis is not None:
        kind = "None" if output.type.dtype == "bool" else dtype  # PyTensor counts the true ones.
        return f"{first}.{'cumsum' if op.mode == 'add' else 'cumprod'}({op.axis}, {kind})"
    if isinstance(op, Cholesky) and op.lower:
        return call(_cholesky, first)
    if isinstance(op, SolveTriangular) and not op.unit_diagonal:
        return call(_solve_triangular, first, names.full(inputs[1]), repr(bool(op.lower)))
    if isinstance(op, basic.ExtractDiag):
        return f"{first}.diagonal({op.offset}, {op.axis1}, {op.axis2})"
    if isinstance(op, Dot):
        return f"{first}.dot({names.full(inputs[1])})"
    if isinstance(op, Blockwise) and isinstance(op.core_op, Dot):
        return f"{first} @ {names.full(inputs[1])}"
    if isinstance(op, subtensor.Subtensor | subtensor.AdvancedSubtensor):
        return f"{first}[{_index(op, inputs[1:], names)}]"
    if isinstance(op, subtensor.IncSubtensor | subtensor.AdvancedIncSubtensor):
        repeats = isinstance(op, subtensor.AdvancedIncSubtensor) and not op.ignore_duplicates
        how = "set" if op.set_instead_of_inc else "repeated" if repeats else "added"
        index = f"{names.object(np.s_)}[{_index(op, inputs[2:], names)}]"
        return call(_updated, repr(how), first, index, names.held(inputs[1]))
    return None


def _shuffled(op: Any, source: str) -> str:
    if op.drop:
        kept = ("0" if axis in op.drop else ":" for axis in range(op.input_ndim))
        source = f"{source}[{', '.join(kept)}]"
    if list(op.shuffle) != sorted(op.shuffle):
        source = f"{source}.transpose({[sorted(op.shuffle).index(axis) for axis in op.shuffle]})"
    if op.augment:
        source = f"{source}[{', '.join('None' if a == 'x' else ':' for a in op.new_order)}]"
    return source


def _index(op: Any, variables: list[Var], names: Names) -> str:
    def entry(item: Any) -> str:
        if isinstance(item, slice):
            return ":".join(entry(part) for part in (item.start, item.stop, item.step))
        return "" if item is None else names.full(variables[item])

    entries = subtensor.unflatten_index_variables(range(len(variables)), op.idx_list)
    return ", ".join(map(entry, entries)) or "()"
