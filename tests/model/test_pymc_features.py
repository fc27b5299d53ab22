"""The rest of PyMC, against SciPy, statsmodels and iminuit."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from checks import assert_distribution, assert_mean, close, codes, limits, scale_parameter
from iminuit import Minuit
from scipy import optimize, stats

import bayes_vs_mle as bvm
from bayes_vs_mle.model.reading import read_density


def values_of(fit):
    return [estimate.value for estimate in fit.estimates.values()]


def maximum(log_likelihood, start):
    options = {"xatol": 1e-9, "fatol": 1e-12}
    return list(
        optimize.minimize(
            lambda p: -log_likelihood(*p), start, method="Nelder-Mead", options=options
        ).x
    )


def test_integer_parameter():
    with pm.Model() as model:
        pm.Binomial("y", pm.DiscreteUniform("n", 7, 100), 0.3, observed=7)
    result, n = bvm.compare(model), np.arange(7, 101)
    likelihood = stats.binom.pmf(7, n, 0.3)
    inside = n[likelihood >= likelihood.max() * np.exp(-1.92073)]
    assert result.mle["n"].value == result.map["n"].value == 23
    assert limits(result.mle["n"]) == [inside.min(), inside.max()]
    assert_mean(result.posterior, "n", np.average(n, weights=likelihood))


def test_change_point():
    rng = np.random.default_rng(0)
    counts = np.r_[rng.poisson(6, 30), rng.poisson(1, 40)]
    with pm.Model() as model:
        early = pm.DiscreteUniform("t", 1, 69) > np.arange(70)
        pm.Poisson(
            "y",
            pt.switch(early, pm.Exponential("a", 0.1), pm.Exponential("b", 0.1)),
            observed=counts,
        )

    def best(t):
        return sum(stats.poisson.logpmf(part, part.mean()).sum() for part in np.split(counts, [t]))

    t = max(range(1, 70), key=best)
    assert values_of(bvm.fit_mle(model)) == close([t, counts[:t].mean(), counts[t:].mean()])


def test_lkj_covariance():
    data = np.random.default_rng(0).multivariate_normal([0, 1], [[1, 0.6], [0.6, 2]], 40)
    with pm.Model() as model:
        root, _, _ = pm.LKJCholeskyCov("c", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
        pm.Deterministic("cov", root @ root.T)
        pm.MvNormal("y", pm.Normal("mu", 0, 5, shape=2), chol=root, observed=data)
    fit = bvm.fit_mle(model, profile=False)
    assert [fit[f"cov[{i}, {j}]"].value for i, j in np.ndindex(2, 2)] == close(
        list(np.cov(data.T, ddof=0).ravel())
    )
    assert fit.findings == ()


def test_censored_and_truncated():
    data = np.random.default_rng(0).normal(0.5, 1, 80)
    with pm.Model() as censored:
        pm.Censored(
            "y",
            pm.Normal.dist(pm.Flat("m"), pm.HalfFlat("s")),
            None,
            1,
            observed=np.minimum(data, 1),
        )
    with pm.Model() as truncated:
        pm.TruncatedNormal(
            "y", pm.Flat("m"), pm.HalfFlat("s"), lower=-0.5, observed=data[data > -0.5]
        )
    known = stats.norm.fit(stats.CensoredData.right_censored(np.minimum(data, 1), data > 1))
    assert values_of(bvm.fit_mle(censored)) == close(known, 1e-3)
    known = maximum(
        lambda m, s: stats.truncnorm.logpdf(data[data > -0.5], (-0.5 - m) / s, np.inf, m, s).sum(),
        [0, 1],
    )
    assert values_of(bvm.fit_mle(truncated)) == close(known)


def test_a_flood_levels_profile_matches_minos():
    floods, gumbel = stats.genextreme(-0.2, 90, 40).rvs(100, random_state=1), -np.log(0.99)

    def logp(value, m, s, xi):
        t = 1 + xi * (value - m) / s
        return pt.switch(t > 0, -pt.log(s) - (1 + 1 / xi) * pt.log(t) - t ** (-1 / xi), -np.inf)

    with pm.Model() as model:
        m, s, xi = pm.Flat("m"), pm.HalfFlat("s"), pm.Normal("xi")
        pm.Deterministic("level", m + s / xi * (gumbel**-xi - 1))
        pm.CustomDist("y", m, s, xi, logp=logp, observed=floods)

    def cost(level, s, xi):
        return (
            -2 * stats.genextreme.logpdf(floods, -xi, level - s / xi * (gumbel**-xi - 1), s).sum()
        )

    fit = bvm.fit_mle(model)
    peer = Minuit(cost, *(fit[name].value for name in ("level", "s", "xi")))
    peer.tol, peer.strategy = 1e-5, 2
    errors = peer.migrad().minos("level", cl=0.95).merrors
    for name, error in errors.items():
        assert limits(fit[name]) == close(
            [peer.values[name] + error.lower, peer.values[name] + error.upper], 2e-3
        )
    assert fit.findings == ()


def test_scan():
    rng = np.random.default_rng(0)
    y = np.cumsum(rng.normal(0, 0.3, 80)) + rng.normal(size=80)
    with pm.Model() as model:
        level = pytensor.scan(
            lambda seen, level, gain: level + gain * (seen - level),
            sequences=[pt.as_tensor(y[:-1])],
            outputs_info=[pt.zeros((), "float64")],
            non_sequences=[pm.Beta("gain", 1, 1)],
            return_updates=False,
        )
        pm.Normal("y", level, 1, observed=y[1:])

    def log_likelihood(gain):
        levels = pd.Series([0, *y[:-1]]).ewm(alpha=gain, adjust=False).mean()[1:]
        return -((y[1:] - levels) ** 2).sum() / 2

    assert values_of(bvm.fit_mle(model)) == close(maximum(log_likelihood, [0.3]))


def test_marginal_gaussian_process():
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 10, 30))
    y = np.sin(x) + rng.normal(0, 0.2, 30)
    with pm.Model() as model:
        kernel = pm.HalfNormal("eta", 2) ** 2 * pm.gp.cov.ExpQuad(1, pm.Gamma("length", 2, 1))
        pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x[:, None], y, pm.HalfNormal("s"))

    def log_likelihood(eta, length, s):
        covariance = eta**2 * np.exp(-0.5 * (np.subtract.outer(x, x) / length) ** 2)
        return stats.multivariate_normal(cov=covariance + (s**2 + 1e-6) * np.eye(30)).logpdf(y)

    fit = bvm.fit_mle(model)
    assert values_of(fit) == close(maximum(log_likelihood, [1, 1, 0.2]), 1e-4)
    assert maximum(log_likelihood, [0.64, 0.63, 0.13])[1] == close(0.63, 0.01)
    assert codes(fit) == {"multimodal"}


def test_black_box_with_no_gradient():
    data = np.random.default_rng(0).normal(2, 1, 12)

    @pytensor.wrap_py(itypes=[pt.dscalar, pt.dscalar], otypes=[pt.dscalar])
    def log_likelihood(mu, sigma):
        return np.asarray(-12 * np.log(sigma) - 0.5 * np.sum((data - mu) ** 2) / sigma**2)

    with pm.Model() as model:
        pm.Potential("box", log_likelihood(pm.Flat("mu"), scale_parameter("sigma")))
    result = bvm.compare(model)
    assert values_of(result.mle) == close([data.mean(), data.std()])
    assert result.mle["mu"].error == close(data.std() / np.sqrt(12), 1e-4)
    assert_distribution(result.posterior, "mu", stats.t(11, data.mean(), stats.sem(data)))


def test_simulator_only():
    def simulate(rng, mu, size):
        return rng.normal(mu, 1, size)

    with pm.Model() as model:
        pm.Simulator(
            "y",
            simulate,
            pm.Normal("mu", 0, 10),
            sum_stat="mean",
            epsilon=0.2,
            observed=np.array([2.0, 3, 3, 4]),
        )
    result, precision = bvm.compare(model), 1 / (0.25 + 0.2**2)
    assert codes(result) == {"no_likelihood"}
    assert np.isnan(result.mle["mu"].value)
    assert_distribution(
        result.posterior,
        "mu",
        stats.norm(3 * precision / (precision + 0.01), (precision + 0.01) ** -0.5),
    )


@pytest.mark.parametrize("known_errors", [False, True])
def test_long_linear_models_match_statsmodels(known_errors):
    rng = np.random.default_rng(0)
    x, group, errors = (
        rng.normal(1e4, 1, (5000, 2)),
        rng.integers(3, size=5000),
        rng.uniform(1, 3, 5000),
    )
    y = x @ [1, -2] + group + 7 + errors * rng.normal(size=5000)
    with pm.Model(coords={"kind": ["a", "b", "c"]}) as model:
        mean = pm.Data("x", x) @ pm.Flat("b", shape=2) + pm.Flat("level", dims="kind")[group] + 7
        pm.Normal("y", mean, errors * (1 if known_errors else pm.HalfFlat("s")), observed=y)
    known = sm.WLS(y - 7, np.c_[x, np.eye(3)[group]], errors**-2).fit(method="qr")
    fit = bvm.fit_mle(model)
    assert values_of(fit)[:5] == close(list(known.params), 1e-7)
    assert fit["level[c]"].error == close(
        known.bse[4] * np.sqrt(1 / known.scale if known_errors else 4995 / 5000)
    )
    if not known_errors:
        assert fit.log_likelihood == close(known.llf, 1e-10)


def test_logistic_regression_matches_statsmodels():
    rng = np.random.default_rng(0)
    design = sm.add_constant(rng.normal(size=(400, 3)))
    y = rng.random(400) < 1 / (1 + np.exp(-design @ [0.3, 1, -1, 0]))
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=design @ pm.Normal("b", 0, 10, shape=4), observed=y)
    result, known = bvm.compare(model), sm.Logit(y, design).fit(disp=False)
    assert values_of(result.mle) == close(list(known.params))
    assert [estimate.error for estimate in result.mle.values()] == close(list(known.bse))
    assert result.findings == ()


def test_repeated_rows_match_statsmodels():
    rng = np.random.default_rng(0)
    group, dose = rng.integers(3, size=50_000), rng.integers(4, size=(50_000, 1)).astype(float)
    counts = rng.poisson(np.exp(0.3 * group + 0.2 * dose[:, 0]))
    with pm.Model() as model:
        rate = pt.exp(pm.Flat("level", shape=3)[group] + dose @ pm.Flat("b", shape=1))
        pm.Poisson("y", rate, observed=counts)
    fit = bvm.fit_mle(model)
    known = sm.Poisson(counts, np.c_[np.eye(3)[group], dose]).fit(disp=False)
    assert [*values_of(fit), fit.log_likelihood] == close([*known.params, known.llf], 1e-8, 1e-8)
    assert read_density(model).seconds < 1e-4
