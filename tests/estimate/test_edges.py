"""Scale, bounds, moving supports and kinks."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from checks import (
    assert_distribution,
    assert_mean,
    assert_quantiles,
    close,
    codes,
    limits,
    scale_parameter,
)
from scipy import optimize, stats

import bayes_vs_mle as bvm


def test_tiny_units():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), scale_parameter("sigma"), observed=np.arange(1, 6) * 1e-15)
    result = bvm.compare(model)
    mu, sigma = result.mle["mu"], result.mle["sigma"]
    assert [mu.value, mu.error, sigma.value] == close([3e-15, 0.4**0.5 * 1e-15, 2**0.5 * 1e-15])
    assert_distribution(result.posterior, "mu", stats.t(4, 3e-15, np.sqrt(0.5) * 1e-15))
    assert codes(result) == set()


def test_mixed_units():
    with pm.Model() as model:
        pm.Normal("a", pm.Flat("f"), 1e-15, observed=3e-15)
        pm.Normal("b", pm.Flat("g"), 1, observed=2)
    assert [estimate.error for estimate in bvm.fit_mle(model).values()] == close([1e-15, 1])


def test_large_offset():
    with pm.Model() as model:
        pm.Normal(
            "y", pm.Flat("a") + pm.Flat("b") * (60000 + np.arange(5)), 1, observed=[1, 3, 2, 5, 4]
        )
    result = bvm.compare(model)
    assert [result.mle["a"].value, result.mle["b"].value, result.mle["b"].error] == close(
        [-47998.6, 0.8, 0.316228]
    )
    assert_distribution(result.posterior, "b", stats.norm(0.8, 0.316228))
    assert result.findings == ()


def test_nearly_collinear_columns():
    data = sm.datasets.longley.load_pandas()
    design = sm.add_constant(data.exog).to_numpy()
    with pm.Model() as model:
        pm.Normal("y", design @ pm.Flat("b", shape=7), pm.HalfFlat("s"), observed=data.endog)
    fit, known = bvm.fit_mle(model), sm.OLS(data.endog, design).fit(method="qr")
    assert [fit[f"b[{i}]"].value for i in range(7)] == close(list(known.params), 1e-7)
    assert [fit[f"b[{i}]"].error for i in range(7)] == close(list(known.bse * np.sqrt(9 / 16)))
    assert fit.findings == ()


def test_a_long_curved_valley_from_a_far_start():
    x, truth = np.linspace(50, 125, 16), [0.0056, 6181.0, 345.0]
    y = truth[0] * np.exp(truth[1] / (x + truth[2])) + np.random.default_rng(0).normal(0, 2, 16)
    known = optimize.least_squares(
        lambda b: y - b[0] * np.exp(b[1] / (x + b[2])), truth, method="lm", xtol=1e-15, ftol=1e-15
    )
    with pm.Model() as model:
        b = pm.Flat("b", shape=3)
        pm.Normal("y", b[0] * pt.exp(b[1] / (x + b[2])), pm.HalfFlat("s"), observed=y)
    fit = bvm.fit_mle(model, start={"b": [2, 4e5, 2.5e4]})
    assert [fit[f"b[{i}]"].value for i in range(3)] == close(list(known.x))
    assert fit.findings == ()


@pytest.mark.parametrize(("shape", "code"), [(1, "at_boundary"), (0.5, "no_maximum")])
def test_zero_successes(shape, code):
    with pm.Model() as model:
        pm.Binomial("k", 10, pm.Beta("b", shape, shape), observed=0)
    result = bvm.compare(model)
    assert [result.mle["b"].value, *limits(result.mle["b"])] == close([0, 0, 0.174753])
    assert (codes(result.mle), codes(result.map)) == ({"at_boundary"}, {code})
    assert_distribution(result.posterior, "b", stats.beta(shape, 10 + shape))


def test_physical_bound():
    with pm.Model() as model:
        pm.Normal("y", pm.HalfFlat("t"), 1, observed=-0.5)
    result = bvm.compare(model)
    assert [result.mle["t"].value, *limits(result.mle["t"])] == close([0, 0, 1.522735])
    assert_mean(result.posterior, "t", 0.641078)
    assert codes(result) == {"at_boundary"}


def test_a_bound_set_by_the_prior_is_named():
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("mu", 2, 5), 1, observed=[0.1, -0.3, 0.2])
    fit = bvm.fit_mle(model)
    assert fit["mu"].value == 2
    assert "prior's range" in fit.findings[0].message


def test_simplex():
    with pm.Model() as model:
        pm.Multinomial("y", 16, pm.Dirichlet("p", np.ones(5)), observed=[10, 0, 5, 1, 0])
    result, shares = bvm.compare(model), np.array([10, 0, 5, 1, 0]) / 16
    assert [estimate.value for estimate in result.mle.values()] == close(list(shares))
    assert [result.mle[f"p[{i}]"].error for i in (0, 2, 3)] == close(
        list(np.sqrt(shares * (1 - shares) / 16)[[0, 2, 3]])
    )
    assert result.mle.findings[0].labels == ("p[1]", "p[4]")
    assert limits(result.mle["p[4]"]) == close([0, -np.expm1(-1.92073 / 16)], 1e-4)
    assert_distribution(result.posterior, "p[2]", stats.beta(6, 15))


def test_ordered_values_that_tie():
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        pm.Normal(
            "y", pm.Flat("m", shape=3, transform=ordered, initval=[0, 1, 2]), 1, observed=[1, 3, 2]
        )
    fit = bvm.fit_mle(model)
    assert [estimate.value for estimate in fit.values()] == close([1, 2.5, 2.5])
    assert fit["m[1]"].value == fit["m[2]"].value
    assert codes(fit) == {"at_boundary"}


@pytest.mark.parametrize(("waits", "start"), [([1.0], None), ([2, 3.5, 7, 8], {"w": 500})])
def test_a_moving_support_is_calibrated(waits, start):
    with pm.Model() as model:
        pm.Uniform("t", 0, scale_parameter("w"), observed=waits)
    result, top, count = bvm.compare(model, start=start), max(waits), len(waits)
    assert result.mle["w"].value == result.map["w"].value == top
    assert np.isnan(result.mle["w"].error)
    assert limits(result.mle["w"]) == close([top, top * 20 ** (1 / count)], 0.01)
    assert_distribution(result.posterior, "w", stats.pareto(count, scale=top))
    assert ("heavy_tail" in codes(result)) == (count == 1)
    assert np.isnan(result.posterior.summary.loc["w", "mean"]) == (count == 1)


def test_box_with_unknown_centre_and_width():
    values = np.random.default_rng(0).uniform(3e6, 3e6 + 4, 30)
    with pm.Model() as model:
        centre, width = pm.Flat("c"), scale_parameter("w")
        pm.Uniform("x", centre - width / 2, centre + width / 2, observed=values)
    result, span, middle = bvm.compare(model), np.ptp(values), (values.min() + values.max()) / 2
    assert [result.mle["c"].value, result.mle["w"].value] == close([middle, span], 0, 1e-8)
    assert result.mle["c"].high - middle == close(span / 2 * (20 ** (1 / 29) - 1), 0.1)
    assert_quantiles(
        result.posterior, "w", {p: span / stats.beta(29, 2).isf(p) for p in (0.1, 0.5, 0.9)}
    )
    assert codes(result) == {"at_boundary"}


def test_pareto_threshold():
    values = 2 * (1 + np.random.default_rng(0).pareto(3, 40))
    with pm.Model() as model:
        pm.Pareto("x", pm.HalfFlat("alpha"), pm.HalfFlat("m"), observed=values)
    fit, alpha = bvm.fit_map(model), 1 / np.log(values / values.min()).mean()
    assert [fit["m"].value, fit["alpha"].value, fit["alpha"].error] == close(
        [values.min(), alpha, alpha / np.sqrt(40)]
    )


def test_least_absolute_deviations():
    data = sm.datasets.stackloss.load_pandas()
    with pm.Model() as model:
        mean = sm.add_constant(data.exog).to_numpy() @ pm.Flat("b", shape=4)
        pm.Laplace("y", mean, pm.HalfFlat("s"), observed=data.endog)
    fit = bvm.fit_mle(model)
    assert [fit[f"b[{i}]"].value for i in range(4)] == close(
        [-39.689855, 0.831884, 0.573913, -0.060870]
    )
    assert codes(fit) == {"not_smooth"}
    assert fit["b[1]"].low < 0.83 < fit["b[1]"].high


@pytest.mark.parametrize("by_hand", [False, True])
def test_quantile_regression(by_hand):
    rng = np.random.default_rng(1)
    design = sm.add_constant(rng.normal(size=61))
    y = design @ [1, 2] + rng.normal(size=61)
    with pm.Model() as model:
        mean = design @ pm.Flat("b", shape=2)
        if by_hand:
            miss = y - mean
            pm.Potential("loss", -pt.switch(miss > 0, 0.8 * miss, -0.2 * miss))
        else:
            pm.AsymmetricLaplace("y", q=0.8, mu=mean, b=1, observed=y)
    known = optimize.linprog(-y, A_eq=design.T, b_eq=[0, 0], bounds=(-0.2, 0.8))
    assert [e.value for e in bvm.fit_mle(model).values()] == close(
        list(-known.eqlin.marginals), 1e-8
    )


def test_the_median_of_an_even_sample_is_not_unique():
    with pm.Model() as model:
        pm.Laplace("y", pm.Flat("m"), 1, observed=[1, 2, 4, 7])
    result = bvm.compare(model)
    assert 2 <= result.mle["m"].value <= 4
    assert codes(result) == {"not_unique"}
