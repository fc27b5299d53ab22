"""Turn a graph into a Python function, with no compiler to wait for.

The graph is split in two. What depends on the data alone runs once, in `bind`; the function that
`bind` returns does the rest. So new data cost one `bind`, and nothing is rebuilt.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.conditional.op import IfElse
from pytensor.graph.basic import Constant
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.scalar import Composite
from pytensor.tensor.basic import Split
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Dot

from bayes_vs_mle import graph
from bayes_vs_mle.backend.expressions import Names, expression, is_thin
from bayes_vs_mle.graph import Data, Function, Interpreter, Var, dependents, is_dense

_CALL_SECONDS, _OPERATION_SECONDS, _ENTRY_SECONDS = 5e-6, 1.1e-6, 1.2e-9
_INTERPRETED_OVERHEAD = 6  # for one step, in operations on short arrays


class Program:
    """`outputs` as a function of `inputs`; every other root of the graph is data.

    A `plain` program is left to the interpreter, as is one that branches with `ifelse`.
    """

    def __init__(self, inputs: Sequence[Var], outputs: Sequence[Var], plain: bool = False) -> None:
        self.inputs, self.outputs = list(inputs), list(outputs)
        self._varying = dependents(self.outputs, self.inputs)
        sources = list(graph_inputs(self.outputs, blockers=self.inputs))
        self._constants = [root.data for root in sources if isinstance(root, Constant)]
        self.roots = [r for r in sources if r not in self._varying and not isinstance(r, Constant)]
        nodes = list(toposort(self.outputs))
        self.steps = [node for node in nodes if node.outputs[0] in self._varying]
        self.is_interpreted = plain or any(isinstance(node.op, IfElse) for node in nodes)
        if self.is_interpreted:
            self._interpreter = Interpreter(self.inputs, self.outputs)
        else:
            self._bind = _generated(self.roots, self.inputs, self.outputs, Names(self._varying))

    @property
    def has_loops(self) -> bool:
        """Whether the first call must wait for the compiler."""
        return any(graph.has_loops(node.op) for node in self.steps)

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

    @cached_property
    def batched(self) -> "Program | None":
        """A program of one vector, for a matrix of them: on short arrays, 30 times quicker. None
        if some step would loop over the rows, or would run the user's own code."""
        is_foreign = not all(graph.is_built_in(node.op) for node in self.steps)
        if self.is_interpreted or self.has_loops or is_foreign:
            return None
        (vector,), rows = self.inputs, pt.matrix("rows", dtype="float64")
        (output,) = vectorize_graph(self.outputs, {vector: rows})
        if output.ndim == self.outputs[0].ndim:  # It is a constant.
            output = pt.repeat(output[None], rows.shape[0], axis=0)
        found = Program([rows], [output])
        looped = (node.op.core_op for node in found.steps if isinstance(node.op, Blockwise))
        return found if all(isinstance(op, Dot) for op in looped) else None

    @cached_property
    def _operations(self) -> int:
        if self.is_interpreted:
            return _INTERPRETED_OVERHEAD * len(self.steps)
        return sum(map(_overhead, self.steps)) // 10

    def arrays(self, data: Data) -> list[Any]:
        """The values of its data and its constants."""
        return [*map(data.get, self.roots), *self._constants]

    def seconds(self, entries: int) -> float:
        """For one call. It is counted, not timed, so that one seed gives one result."""
        return _CALL_SECONDS + _OPERATION_SECONDS * self._operations + _ENTRY_SECONDS * entries

    def row_seconds(self, entries: int) -> float:
        """For one more row of a batch, which shares each operation's overhead."""
        return _ENTRY_SECONDS * (entries + 2 * len(self.steps))

    @cached_property
    def _arrays(self) -> "tuple[dict[Any, list[Var]], Program]":
        """The dense arrays that each step reads or writes, and a program that gives them all."""
        arrays = {node: [*filter(is_dense, (*node.inputs, *node.outputs))] for node in self.steps}
        listed = dict.fromkeys(v for group in arrays.values() for v in group)
        return arrays, Program(self.inputs, list(listed), self.is_interpreted)

    def entries_touched(self, data: Data, *inputs: Any) -> int:
        """Roughly the arithmetic in one call: for each step, the size of its largest array."""
        arrays, program = self._arrays
        given: list[Any] = [*inputs, *self.arrays(data)]
        sizes = dict.fromkeys(program.outputs, max(map(np.size, given)))
        # An untaken branch may be impossible to evaluate, and a failure is the fit's to find.
        with suppress(Exception), np.errstate(all="ignore"):
            values = () if self.is_interpreted else program.bind(data)(*inputs)
            sizes.update(zip(program.outputs, map(np.size, values), strict=False))
        largest = (max(map(sizes.__getitem__, group), default=1) for group in arrays.values())
        return sum(size * _effort(node.op) for node, size in zip(arrays, largest, strict=True))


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
    if graph.has_loops(op):
        return 200
    if isinstance(op, Blockwise) or "linalg" in type(op).__module__:
        return 20
    cheap = type(getattr(op, "scalar_op", None)).__name__ in _CHEAP
    return 1 if cheap else 10


