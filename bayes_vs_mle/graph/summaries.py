"""Costly functions of the data alone, computed once for each data set and then read as data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from bayes_vs_mle.graph.graphs import Var
from bayes_vs_mle.graph.interpreter import Data


@dataclass(frozen=True)
class Shortened:
    """`logp` has the sum of a longer log density. It reads `summaries`, which `summarise` gives.

    They are placeholders and not operations, since PyTensor's rewriter never frees an operation.
    """

    logp: Var
    summaries: Sequence[Var]
    summarise: Callable[[Data], Sequence[Any]]

    def values(self, data: Data) -> dict[Var, Any]:
        return dict(zip(self.summaries, self.summarise(data), strict=True))
