"""What PyMC's own graphs give at a point, with none of our rewrites and evaluators."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayes_vs_mle.graph import Data, Interpreter, Var, has_singles, simplified, stabilised
from bayes_vs_mle.model.symbolic import Symbolic


@dataclass(frozen=True)
class Evaluation:
    """`logps` are entry by entry. `allowed` is False where a transform excludes the values."""

    logps: dict[Var, np.ndarray]
    log_jacobians: dict[Var, float]
    arrays: dict[str, np.ndarray]
    allowed: bool


class Reference:
    """Only the bijectors are shared with the density: they turn a point into values."""

    def __init__(self, symbolic: Symbolic, derived: list[str]) -> None:
        self._symbolic, self._derived = symbolic, derived
        model, source = symbolic.model, symbolic.source
        self._free = [source.stand_ins[rv] for rv in model.free_RVs]
        values, jacobians = map(symbolic.values.get, self._free), symbolic.log_jacobian
        placed = [*values, *map(jacobians, model.free_RVs)]
        self._bijectors = Interpreter(list(symbolic.pieces.values()), placed, compile_loops=False)
        self._logps = list(source.graphs.values())
        self._arrays = source.of_values([model.named_vars[name] for name in derived])
        self._transformed = list(map(source.transformed, model.free_RVs))
        graphs = [*self._logps, *self._arrays, *self._transformed]
        self._as_written = Interpreter(self._free, graphs, compile_loops=False)
        self.is_single = has_singles(graphs)

    @cached_property
    def _stabilised(self) -> Interpreter:
        logps = simplified(stabilised(self._logps, plain=True))
        graphs = [*logps, *(self._arrays and simplified(self._arrays)), *self._transformed]
        return Interpreter(self._free, graphs, compile_loops=False)

    def bind(self, data: Data, stabilise: bool = False) -> Callable[[np.ndarray], Evaluation]:
        """With `stabilise`, the graphs are first rewritten as PyMC does before it compiles them.
        That takes long, and matters only where rounding spoils a formula as it is written."""
        symbolic, count = self._symbolic, len(self._free)
        bijectors = self._bijectors.bind(data)
        graphs = (self._stabilised if stabilise else self._as_written).bind(data)

        def evaluate(point: np.ndarray) -> Evaluation:
            pieces = symbolic.pieces
            placed = bijectors(*symbolic.split(point).values())
            values = placed[:count]
            rest = iter(graphs(*values))
            return Evaluation(
                dict(zip(symbolic.source.graphs, rest, strict=False)),
                dict(zip(pieces, placed[count:], strict=True)),
                dict(zip((rv.name for rv in pieces), values, strict=True))
                | dict(zip(self._derived, rest, strict=False)),
                allowed=not any(np.isnan(transformed).any() for transformed in rest),
            )

        return evaluate
