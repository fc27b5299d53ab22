"""Random effects and missing values are integrated out."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from checks import assert_mean, close, codes
from scipy import optimize, special, stats

import bayes_vs_mle as bvm

GROUPS = [-3, -1, 1, 3]


def hierarchy(centred):
    with pm.Model() as model:
        mu, tau = pm.Flat("mu"), pm.HalfNormal("tau", 5)
        means = (
            pm.Normal("theta", mu, tau, shape=4) if centred else mu + tau * pm.Normal("z", shape=4)
        )
        pm.Normal("y", means, 1, observed=GROUPS)
    return model


@pytest.mark.parametrize("centred", [True, False])
def test_hierarchy(centred):
    fit = bvm.fit_mle(hierarchy(centred))
    assert [fit["mu"].value, fit["tau"].value] == close([0, 2], abs=1e-7)
    assert codes(fit) == {"latent_integrated"}


def test_an_empty_list_maximises_over_everything():
    assert codes(bvm.fit_mle(hierarchy(centred=False), latent=[])) == {"not_unique"}


def test_the_hierarchys_posterior_matches_quadrature():
    tau = np.linspace(0, 40, 4001)
    weights = stats.halfnorm(scale=5).pdf(tau) * (1 + tau**2) ** -1.5 * np.exp(-10 / (1 + tau**2))
    fit = bvm.fit_posterior(hierarchy(centred=True))
    assert_mean(fit, "tau", np.average(tau, weights=weights))
    assert codes(fit) == set()


def test_random_intercepts_and_slopes_match_statsmodels():
    rng = np.random.default_rng(2)
    group, x = np.repeat(np.arange(15), 8), np.tile(np.arange(8.0), 15)
    effects = rng.normal([250, 10], [25, 6], (15, 2))[group]
    y = effects[:, 0] + effects[:, 1] * x + rng.normal(0, 20, 120)
    with pm.Model() as model:
        a = pm.Normal("a", pm.Flat("a0"), pm.HalfFlat("sa"), shape=15)
        b = pm.Normal("b", pm.Flat("b0"), pm.HalfFlat("sb"), shape=15)
        pm.Normal("y", a[group] + b[group] * x, pm.HalfFlat("s"), observed=y)
    slopes = sm.regression.mixed_linear_model.VCSpec(["b"], [[["x"]] * 15], [[x[:8, None]] * 15])
    known = sm.MixedLM(y, sm.add_constant(x), group, np.ones((120, 1)), slopes).fit(
        reml=False, gtol=1e-9
    )
    fit = bvm.fit_mle(model, profile=False)
    assert fit.log_likelihood == close(known.llf, 1e-8)
    assert [fit[name].value for name in ("a0", "b0", "sb", "s")] == close(
        [*known.fe_params, known.vcomp[0] ** 0.5, known.scale**0.5], 1e-4
    )


def test_two_thousand_poisson_groups_match_quadrature():
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.exp(2 + rng.normal(0, 0.6, (2000, 1))), (2000, 4))
    with pm.Model() as model:
        effect = pm.Normal("u", 0, pm.HalfFlat("tau"), shape=2000)
        pm.Poisson("y", pt.exp(pm.Flat("a") + effect[:, None]), observed=counts)
    nodes, totals = np.linspace(-6, 6, 401), counts.sum(axis=1, keepdims=True)

    def cost(parameters):
        rates = parameters[0] + parameters[1] * nodes
        return -special.logsumexp(totals * rates - 4 * np.exp(rates) - nodes**2 / 2, axis=1).sum()

    known, fit = optimize.minimize(cost, [2, 0.6], method="Nelder-Mead").x, bvm.fit_mle(model)
    assert [fit["a"].value, fit["tau"].value] == close(list(known), 0, 2e-4)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_missing_values_do_not_shrink_the_scatter():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), pm.HalfFlat("sigma"), observed=[1, 2, 3, np.nan, np.nan])
    assert bvm.fit_mle(model)["sigma"].value == close(0.816497)


def test_past_the_limit_the_optima_are_withheld_with_the_reason():
    with pm.Model() as model:
        effects = pm.Normal("u", 0, pm.HalfNormal("q"), shape=300)
        pm.Normal("y", pt.logsumexp(effects), 1, observed=[6.0, 7.0])
    fit = bvm.fit_mle(model)
    assert np.isnan(fit["q"].value)
    assert "300 of them enter one term" in fit.findings[0].message


def test_the_posterior_survives_when_the_optima_are_withheld():
    with pm.Model() as model:
        count = pm.Poisson("n", pm.Gamma("rate", 4, 1), shape=3)
        pm.Binomial("y", count, 0.5, observed=[0, 2, 1])
    result = bvm.compare(model)
    assert np.isnan(result.map["rate"].value)
    assert "no fixed bounds" in result.map.findings[0].message
    assert_mean(result.posterior, "rate", 7 / 2.5)


def test_correlated_effects_that_collapse_onto_a_line():
    rng = np.random.default_rng(3)
    group, x = np.repeat(np.arange(12), 6), np.tile(np.arange(6.0), 12)
    y = rng.normal(size=12)[group] * (1 + 0.3 * x) + rng.normal(size=72)
    with pm.Model() as model:
        root, _, _ = pm.LKJCholeskyCov("c", n=2, eta=1, sd_dist=pm.HalfNormal.dist(5))
        u = pm.MvNormal("u", pm.Flat("b", shape=2), chol=root, shape=(12, 2))
        pm.Normal("y", u[group, 0] + u[group, 1] * x, pm.HalfFlat("s"), observed=y)

    def cost(p):
        line = p[0] + p[1] * x[:6]
        spread = np.outer(line, line) + p[4] ** 2 * np.eye(6)
        return (
            -stats.multivariate_normal(p[2] + p[3] * x[:6], spread).logpdf(y.reshape(12, 6)).sum()
        )

    fit = bvm.fit_mle(model, profile=["c_corr[0, 1]"])
    assert fit.log_likelihood == close(-optimize.minimize(cost, [1, 0.3, 0, 0, 1]).fun, 1e-8)
    assert fit["c_corr[0, 1]"].low < 0.9 < fit["c_corr[0, 1]"].value == close(1)
    assert codes(fit) == {"at_boundary", "latent_integrated"}
