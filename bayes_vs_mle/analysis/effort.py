"""Count the evaluations of the density that an optimiser and a sampler spend."""

from math import nan

from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.numerics import maximise
from bayes_vs_mle.runtime import silently
from bayes_vs_mle.solve import Solver


def evaluations(solver: Solver) -> tuple[float, float]:
    """Those of one ascent from the default start to the MLE, and those of all the chains."""
    marginal, sample = Marginal(solver.density, "mle"), solver.posterior.sample
    with silently():
        maximise(marginal.objective, marginal.start)
    return marginal.log.evaluations, sample.chains.work if sample else nan
