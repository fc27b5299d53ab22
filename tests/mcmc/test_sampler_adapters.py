"""Contracts with nutpie's and PyMC's internals, and the routes taken when they break."""

import subprocess
import sys

import numpy as np
import nutpie
import pymc as pm
import pytest
from checks import assert_distribution
from scipy import stats

import bayes_vs_mle as bvm
from bayes_vs_mle.mcmc import nutpie_native, nutpie_nuts, preconditioned, pymc_smc
from bayes_vs_mle.mcmc.pymc_steps import slice_sample


@pytest.fixture
def contracts():
    """They are tested once in a process, so a test that breaks one must have them tested again."""
    checks = nutpie_nuts.has_internals, nutpie_native.accepts_native
    for check in checks:
        check.cache_clear()
    yield checks
    for check in checks:
        check.cache_clear()


def assert_exact_posterior():
    with pm.Model() as model:
        pm.Poisson("n", pm.Gamma("rate", 1, 1), observed=300)
    assert_distribution(bvm.fit_posterior(model), "rate", stats.gamma(301, scale=0.5))


def test_nutpie_still_has_the_internals_that_are_used(contracts):
    assert [check() for check in contracts] == [True, True]


@pytest.mark.falls_back
@pytest.mark.parametrize("keyword", ["exact_normal_trajectory", "return_raw_trace"])
def test_nuts_runs_through_the_documented_interface(keyword, contracts, monkeypatch):
    sample = nutpie.sample

    def changed(*arguments, **keywords):
        if keyword in keywords:
            raise AttributeError(keyword)
        return sample(*arguments, **keywords)

    monkeypatch.setattr(nutpie, "sample", changed)
    assert_exact_posterior()


@pytest.mark.falls_back
def test_a_tape_is_called_from_python_if_nutpies_model_changes(contracts, monkeypatch):
    monkeypatch.setattr(preconditioned, "_LOADING_SECONDS", 0.0)
    monkeypatch.delattr(nutpie.compile_pymc, "CompiledPyMCModel")
    assert_exact_posterior()


def test_the_slice_sampler_draws_alike_with_and_without_its_shortcut(monkeypatch):
    def draws():
        starts = np.zeros((1, 2))
        return slice_sample(lambda x: -x @ x / 2, starts, 50, np.random.default_rng(0)).points

    class Stubborn(pm.Slice):
        def __setattr__(self, name, value):
            if name != "logp" or not hasattr(self, name):
                super().__setattr__(name, value)

    quick = draws()
    monkeypatch.setattr(pm, "Slice", Stubborn)
    np.testing.assert_array_equal(draws(), quick)


@pytest.mark.parametrize("broken", [False, pytest.param(True, marks=pytest.mark.falls_back)])
def test_sequential_monte_carlo_by_either_route(broken, monkeypatch):
    if broken:
        monkeypatch.setattr(pymc_smc._Kernel, "_reset_state", None)
    with pm.Model() as model:
        mean = pm.Normal("a")
        pm.Simulator("y", lambda rng, a, size: rng.normal(a, 1, size), mean, observed=[3.0])
    # The kernel of width 1 adds its variance to the noise's.
    assert_distribution(bvm.fit_posterior(model), "a", stats.norm(1, (2 / 3) ** 0.5))


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_the_diagnostics_start_no_thread_that_could_hang_a_fork():
    script = """
import os, numpy as np
from bayes_vs_mle.mcmc.convergence import ess_and_r_hat
before = len(os.listdir("/proc/self/task"))
ess_and_r_hat(np.random.default_rng(0).normal(size=(3, 4, 600)))
print(len(os.listdir("/proc/self/task")) - before)
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) <= 0
