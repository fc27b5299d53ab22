"""Adapter: PyMC's sequential Monte Carlo (Del Moral, Doucet and Jasra, 2006), for a Simulator.

PyMC's kernel is given ready-made functions, through attributes that it does not promise to keep. If
that fails, `pm.sample_smc` compiles the model and does the same more slowly.
"""

from functools import partial
from math import inf, isfinite
from typing import Any

import numpy as np
import pymc as pm
from pymc.smc.kernels import IMH

from bayes_vs_mle.errors import InputError
from bayes_vs_mle.mcmc.pymc_steps import chains_of, model_with_data, without_pymc_log
from bayes_vs_mle.mcmc.sample import CHAINS, Chains
from bayes_vs_mle.mcmc.unconstrained import UnconstrainedDensity
from bayes_vs_mle.model import Density
from bayes_vs_mle.numerics import Matrix, Vector, safe_value
from bayes_vs_mle.runtime import is_repeatable, log_fallback, may_be_ours, shared_out, workers_for

_MOST_STAGES = 100


class _Kernel(IMH):
    """PyMC's kernel on ready-made functions, where its own set-up would compile the model."""

    def __init__(self, prior: Any, likelihood: Any, population: Matrix, rng: Any) -> None:
        self.draws, self.rng = len(population), rng
        self.threshold, self.correlation_threshold = 0.5, 0.1
        self._reset_state()
        self.prior_logp_func, self.likelihood_logp_func = prior, likelihood
        self.tempered_posterior = population
        self.prior_logp = np.array(list(map(prior, population)))
        self.likelihood_logp = np.array(list(map(likelihood, population)))


def smc_sample(density: Density, rng: np.random.Generator, draws: int) -> Chains:
    """Independent populations, each tempered from the prior to the ABC posterior."""
    if density.simulation.flat:
        raise InputError("a pm.Simulator needs priors that can be drawn from, not flat ones")
    closeness = density.bound(density.simulation.closeness)
    repeatable = is_repeatable(
        lambda each: [safe_value(lambda point: closeness(point, each)[0])(density.prior_draw(each))]
    )
    job, workers = partial(_population, density, draws), workers_for(inf) if repeatable else 1
    try:
        populations, calls = zip(*shared_out(job, rng.spawn(CHAINS), workers), strict=True)
    except (AttributeError, TypeError) as error:
        if not may_be_ours(error):
            raise
        log_fallback("direct use of PyMC's SMC kernel", error)
        options = {"chains": CHAINS, "cores": 1, "random_seed": rng, "progressbar": False}
        with without_pymc_log():
            tree = pm.sample_smc(draws, model=model_with_data(density), **options)
        return chains_of(density, tree, CHAINS * draws * _MOST_STAGES)
    return Chains(np.array(populations), {}, sum(calls))


def _population(density: Density, draws: int, rng: np.random.Generator) -> tuple[Matrix, int]:
    """The final particles, and the number of simulations that they took."""
    space, calls = UnconstrainedDensity(density), 0
    everything, place = space.value(), space.points
    closeness = density.bound(density.simulation.closeness)
    potentials = density.bound(density.simulation.potentials)
    start = np.array([space.free(density.prior_draw(rng)) for _ in range(draws)])
    start += density.integer * rng.uniform(-0.5, 0.5, start.shape)
    # The kernel adds a fixed jitter to its covariance, so the units must not matter.
    centre = np.median(start, axis=0)
    unit = np.subtract(*np.quantile(start, [0.6, 0.4], axis=0)) / 100

    def prior(standard: Vector) -> float:
        free = centre + unit * standard
        value = everything(free)
        if density.model.potentials and isfinite(value):
            return value - potentials(place(free))[0]
        return value

    def likelihood(standard: Vector) -> float:
        nonlocal calls
        calls += 1
        return closeness(place(centre + unit * standard), rng)[0]

    kernel = _Kernel(prior, safe_value(likelihood), (start - centre) / unit, rng)
    if kernel.likelihood_logp.max() == -inf:
        raise InputError("the simulator failed, or gave no finite distance, at every prior draw")
    while kernel.beta < 1:
        if kernel.iteration == _MOST_STAGES:
            raise InputError("no simulation comes near the data: raise the Simulator's epsilon")
        kernel.update_beta_and_weights()
        kernel.step()
    return place(centre + unit * kernel.tempered_posterior), calls
