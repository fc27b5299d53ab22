"""Blocks of effects that are not normal, against closed forms and dense grids."""

import re

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from checks import assert_mean, close, codes
from scipy import optimize, special, stats

import bayes_vs_mle as bvm
from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.marginal.quadrature import Quadrature
from bayes_vs_mle.mcmc import geometry, preconditioned
from bayes_vs_mle.model import verified_density

RNG = np.random.default_rng(4)
PAIRS = RNG.random((120, 3)) < special.expit(RNG.normal(-1, 3, (120, 1)))


def few_trials():
    with pm.Model() as model:
        eta = pm.Flat("a") + pm.HalfFlat("s") * pm.Normal("z", shape=120)
        pm.Bernoulli("y", logit_p=eta[np.repeat(np.arange(120), 3)], observed=PAIRS.ravel())
    return model


def few_trials_exactly(a, s):
    eta, hits = a + s * (nodes := np.linspace(-8, 8, 1601)), PAIRS.sum(axis=1, keepdims=True)
    logs = hits * eta - 3 * np.logaddexp(0, eta) + stats.norm.logpdf(nodes) + np.log(0.01)
    return special.logsumexp(logs, axis=1).sum()


def test_few_binary_trials_are_integrated_exactly():
    known = optimize.minimize(lambda p: -few_trials_exactly(*p), [0, 2])
    fit = bvm.fit_mle(few_trials())
    assert fit.log_likelihood == close(-known.fun, 0, 1e-4)
    assert [fit["a"].value, fit["s"].value] == close(list(known.x), 2e-4)
    for limit in (fit["s"].low, fit["s"].high):
        profile = optimize.minimize_scalar(lambda a, s=limit: -few_trials_exactly(a, s))
        assert profile.fun - known.fun == close(1.920729, 0, 2e-3)
    assert codes(fit) == {"latent_integrated"}


def test_the_bias_of_the_laplace_approximation_is_reported():
    fit, exact = bvm.fit_mle(few_trials(), integration="laplace"), bvm.fit_mle(few_trials())
    (finding,) = (each for each in fit.findings if each.code == "approximation_bias")
    label, side, size = re.search(r"(\w+) is too (\w+) by roughly (\S+)", finding.message).groups()
    shift = (exact[label].value - fit[label].value) / fit[label].error
    assert float(size) * (1 if side == "low" else -1) == close(shift, 0.5)


def test_gamma_effects_give_the_negative_binomial():
    counts = RNG.negative_binomial(1.5, 0.3, 80)
    with pm.Model() as model:
        shape = pm.HalfFlat("k")
        pm.Poisson(
            "y", pm.Gamma("rate", shape, shape / pm.HalfFlat("m"), shape=80), observed=counts
        )
    fit = bvm.fit_mle(model)
    known = optimize.minimize_scalar(
        lambda k: -stats.nbinom.logpmf(counts, k, k / (k + counts.mean())).sum(), bounds=(0.1, 9)
    )
    assert [fit["k"].value, fit["m"].value] == close([known.x, counts.mean()], 2e-4)
    assert fit.log_likelihood == close(-known.fun, 0, 1e-4)


def test_cauchy_effects_give_the_voigt_profile():
    y = 2 * RNG.standard_cauchy(25) + RNG.normal(size=25)
    with pm.Model() as model:
        pm.Normal("y", pm.Cauchy("u", 0, pm.HalfFlat("s"), shape=25), 1, observed=y)
    fit = bvm.fit_mle(model)

    def cost(s):
        return -np.log(special.voigt_profile(y, 1, s)).sum()

    known = optimize.minimize_scalar(cost, bounds=(0.1, 9))
    assert fit["s"].value == close(known.x, 1e-3)
    assert cost(fit["s"].low) - known.fun == close(1.920729, 0, 5e-3)


