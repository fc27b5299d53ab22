"""Turn a graph into a Python function, with no compiler to wait for.

The graph is split in two. What depends on the data alone runs once, in `bind`; the function that
`bind` returns does the rest. So new data cost one `bind`, and nothing is rebuilt.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.conditional.op import IfElse
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.scalar import Composite
from pytensor.scalar.math import Softplus
from pytensor.tensor.basic import Split
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise

from bayes_vs_mle.backend.expressions import expression, is_thin, unshuffled
from bayes_vs_mle.graph import (
    Data,
    Function,
    Interpreter,
    Var,
    dependents,
    has_loops,
    is_dense,
    operation,
    scalar_op,
)

_INTERPRETED_OVERHEAD = 6  # for one step, in operations on short arrays


class Program:
    """`outputs` as a function of `inputs`; every other root of the graph is data.

    A `plain` program is left to the interpreter, as is one that branches with `ifelse`.
    """

    def __init__(self, inputs: Sequence[Var], outputs: Sequence[Var], plain: bool = False) -> None:
        self.inputs, self.outputs = list(inputs), list(outputs)
        self._varying = dependents(self.outputs, self.inputs)
        sources = list(graph_inputs(self.outputs, blockers=self.inputs))
        self._constants = [root for root in sources if isinstance(root, Constant)]
        self.roots = [r for r in sources if r not in self._varying and not isinstance(r, Constant)]
        nodes = list(toposort(self.outputs))
        self.steps = [node for node in nodes if node.outputs[0] in self._varying]
        self.is_interpreted = plain or any(isinstance(node.op, IfElse) for node in nodes)
        if self.is_interpreted:
            self._interpreter = Interpreter(self.inputs, self.outputs)
        else:
            self._bind = _Source(self._varying).function(self.roots, self.inputs, self.outputs)

    @property
    def has_loops(self) -> bool:
        """Whether the first call must wait for the compiler."""
        return any(has_loops(node.op) for node in self.steps)

    def bind(self, data: Data) -> Function:
        """The function for these data. It returns a tuple, one entry for each output."""
        if self.is_interpreted:
            return self._interpreter.bind({root: data[root] for root in self.roots})
        with np.errstate(all="ignore"):
            return self._bind(*(data[root] for root in self.roots))

    @cached_property
    def settled(self) -> "Program":
        """Gives what the steps use that depends on the data alone."""
        used = [variable for node in self.steps for variable in node.inputs] + self.outputs
        fixed = [v for v in used if v not in self._varying and not isinstance(v, Constant)]
        return Program([], list(dict.fromkeys(fixed)))

    @property
    def overhead(self) -> int:
        """Python's work in one call, in operations on short arrays."""
        if self.is_interpreted:
            return _INTERPRETED_OVERHEAD * len(self.steps)
        return sum(map(_overhead, self.steps)) // 10

    def entries_touched(self, data: Data, *inputs: Any) -> int:
        """Roughly the arithmetic in one call: for each step, the size of its largest array."""
        arrays = {
            node: list(filter(is_dense, (*node.inputs, *node.outputs))) for node in self.steps
        }
        listed = list(dict.fromkeys(v for group in arrays.values() for v in group))
        if self.is_interpreted:  # A branch that is not taken may be impossible to evaluate.
            given: list[Any] = [
                *inputs,
                *map(data.get, self.roots),
                *(c.data for c in self._constants),
            ]
            sizes = dict.fromkeys(listed, max(map(np.size, given)))
        else:
            values = Program(self.inputs, listed).bind(data)(*inputs)
            sizes = dict(zip(listed, map(np.size, values), strict=True))
        return sum(
            max(map(sizes.__getitem__, group), default=1) * _effort(node.op)
            for node, group in arrays.items()
        )


def _overhead(node: Any) -> int:
    """In tenths of an operation on a short array."""
    if isinstance(node.op, OpFromGraph):
        return sum(map(_overhead, toposort(node.op.inner_outputs)))
    if all(map(is_thin, (*node.inputs, *node.outputs))):
        return 2
    if isinstance(node.op, Blockwise) or "linalg" in type(node.op).__module__:
        return 80
    return 10 if isinstance(node.op, Elemwise) else 18


def _effort(op: Any) -> int:
    """Cost for each entry, relative to an addition."""
    if has_loops(op):
        return 200
    if isinstance(op, Blockwise) or "linalg" in type(op).__module__:
        return 20
    cheap = type(getattr(op, "scalar_op", None)).__name__ in _CHEAP
    return 1 if cheap else 10


_CHEAP = {"NoneType", "Add", "Sub", "Mul", "TrueDiv", "Neg", "Sqr", "Abs", "Sign", "Switch", "Cast"}
_CHEAP |= {"EQ", "NEQ", "LT", "LE", "GT", "GE", "AND", "OR", "Second", "Maximum", "Minimum"}