_CHEAP = {"NoneType", "Add", "Sub", "Mul", "TrueDiv", "Neg", "Sqr", "Abs", "Sign", "Switch", "Cast"}
_CHEAP |= {"EQ", "NEQ", "LT", "LE", "GT", "GE", "AND", "OR", "Second", "Maximum", "Minimum"}


def _generated(roots: list[Var], inputs: list[Var], outputs: list[Var], names: Names) -> Function:
    """`bind`, from source text."""
    data, arguments = (", ".join(map(names.receive, group)) for group in (roots, inputs))
    for node in toposort(outputs, blockers=inputs):
        varying = node.outputs[0] in names.varying
        if (source := expression(node, names)) is not None:
            names.assign(node.outputs[0], source, varying)
            continue
        given = ", ".join(map(names.full, node.inputs))
        results = names.assign(node, f"{names.object(performer(node))}({given})", varying)
        for position, output in enumerate(node.outputs):
            names.receive(output, f"{results}[{position}]")
    returned = "".join(f"{names.full(output)}, " for output in outputs)
    call = [*_with_releases(names.lines[True], returned), f"return ({returned})"]
    bind = [*names.lines[False], f"def call({arguments}):", *(f" {line}" for line in call)]
    text = "\n ".join([f"def bind({data}):", *bind, "return call"])
    # The text holds generated names only: values and users' names never enter it.
    exec(compile(text, "<model graph>", "exec"), names.globals)
    return names.globals["bind"]


def _with_releases(lines: list[str], returned: str) -> Iterator[str]:
    """Each value is dropped after its last use, so the next reuses its memory while that is still
    in the cache. On long arrays this halves the time."""
    own = {line.partition(" ")[0] for line in lines}
    names = [set(re.findall(r"\w+", line)) for line in (*lines, returned)]
    last = {name: at for at, used in enumerate(names) for name in used}
    for at, line in enumerate(lines):
        yield line
        if done := [name for name in names[at] & own if last[name] == at]:
            yield f"del {', '.join(sorted(done))}"


def performer(node: Any) -> Function:
    """A function for an operation that has no NumPy expression."""
    op = node.op
    if isinstance(op, OpFromGraph):
        return Program(op.inner_inputs, op.inner_outputs).bind({})
    if isinstance(op, Split):  # PyTensor's own would add a fifth to a mixture's gradient.

        def split(array: Any, sizes: Any) -> list[Any]:
            ends, before = list(accumulate(sizes.tolist(), initial=0)), (slice(None),) * op.axis
            return [array[(*before, slice(*pair))] for pair in pairwise(ends)]

        return split
    if isinstance(inner := getattr(op, "scalar_op", None), Composite):
        arguments = [variable.type() for variable in node.inputs]
        known = dict(zip(inner.inputs, arguments, strict=True))
        for step in toposort(inner.outputs):
            given = [known[v] if v in known else pt.constant(v.data) for v in step.inputs]
            results = Elemwise(step.op)(*given, return_list=True)
            known.update(zip(step.outputs, results, strict=True))
        return Program(arguments, [known[output] for output in inner.outputs]).bind({})
    return graph.operation(node)
