"""Small questions and edits that every reader of a PyTensor graph needs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.compile.ops import ViewOp
from pytensor.gradient import grad
from pytensor.graph.basic import Constant
from pytensor.graph.replace import graph_replace
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import toposort
from pytensor.scalar import Cast, Identity, ScalarType, Second
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.type import TensorType

from bayes_vs_mle.graph import rewrites
from bayes_vs_mle.runtime import passed_user_code

# PyTensor builds its variables' operators at run time, so a checker cannot follow them.
type Var = Any
type Function = Callable[..., Any]
type Data = Mapping[Var, Any]

_INLINE = ("inline_ofg_expansion", "lower_xtensor", "local_useless_unbatched_blockwise")


@contextmanager
def with_doubles() -> Iterator[None]:
    """Constants that are made within are in double precision, whatever `floatX` is."""
    with pytensor.config.change_flags(floatX="float64"):
        yield


def is_dense(variable: Var) -> bool:
    """Whether NumPy arrays hold `variable`. A sparse matrix's type is a subclass of theirs."""
    return type(variable.type) is TensorType


def is_real(variable: Var) -> bool:
    """Whether `variable` is a dense array or a scalar, and not complex."""
    numeric = is_dense(variable) or isinstance(variable.type, ScalarType)
    return numeric and not variable.type.dtype.startswith("complex")


def is_built_in(op: Any) -> bool:
    """Whether PyTensor or PyMC defines the class of `op`."""
    return type(op).__module__.startswith(("pytensor.", "pymc."))


def scalar_op(variable: Var) -> Any:
    """The scalar operation that makes `variable` elementwise, or None."""
    node = variable.owner
    return node.op.scalar_op if node is not None and isinstance(node.op, Elemwise) else None


def core_op(node: Any) -> Any:
    """A node's operation, without the wrapper that loops it over leading axes."""
    return getattr(node.op, "core_op", node.op)


def unwrapped(variable: Var) -> Var:
    """`variable` without the broadcasts, widening casts and copies around it."""
    while (node := variable.owner) is not None:
        op, kind = node.op, scalar_op(variable)
        broadcast = isinstance(op, DimShuffle) and op.is_left_expand_dims
        widened = isinstance(kind, Cast) and np.can_cast(node.inputs[0].dtype, variable.dtype)
        if not (broadcast or widened or isinstance(op, ViewOp) or isinstance(kind, Identity)):
            break
        variable = node.inputs[0]
    return variable


def equals_constant(variable: Var, value: float) -> bool:
    """Whether `variable` is a constant, all of whose entries equal `value`."""
    variable = unwrapped(variable)
    return isinstance(variable, Constant) and bool(np.all(variable.data == value))


def value_inputs(node: Any) -> range:
    """The places of the inputs whose values, not merely shapes, a node reads."""
    if isinstance(node.op, Shape | Shape_i):
        return range(0)
    return range(isinstance(getattr(node.op, "scalar_op", None), Second), len(node.inputs))


def dependents(outputs: Sequence[Var], sources: Iterable[Var], by_value: bool = False) -> set[Var]:
    """`sources`, and every variable on the way to `outputs` that is computed from them; with
    `by_value`, from more than their shapes."""
    found = set(sources)
    for node in toposort(outputs):
        read = [node.inputs[at] for at in value_inputs(node)] if by_value else node.inputs
        if not found.isdisjoint(read):
            found.update(node.outputs)
    return found


def substitute(outputs: Sequence[Var], replacements: Mapping[Var, Var]) -> list[Var]:
    """Copies of `outputs` with variables replaced; the originals are untouched."""
    if not outputs or not replacements:
        return list(outputs)
    typed = {old: old.type.filter_variable(new) for old, new in replacements.items()}
    return list(graph_replace(list(outputs), typed, strict=False))


@with_doubles()
def stabilised(outputs: Sequence[Var], plain: bool = False) -> list[Var]:
    """Rewrite into forms such as softplus, which must happen before differentiating. With `plain`,
    by PyMC's and PyTensor's rules alone."""
    first = [] if plain else [rewrites.log_before_joining]
    as_switches = in2out(local_check_parameter_to_ninf_switch, *first)
    checked = rewrite_graph(list(outputs), include=_INLINE, custom_rewrite=as_switches, clone=True)
    ours = None if plain else in2out(rewrites.choose_before_evaluating)
    return _rewritten(checked, ("canonicalize", "stabilize"), ours)


@with_doubles()
def simplified(outputs: Sequence[Var]) -> list[Var]:
    """Rewrite for evaluation."""
    stages = ("ShapeOpt", "UnShapeOpt", "canonicalize", "stabilize", "specialize", "merge2")
    return _rewritten(outputs, stages)


def _rewritten(outputs: Sequence[Var], stages: tuple[str, ...], last: Any = None) -> list[Var]:
    # A rewrite that fails is skipped, and its traceback would tell the user nothing.
    with pytensor.config.change_flags(on_opt_error="ignore"):
        # Some of the rewrites for C run a compiler to look for BLAS.
        chosen = {"include": (*_INLINE, "merge1", *stages), "exclude": ("cxx_only",)}
        return list(rewrite_graph(list(outputs), custom_rewrite=last, clone=True, **chosen))


@with_doubles()
def gradients(cost: Var, variables: Sequence[Var], plain: bool = False) -> list[Var] | None:
    """The gradient of `cost` in each variable, or None where PyTensor has none."""
    moved = dependents([cost], variables)
    if any(getattr(variable.type, "dtype", "").startswith("complex") for variable in moved):
        return None  # PyTensor's rules are for real numbers.
    if any(map(rewrites.has_moving_ceiling, toposort([cost]))):
        as_switches = in2out(rewrites.clip_as_switches)
        cost = rewrite_graph(cost, include=(), custom_rewrite=as_switches, clone=True)
    try:
        found = list(grad(cost, list(variables), disconnected_inputs="ignore"))
    except Exception as error:  # Operations decline under many types.
        if passed_user_code(error) and not isinstance(error, NotImplementedError):
            raise
        return None
    shorter = {n.outputs[0]: rewrites.softmax_gradient(n) for n in toposort([] if plain else found)}
    return substitute(found, {old: new for old, new in shorter.items() if new is not None})


def flattened(variables: Iterable[Var]) -> Var:
    """All entries of `variables` as one float vector."""
    parts = [pt.as_tensor(variable).astype("float64").ravel() for variable in variables]
    return pt.concatenate(parts) if parts else pt.zeros(0, dtype="float64")


def total(variables: Iterable[Var]) -> Var:
    """The sum of all entries of `variables`."""
    sums = [variable.sum() for variable in variables]
    return pt.add(pt.constant(0.0, dtype="float64"), *sums) if sums else pt.zeros((), "float64")
