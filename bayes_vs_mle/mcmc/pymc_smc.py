"""PyMC's sequential Monte Carlo, for a model that can only be simulated."""

from collections.abc import Callable
from functools import partial
from math import inf, isfinite

import numpy as np
from pymc.smc.kernels import IMH

from bayes_vs_mle.errors import InputError
from bayes_vs_mle.mcmc.geometry import UnconstrainedDensity
from bayes_vs_mle.mcmc.samplers import CHAINS, Chains
from bayes_vs_mle.model import Density
from bayes_vs_mle.numerics import Matrix, Vector, safe_value
from bayes_vs_mle.runtime import is_repeatable, shared_out, workers_for

_MOST_STAGES = 100


class _Kernel(IMH):
    """PyMC's kernel on ready-made functions, where its own set-up would compile the model."""

    def __init__(
        self,
        prior: Callable[[Vector], float],
        likelihood: Callable[[Vector], float],
        population: Matrix,
        rng: np.random.Generator,
    ) -> None:
        self.draws, self.rng = len(population), rng
        self.threshold, self.correlation_threshold = 0.5, 0.1
        self._reset_state()
        self.prior_logp_func, self.likelihood_logp_func = prior, likelihood
        self.tempered_posterior = population
        self.prior_logp = np.array(list(map(prior, population)))
        self.likelihood_logp = np.array(list(map(likelihood, population)))


def abc(density: Density, draws: int, rng: np.random.Generator) -> Chains:
    """Four independent populations, each tempered from the prior to the ABC posterior."""
    if density.blueprint.simulation.flat:
        raise InputError("a pm.Simulator needs priors that can be drawn from, not flat ones")
    closeness = density.bound(density.blueprint.simulation.closeness)
    repeatable = is_repeatable(
        lambda each: [safe_value(lambda point: closeness(point, each)[0])(density.prior_draw(each))]
    )
    job, workers = partial(_population, density, draws), workers_for(inf) if repeatable else 1
    populations, calls = zip(*shared_out(job, rng.spawn(CHAINS), workers), strict=True)
    return Chains(np.array(populations), {}, sum(calls))


def _population(density: Density, draws: int, rng: np.random.Generator) -> tuple[Matrix, int]:
    """The final particles, and the number of simulations that they took."""
    space, calls = UnconstrainedDensity(density), 0
    everything, place = space.value(), space.points
    closeness = density.bound(density.blueprint.simulation.closeness)
    potentials = density.bound(density.blueprint.simulation.potentials)
    start = np.array([space.free(density.prior_draw(rng)) for _ in range(draws)])
    start += space.integer * rng.uniform(-0.5, 0.5, start.shape)
    # The kernel adds a fixed jitter to its covariance, so the units must not matter.
    centre = np.median(start, axis=0)
    unit = np.subtract(*np.quantile(start, [0.6, 0.4], axis=0)) / 100

    def prior(standard: Vector) -> float:
        free = centre + unit * standard
        height = everything(free)
        if density.blueprint.model.potentials and isfinite(height):
            return height - potentials(place(free))[0]
        return height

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