class _Source:
    """The text of `bind` and of the function inside it."""

    def __init__(self, varying: set[Var]) -> None:
        self._varying = varying
        self.softened = {
            unshuffled(v.owner.inputs[0]) for v in varying if isinstance(scalar_op(v), Softplus)
        }
        self._names: dict[Any, str] = {}
        self._globals: dict[str, Any] = {"__name__": __name__}
        self._lines: dict[bool, list[str]] = {False: [], True: []}

    def function(self, roots: list[Var], inputs: list[Var], outputs: list[Var]) -> Function:
        data, arguments = (", ".join(map(self._receive, group)) for group in (roots, inputs))
        for node in toposort(outputs, blockers=inputs):
            self._write(node)
        returned = "".join(f"{self.full(output)}, " for output in outputs)
        text = "\n".join(
            [
                f"def bind({data}):",
                *(f"    {line}" for line in self._lines[False]),
                f"    def call({arguments}):",
                *(f"        {line}" for line in _with_releases(self._lines[True], returned)),
                f"        return ({returned})",
                "    return call",
            ]
        )
        # The text holds generated names only: values and users' names never enter it.
        exec(compile(text, "<model graph>", "exec"), self._globals)
        return self._globals["bind"]

    def object(self, value: Any) -> str:
        name = f"g{len(self._globals)}"
        self._globals[name] = value
        return name

    def held(self, variable: Var, dtype: str | None = None) -> str:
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

    def varies(self, variable: Var) -> bool:
        return variable in self._varying

    def lengthwise(self, variable: Var) -> str:
        full = self.full(variable)
        if variable in self._varying or variable.type.ndim != 2:
            return full
        return self.derived(variable, "lengthwise", f"{self.object(_lengthwise)}({full})")

    def derived(self, variable: Var, form: str, source: str) -> str:
        if (variable, form) not in self._names:
            self._assign((variable, form), source, variable in self._varying)
        return self._names[variable, form]

    def _assign(self, key: Any, source: str, varying: bool) -> str:
        name = self._names[key] = f"v{len(self._names)}"
        self._lines[varying].append(f"{name} = {source}")
        return name

    def _receive(self, variable: Var, source: str | None = None) -> str:
        """Name a value that arrives with all its axes."""
        source = source or f"a{len(self._names)}"
        held = f"{self.object(_thinned)}({source})" if is_thin(variable) else source
        self._assign(variable, held, variable in self._varying)
        return source

    def _write(self, node: Any) -> None:
        varying = node.outputs[0] in self._varying
        source = expression(node, self)
        if source is not None:
            self._assign(node.outputs[0], source, varying)
            return
        arguments = ", ".join(map(self.full, node.inputs))
        results = self._assign(node, f"{self.object(performer(node))}({arguments})", varying)
        for position, output in enumerate(node.outputs):
            self._receive(output, f"{results}[{position}]")


def _with_releases(lines: list[str], returned: str) -> Iterator[str]:
    """Each value is dropped after its last use, so the next reuses its memory while that is still
    in the cache. On long arrays this halves the time."""
    own = {line.partition(" ")[0] for line in lines}
    last = {
        name: at for at, line in enumerate([*lines, returned]) for name in re.findall(r"\w+", line)
    }
    for at, line in enumerate(lines):
        yield line
        if done := [name for name in set(re.findall(r"\w+", line)) & own if last[name] == at]:
            yield f"del {', '.join(sorted(done))}"


def _lengthwise(matrix: Any) -> Any:
    return np.asarray(matrix, order="F" if matrix.shape[0] > matrix.shape[1] else "C")


def _thinned(value: Any) -> Any:
    return value if isinstance(value, np.generic) else np.asarray(value).flat[0]


def performer(node: Any) -> Function:
    """A function for an operation that has no NumPy expression."""
    op = node.op
    if isinstance(op, OpFromGraph):
        return Program(op.inner_inputs, op.inner_outputs).bind({})
    if isinstance(op, Split):

        def split(array: Any, sizes: Any) -> list[Any]:
            ends, before = list(accumulate(sizes.tolist(), initial=0)), (slice(None),) * op.axis
            return [array[(*before, slice(*pair))] for pair in pairwise(ends)]

        return split
    if isinstance(inner := getattr(op, "scalar_op", None), Composite):
        arguments = [variable.type() for variable in node.inputs]
        known = dict(zip(inner.inputs, arguments, strict=True))
        for step in toposort(inner.outputs):
            given = [known[v] if v in known else pt.constant(v.data) for v in step.inputs]
            known.update(
                zip(step.outputs, Elemwise(step.op)(*given, return_list=True), strict=True)
            )
        return Program(arguments, [known[output] for output in inner.outputs]).bind({})
    return operation(node)