@pytest.fixture(scope="module")
def slopes():
    """Blocks of two effects, and one more with a single one."""
    x, y = np.linspace(-1, 1, 5), RNG.poisson(1.5, (7, 5))
    with pm.Model() as model:
        a, s, r = pm.Normal("a"), pm.HalfNormal("s"), pm.Normal("r")
        u, v = pm.Normal("u", 0, s, shape=(7, 1)), pm.Normal("v", shape=(6, 1))
        slope = pt.concatenate([r * u[:6] + s * v, np.zeros((1, 1))])
        pm.NegativeBinomial("y", pt.exp(a + u + slope * x), 3 * s, observed=y)

    def exact(a, s, r):
        z = np.linspace(-7, 7, 141)
        u, v = s * z[:, None, None, None], z[:, None, None]
        mean = np.exp(a + u + (r * u + s * v) * x * (np.arange(7) < 6)[:, None])
        logs = stats.nbinom.logpmf(y, 3 * s, 3 * s / (3 * s + mean)).sum(axis=-1)
        weights = 0.1 * stats.norm.pdf(z)
        return np.log(np.einsum("i,j,ijk->k", weights, weights, np.exp(logs))).sum()

    return Marginal(verified_density(model, latent=["u", "v"]), "mle"), exact


def test_blocks_of_two_match_a_grid(slopes):
    (marginal, exact), point = slopes, np.array([0.2, 0.9, 0.4])
    assert marginal.at(point).objective.value(point) == close(exact(*point), 0, 1e-4)


@pytest.mark.parametrize("rung", [0, 1, 2])
def test_the_gradient_is_that_of_the_value_however_few_the_nodes(slopes, rung):
    rule, point = (
        Quadrature(slopes[0].integrator._laplace, rung),
        slopes[0].fill(np.array([0.2, 0.9, 0.4])),
    )
    steps = 1e-4 * np.eye(len(point))[slopes[0].kept]
    expected = [(rule.value(point + h) - rule.value(point - h)) / 2e-4 for h in steps]
    assert rule.value_and_gradient(point)[1][slopes[0].kept] == close(expected, 1e-5, 1e-6)


@pytest.mark.parametrize("native", [False, True])
def test_the_posterior_under_partial_centring(native, monkeypatch):
    monkeypatch.setattr(preconditioned, "_LOADING_SECONDS", 0.0 if native else np.inf)
    trials, hits = np.array([3, 5, 400, 900, 2, 300]), np.array([0, 4, 110, 600, 2, 30])
    with pm.Model() as model:
        eta = pm.Deterministic("eta", pm.HalfNormal("s", 2) * pm.Normal("z", shape=6))
        pm.Binomial("y", trials, logit_p=eta, observed=hits)
    s, eta = np.linspace(0.02, 8, 400)[:, None, None], np.linspace(-25, 25, 2001)[:, None]
    joint = stats.norm.pdf(eta, 0, s) * stats.binom.pmf(hits, trials, special.expit(eta))
    weights = joint.sum(axis=1).prod(axis=1) * stats.norm.pdf(s.ravel(), 0, 2)
    first = (joint[..., 0] @ eta.ravel()) / joint[..., 0].sum(axis=1) / s.ravel()
    fit = bvm.fit_posterior(model)
    assert_mean(fit, "s", np.average(s.ravel(), weights=weights))
    assert_mean(fit, "z[0]", np.average(first, weights=weights))
    assert not codes(fit)
    assert sum(each.evaluations for each in fit.attempts) < 100_000


def test_a_peak_that_cannot_share_the_chain_is_reported(monkeypatch):
    monkeypatch.setattr(geometry, "_MOST_SHARED", 5)
    with pm.Model() as model:
        eta = pm.Normal("a") ** 2 + pm.Normal("u", 0, pm.HalfNormal("s", 0.2), shape=8)
        pm.Poisson("y", pt.exp(eta), observed=[50, 60, 45, 70, 52, 61, 40, 58])
    assert "sampler_unreliable" in codes(bvm.fit_posterior(model))
