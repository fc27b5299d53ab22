"""The sampler's machinery: diagnostics, the native path, short trajectories and forked chains."""

import warnings

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from arviz_stats.base import array_stats
from checks import assert_distribution, assert_mean, codes
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, stats

import bayes_vs_mle as bvm
from bayes_vs_mle.mcmc import preconditioned, strategy
from bayes_vs_mle.mcmc.convergence import ess_and_r_hat, median_error
from bayes_vs_mle.mcmc.nutpie_nuts import NutsSettings, Trajectory, nuts
from bayes_vs_mle.runtime import executor


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 999),
    chains=st.sampled_from([1, 4]),
    draws=st.integers(20, 400),
    memory=st.sampled_from([-0.8, 0.0, 0.6, 0.99]),
    tied=st.booleans(),
)
def test_diagnostics_are_arvizs(seed, chains, draws, memory, tied):
    noise = np.random.default_rng(seed).normal(size=(3, chains, draws))
    series = signal.lfilter([1], [1, -memory], noise)
    series = np.round(series) if tied else series
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = [
            array_stats.ess(series, method="bulk"),
            array_stats.ess(series, method="tail", prob=(0.05, 0.95)),
            array_stats.rhat(series),
        ]
    np.testing.assert_allclose(ess_and_r_hat(series), expected, rtol=1e-7)
    np.testing.assert_allclose(median_error(series), array_stats.mcse(series, method="median"))


def test_a_taped_density_gives_the_exact_posterior(monkeypatch):
    monkeypatch.setattr(preconditioned, "_LOADING_SECONDS", 0.0)
    with pm.Model() as model:
        pm.Binomial("k", 10, pm.Beta("b", 1, 1), observed=pm.Data("seen", 1))
        pm.Poisson("n", pm.Gamma("rate", 2, 1), observed=[0, 3])
        pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=pm.Data("ys", [2.0]))
    fit = bvm.fit_posterior(model)
    assert_distribution(fit, "b", stats.beta(2, 10))
    assert_distribution(fit, "rate", stats.gamma(5, scale=1 / 3))
    assert_distribution(fit, "mu", stats.norm(1, 0.5**0.5))


def test_a_nearly_normal_posterior_takes_one_gradient_a_draw():
    with pm.Model() as model:
        pm.Poisson("n", pm.Gamma("rate", 1, 1, shape=3), observed=[300, 500, 900])
    fit = bvm.fit_posterior(model)
    assert fit.draws["sample_stats"]["n_steps"].max() == 1
    for at, count in enumerate([300, 500, 900]):
        assert_distribution(fit, f"rate[{at}]", stats.gamma(count + 1, scale=0.5))


@pytest.mark.parametrize("others", [0, 7])
def test_a_narrow_peak_on_a_broad_base_keeps_its_base(others):
    with pm.Model() as model:
        pm.NormalMixture("y", [0.9, 0.1], mu=pm.Flat("x"), sigma=[1, 8], observed=0.0)
        if others:
            pm.Normal("z", pm.Flat("others", shape=others), 1, observed=np.zeros(others))
    beyond = 0.2 * stats.norm.sf(5 / 8)
    assert_mean(bvm.fit_posterior(model), "x", beyond, lambda draws: abs(draws) > 5)


def test_a_trajectory_that_is_too_short_is_given_up(monkeypatch):
    monkeypatch.setattr(strategy.PreconditionedDensity, "is_near_normal", lambda _: True)
    monkeypatch.setattr(strategy.PreconditionedDensity, "has_light_tails", lambda _: True)
    monkeypatch.setattr(strategy.PreconditionedDensity, "departure", lambda _: 0.0)
    with pm.Model() as model:
        pm.Poisson("n", pm.Gamma("rate", 0.5, 1, shape=12), observed=np.zeros(12))
    fit = bvm.fit_posterior(model)
    assert fit.draws["sample_stats"]["n_steps"].max() > 1
    assert_distribution(fit, "rate[3]", stats.gamma(0.5, scale=0.5))


def test_a_sampler_with_no_peak_to_start_from_leaves_an_impossible_start():
    waits = np.array([3.0, 7.0, 40.0])
    with pm.Model() as model:
        period = pm.Pareto("period", 2, 1)
        noise = pm.Laplace("noise", 0, pm.HalfNormal("spread"), shape=2)
        pm.Normal("y", noise, 1, observed=[0.3, -1.0])
        pm.Uniform("wait", 0, period, observed=waits)
        pm.Deterministic("log_period", pt.log(period))
    result = bvm.compare(model)
    assert "improper_posterior" not in codes(result)
    assert_mean(result.posterior, "log_period", np.log(40) + 1 / 5)


def test_forked_chains_are_those_of_one_process(monkeypatch):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=[0.2, 1.1, -0.4, 2.0])
    found = []
    for workers in (1, 2 if executor.can_fork() else 1):
        monkeypatch.setattr(strategy, "workers_for", lambda _, count=workers: count)
        found.append(bvm.fit_posterior(model).sampling.values)
    np.testing.assert_array_equal(*found)


def test_rejection_repeats_no_noise_of_a_simulator_with_its_own_generator():
    own, seen = np.random.default_rng(1), set()
    with pm.Model() as model:
        pm.Simulator(
            "y", lambda rng, mu, size: own.normal(0, 1, size), pm.Normal("mu"), observed=[0.0]
        )
    bvm.rejection_abc(model, [1.0], summary=lambda y: seen.add(y[0]) or y[0], simulations=10_000)
    assert len(seen) == 10_001


@pytest.mark.parametrize("groups", [4, 320])  # The larger preconditioner is sparse.
def test_effects_and_a_forecast_are_preconditioned_together(groups):
    y = np.resize([1.0, -0.5, 2.0, 0.7], groups)
    with pm.Model() as model:
        mu = pm.Flat("mu")
        pm.Normal("y", pm.Normal("u", mu, 1, shape=groups), 1, observed=y)
        pm.Gumbel("next", mu, 2)
    fit = bvm.fit_posterior(model)
    assert_distribution(fit, "mu", stats.norm(0.8, (2 / groups) ** 0.5))
    assert_mean(fit, "next", 0.8 + 2 * np.euler_gamma)


def test_many_integers_get_pymcs_compound_step():
    with pm.Model() as model:
        pm.Normal("y", pm.Bernoulli("z", 0.3, shape=9), 1, observed=np.full(9, 1.5))
    fit = bvm.fit_posterior(model)
    assert fit.attempts[-1].step == "PyMC's compound step"
    assert_mean(fit, "z[4]", 0.3 * np.e / (0.7 + 0.3 * np.e))


def test_an_error_in_a_callback_comes_back_whole():
    def log_density(point):
        if abs(point[0]) > 1:
            raise KeyError("outside the table")
        return -point @ point / 2, -point

    settings = NutsSettings(Trajectory(0.8), draws=200, tune=20, most_calls=10_000)
    with pytest.raises(KeyError, match="outside the table"):
        nuts(log_density, np.zeros((1, 1)), settings, np.random.default_rng(0))
