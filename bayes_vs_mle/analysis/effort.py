"""Count the evaluations of the density that an optimiser and a sampler spend."""

from dataclasses import replace
from math import nan
from typing import Any

from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.numerics import find_peak
from bayes_vs_mle.runtime import silently
from bayes_vs_mle.solve import Solver


def evaluations(solver: Solver) -> tuple[float, float]:
    """Those of one climb from the default start to the MLE, and those of all the chains."""
    surface, count = Marginal(solver.density, "mle").surface, 0

    def counted(function: Any) -> Any:
        def call(*arguments: Any) -> Any:
            nonlocal count
            count += 1
            return function(*arguments)

        return call

    with silently():
        watched = replace(surface, value=counted(surface.value), slope=counted(surface.slope))
        find_peak(watched, solver.density.start)
    drawn = solver.posterior.drawn
    return count, drawn.chains.work if drawn else nan
