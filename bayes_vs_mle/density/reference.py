"""What PyMC's own graphs give at a point, with none of our rewrites and evaluators."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayes_vs_mle.density.graphs import Var, simplified, stabilised
from bayes_vs_mle.density.interpreter import Data, Interpreter
from bayes_vs_mle.density.precision import has_singles
from bayes_vs_mle.density.symbolic import Symbolic

# Rounding moves an unstabilised formula, such as log(1 - sigmoid(x)), by less than this share
# before it overflows.
_MOST_ROUNDING = 0.05


@dataclass(frozen=True)
class Evaluation:
    """`logps` are entry by entry. `allowed` is False where a transform excludes the values."""

    logps: dict[Var, np.ndarray]
    log_jacobians: dict[Var, float]
    arrays: dict[str, np.ndarray]
    allowed: bool


class Reference:
    """Only the charts are shared with the density: they say which values a point stands for."""

    def __init__(self, symbolic: Symbolic, derived: list[str]) -> None:
        self._symbolic, self._derived = symbolic, derived
        model, source = symbolic.model, symbolic.source
        self._free = [source.stand_ins[rv] for rv in model.free_RVs]
        self._charts = Interpreter(
            list(symbolic.pieces.values()),
            [*map(symbolic.values.get, self._free), *map(symbolic.log_jacobian, model.free_RVs)],
            compile_loops=False,
        )
        self._graphs = [
            *source.graphs.values(),
            *source.of_values([model.named_vars[name] for name in derived]),
            *map(source.transformed, model.free_RVs),
        ]
        self._as_written = Interpreter(self._free, self._graphs, compile_loops=False)
        self.is_single = has_singles(self._graphs)

    @cached_property
    def _stabilised(self) -> Interpreter:
        graphs = simplified(stabilised(self._graphs, plain=True))
        return Interpreter(self._free, graphs, compile_loops=False)

    def bind(self, data: Data, stabilise: bool = False) -> Callable[[np.ndarray], Evaluation]:
        """With `stabilise`, PyTensor's rewrites mend the entries that rounding has spoiled."""
        symbolic, count = self._symbolic, len(self._free)
        charts, as_written = self._charts.bind(data), self._as_written.bind(data)
        stable = self._stabilised.bind(data) if stabilise else None

        def evaluate(point: np.ndarray) -> Evaluation:
            pieces = symbolic.pieces
            placed = charts(
                *(point[symbolic.slices[v]].reshape(pieces[v].type.shape) for v in pieces)
            )
            values = placed[:count]
            results = (stable or as_written)(*values)
            if stable is not None:
                with suppress(Exception):  # PyMC needs only the rewritten graph to work.
                    results = tuple(map(_mended, as_written(*values), results))
            rest = iter(results)
            return Evaluation(
                dict(zip(symbolic.source.graphs, rest, strict=False)),
                dict(zip(pieces, placed[count:], strict=True)),
                dict(zip((rv.name for rv in pieces), values, strict=True))
                | dict(zip(self._derived, rest, strict=False)),
                allowed=not any(np.isnan(transformed).any() for transformed in rest),
            )

        return evaluate


def _mended(written: np.ndarray, stable: np.ndarray) -> np.ndarray:
    rounded = ~np.isfinite(written) | np.isclose(written, stable, _MOST_ROUNDING, 0)
    return np.where(rounded, stable, written)
