"""Unroll a program on short arrays into a tape of scalar operations, for `machine` to run.

An array is held as the addresses of its entries, so indexing, joining and reshaping cost nothing.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import basic, subtensor
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape

from bayes_vs_mle.backend.machine import Code, run_tape
from bayes_vs_mle.backend.program import Program, performer
from bayes_vs_mle.graph import Data, Var, is_real

_STEP_SECONDS = 3e-9
_COSTLY_STEPS = 4  # the further cost of a logarithm or the like, in steps
_KEEPS = basic.ScalarFromTensor | basic.TensorFromScalar | SpecifyShape | CheckAndRaise
_MOVES = (
    DimShuffle | Reshape | basic.Split | basic.ExtractDiag
    | subtensor.Subtensor | subtensor.AdvancedSubtensor
)  # fmt: skip
_NEUTRAL = {"Add": 0, "Mul": 1, "Maximum": -np.inf, "Minimum": np.inf, "AND": 1, "OR": 0}


@dataclass(frozen=True)
class Tape:
    """A program of float vectors. They fill the first `cells`; `outputs` are addresses."""

    steps: np.ndarray
    cells: np.ndarray
    outputs: list[np.ndarray]
    seconds: float  # estimated, for one call

    def __call__(self, *inputs: np.ndarray) -> Any:
        cells, end = self.cells, 0
        for vector in inputs:
            cells[end : end + len(vector)] = vector
            end += len(vector)
        run_tape(self.steps, cells)
        return [cells[addresses] for addresses in self.outputs]


def record(program: Program, data: Data, size: int, most_seconds: float) -> Tape | None:
    """Each input has `size` entries. None if an operation has no code, or if a call would take
    longer than `most_seconds`."""
    if program.is_interpreted:
        return None
    recorder = _Recorder(most_seconds)
    values = {variable: recorder.cells(np.zeros(size)) for variable in program.inputs}
    values.update(zip(program.settled.outputs, program.settled.bind(data)(), strict=True))
    try:
        with np.errstate(all="ignore"):
            return recorder.tape(recorder.follow(program.steps, values, program.outputs))
    except _UnsuitedError:
        return None


class _UnsuitedError(Exception):
    pass


class _Cells(np.ndarray):
    """Addresses. Any other array is a value that is known already."""


class _Recorder:
    def __init__(self, most_seconds: float) -> None:
        self._steps = [np.zeros((0, 5), np.uint32)]
        self._contents: list[np.ndarray] = []
        self._used, self._seconds, self._most_seconds = 0, 0.0, most_seconds

    def tape(self, outputs: list[Any]) -> Tape:
        addresses = [np.asarray(self.cells(output)) for output in outputs]
        cells = np.concatenate(self._contents)
        return Tape(np.concatenate(self._steps), cells, addresses, self._seconds + 2e-6)

    def follow(self, nodes: Any, values: dict[Var, Any], outputs: list[Var]) -> list[Any]:
        def value(variable: Var) -> Any:
            return variable.data if isinstance(variable, Constant) else values[variable]

        for node in nodes:
            found = self._node(node, list(map(value, node.inputs)))
            results = found if isinstance(found, list) else [found]
            values.update(zip(node.outputs, results, strict=True))
        return list(map(value, outputs))

    def cells(self, value: Any) -> _Cells:
        if isinstance(value, _Cells):
            return value
        value = np.asarray(value, float)
        self._contents.append(value.ravel())
        self._used += value.size
        return _addresses(np.arange(self._used - value.size, self._used).reshape(value.shape))

    def _emit(self, code: Code, *operands: Any, into: Any = None) -> _Cells:
        """The steps run in order, so one may read the cell that the last one wrote."""
        given = [np.asarray(operand) for operand in operands] + [into] * (into is not None)
        shape = np.broadcast(*given)
        self._seconds += _STEP_SECONDS * shape.size * (1 + _COSTLY_STEPS * (code > Code.Sqrt))
        if self._seconds > self._most_seconds:
            raise _UnsuitedError
        into = self.cells(np.zeros(shape.shape)) if into is None else into
        steps = np.zeros((*shape.shape, 5), np.uint32)
        for column, entries in enumerate((code.value, into, *map(self.cells, operands))):
            steps[..., column] = entries
        self._steps.append(steps.reshape(-1, 5))
        return into

    def _node(self, node: Any, given: list[Any]) -> Any:
        op, varying = node.op, [isinstance(value, _Cells) for value in given]
        if isinstance(op, OpFromGraph):
            return self._inner(op.inner_inputs, op.inner_outputs, given)
        if not any(varying) or isinstance(op, Shape | Shape_i):
            return list(performer(node)(*given))
        if not all(map(is_real, (*node.inputs, *node.outputs))) or _can_wrap(node):
            raise _UnsuitedError
        if isinstance(op, Elemwise | ps.ScalarOp):
            return self._elementwise(getattr(op, "scalar_op", op), node, given)
        if isinstance(op, basic.MakeVector):
            return _addresses([self.cells(value) for value in given])
        if isinstance(op, basic.Join):
            return _addresses(np.concatenate(list(map(self.cells, given)), op.axis))
        if isinstance(op, Dot):
            return self._cast(self._dot(*map(self.cells, given)), node.outputs[0])
        if isinstance(op, SolveTriangular) and not op.unit_diagonal:
            return self._solve(self.cells(given[0]), self.cells(given[1]), op.lower)
        if isinstance(op, subtensor.IncSubtensor | subtensor.AdvancedIncSubtensor):
            return self._cast(self._update(op, *given), node.outputs[0])
        if any(varying[1:]):  # An index, a shape or a check depends on the input.
            raise _UnsuitedError
        return self._of_one_array(node, *given)

    def _of_one_array(self, node: Any, array: _Cells, *rest: Any) -> Any:
        op = node.op
        if isinstance(op, _KEEPS):
            return array
        if isinstance(op, _MOVES):
            return list(map(_addresses, performer(node)(array, *rest)))
        if isinstance(op, basic.Alloc):
            return _addresses(np.broadcast_to(array, tuple(map(int, rest))))
        if isinstance(op, CAReduce) and (name := type(op.scalar_op).__name__) in _NEUTRAL:
            axes = tuple(range(array.ndim)) if op.axis is None else op.axis
            shape = [1 if axis in axes else length for axis, length in enumerate(array.shape)]
            total = self._emit(Code.Copy, np.full(shape, _NEUTRAL[name]))
            reduced = self._emit(Code[name], total, array, into=total).squeeze(axes)
            return self._cast(reduced, node.outputs[0]) if name == "Add" else reduced
        if isinstance(op, CumOp) and op.axis is not None:
            total = self._emit(Code.Copy, array)
            rows = np.moveaxis(total, op.axis, 0)
            self._emit(Code[op.mode.title()], rows[:-1], rows[1:], into=rows[1:])
            return total
        if isinstance(op, Cholesky) and op.lower:
            return self._cholesky(array)
        raise _UnsuitedError

    def _inner(self, inputs: list[Var], outputs: list[Var], given: list[Any]) -> list[Any]:
        return self.follow(toposort(outputs), dict(zip(inputs, given, strict=True)), outputs)

    def _elementwise(self, op: Any, node: Any, given: list[Any]) -> Any:
        name, kind = type(op).__name__, np.dtype(node.outputs[0].type.dtype).kind
        if isinstance(op, ps.Composite):
            given = list(map(_addresses, np.broadcast_arrays(*map(self.cells, given))))
            return self._inner(op.inputs, op.outputs, given)
        if name == "Second":
            return _addresses(np.broadcast_arrays(given[0], self.cells(given[1]))[1])
        if name == "Switch" and not isinstance(given[0], _Cells):
            return _addresses(np.where(given[0], *map(self.cells, given[1:])))
        if name == "Clip":
            value, low, high = given
            capped = self._emit(Code.Switch, self._emit(Code.GT, value, high), high, value)
            return self._emit(Code.Switch, self._emit(Code.LT, value, low), low, capped)
        if name in ("Cast", "Identity"):
            return self._cast(given[0], node.outputs[0])
        is_bitwise = name in ("AND", "OR", "Invert") and kind != "b"
        if name not in Code.__members__ or is_bitwise or (name == "Add" and kind == "b"):
            raise _UnsuitedError
        if name in _NEUTRAL:  # Any number of operands; the short ones first, to combine them once.
            return reduce(lambda a, b: self._emit(Code[name], a, b), sorted(given, key=np.size))
        return self._emit(Code[name], *given)

    def _cast(self, array: Any, like: Var) -> Any:
        """Cells hold floats, so a whole number or a truth value must be made one."""
        kind = np.dtype(like.type.dtype).kind
        if kind == "b":
            return self._emit(Code.NEQ, array, 0)
        return array if kind == "f" else self._emit(Code.Trunc, array)

    def _update(self, op: Any, base: Any, change: Any, *indices: Any) -> _Cells:
        if any(isinstance(index, _Cells) for index in indices):
            raise _UnsuitedError
        index = tuple(subtensor.unflatten_index_variables(indices, op.idx_list))
        if op.set_instead_of_inc:
            result = self.cells(base).copy()
            result[index] = self.cells(change)
            return result
        result = self._emit(Code.Copy, base)
        target = _addresses(result[index])
        once = getattr(op, "ignore_duplicates", False)
        before = _addresses(self.cells(base)[index]) if once else target
        self._emit(Code.Add, before, change, into=target)
        return result

    def _dot(self, left: np.ndarray, right: np.ndarray) -> _Cells:
        total = self._emit(Code.Copy, np.zeros((len(left), right.shape[1])))
        return self._emit(Code.AddProduct, total, left.T[:, :, None], right[:, None], into=total)

    def _cholesky(self, matrix: _Cells) -> _Cells:
        factor = self.cells(np.zeros(matrix.shape))
        for at in range(len(matrix)):
            known = self._dot(factor[at:, :at], factor[at, :at, None])
            column = self._emit(Code.Sub, matrix[at:, at], known[:, 0])
            factor[at:, at] = self._emit(Code.TrueDiv, column, self._emit(Code.Sqrt, column[:1]))
        return factor

    def _solve(self, triangle: np.ndarray, right: np.ndarray, lower: bool) -> np.ndarray:
        if not lower:
            return self._solve(triangle[::-1, ::-1], right[::-1], True)[::-1]
        rows = right.reshape(len(right), -1).copy()
        for at in range(len(rows)):
            rest = self._emit(Code.Sub, rows[at], self._dot(triangle[None, at, :at], rows[:at])[0])
            rows[at] = self._emit(Code.TrueDiv, rest, triangle[at, at : at + 1])
        return rows.reshape(right.shape)


def _can_wrap(node: Any) -> bool:
    """Whether the node does arithmetic on integers so narrow that they may overflow."""
    dtype = np.dtype(node.outputs[0].type.dtype)
    is_narrow = dtype.kind == "u" or (dtype.kind == "i" and dtype.itemsize < 4)
    scalar = getattr(node.op, "scalar_op", None)
    is_truth = isinstance(scalar, ps.Cast) and node.inputs[0].type.dtype == "bool"
    only_selects = is_truth or isinstance(scalar, ps.Switch) or isinstance(node.op, _MOVES)
    return is_narrow and not only_selects


def _addresses(array: Any) -> _Cells:
    return np.asarray(array).view(_Cells)
