"""Maxima at infinity, flat directions, several peaks and posteriors that do not exist."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from checks import assert_mean, assert_quantiles, close, codes, limits, scale_parameter
from scipy import optimize, stats

import bayes_vs_mle as bvm


def cauchy(values):
    with pm.Model() as model:
        pm.Cauchy("y", pm.Normal("x", 0, 20), 1, observed=values)
    return model


def test_separation_under_flat_priors_has_no_posterior():
    with pm.Model() as model:
        line = pm.Flat("a") + pm.Flat("b") * np.array([-2, -1, 1, 2])
        pm.Bernoulli("y", logit_p=line, observed=[0, 0, 1, 1])
    assert "improper_posterior" in codes(bvm.fit_posterior(model))


def test_saddle_at_the_start():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") * pm.Normal("b"), 1, observed=4)
    result = bvm.compare(model)
    assert abs(result.map["a"].value) == close(np.sqrt(3))
    assert result.map["a"].value == close(result.map["b"].value)
    assert (codes(result.mle), codes(result.map)) == ({"not_unique"}, {"multimodal"})
    assert_quantiles(result.posterior, "a", {0.5: 0})


def test_the_lesser_peak_is_passed_over():
    fit = bvm.fit_mle(cauchy([0, 9, 10, 11]))
    assert fit["x"].value == close(9.899508)
    assert fit.findings == ()


def test_equal_peaks():
    result = bvm.compare(cauchy([-3, 3]))
    assert abs(result.mle["x"].value) == close(np.sqrt(8))
    assert codes(result.mle) == codes(result.posterior) == {"multimodal"}
    assert_quantiles(result.posterior, "x", {0.5: 0})


def test_far_apart_peaks_get_their_weights():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 1, 4) ** 2, 0.5, observed=100)
    odds = stats.norm(1, 4).pdf(-10) / stats.norm(1, 4).pdf(10)
    assert_quantiles(bvm.fit_posterior(model), "x", {odds / (1 + odds): 0})


@pytest.mark.parametrize("free_widths", [False, True])
def test_mixture_labels(free_widths):
    with pm.Model() as model:
        widths = pm.HalfNormal("s", 2, shape=2) if free_widths else 1
        pm.NormalMixture(
            "y",
            [0.5, 0.5],
            pm.Normal("m", 0, 10, shape=2),
            widths,
            observed=[-5.5, -5, -4.5, 4.5, 5, 5.5],
        )
    fit = bvm.fit_mle(model)
    assert sorted([fit["m[0]"].value, fit["m[1]"].value]) == close([-5, 5])
    assert codes(fit) == {"multimodal"}
    if free_widths:
        assert fit["s[0]"].value == close(np.sqrt(1 / 6))


def test_a_frequency_among_many_aliases():
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 20, 60)
    with pm.Model() as model:
        wave = pm.HalfNormal("a", 3) * pt.sin(pm.Uniform("w", 0.1, 10) * t + pm.Uniform("p", -3, 3))
        pm.Normal("y", wave, 0.5, observed=1.5 * np.sin(3.7 * t + 1) + rng.normal(0, 0.5, 60))
    assert bvm.fit_mle(model)["w"].value == close(3.7, 0.01)


def test_separation():
    with pm.Model() as model:
        pm.Bernoulli(
            "y", logit_p=pm.Normal("b", 0, 2.5) * np.array([-2, -1, 1, 2]), observed=[0, 0, 1, 1]
        )
    mle = bvm.fit_mle(model)
    assert [mle["b"].value, *limits(mle["b"])] == close([np.inf, 0.328156, np.inf])
    assert codes(mle) == {"no_maximum"}
    assert bvm.fit_map(model)["b"].value == close(1.981277)


def test_a_determined_parameter_survives_quasi_separation():
    with pm.Model() as model:
        logit = pm.Flat("a") + pm.Flat("b") * np.repeat([0, 1], [5, 3])
        pm.Bernoulli("y", logit_p=logit, observed=[0, 0, 1, 1, 0, 0, 0, 0])
    fit = bvm.fit_mle(model)
    assert [fit["a"].value, fit["a"].error, fit["b"].value] == close(
        [np.log(2 / 3), np.sqrt(5 / 6), -np.inf], 1e-3
    )
    assert fit.findings[0].labels == ("b",)


def test_degrees_of_freedom_that_run_to_infinity():
    values = np.random.default_rng(0).uniform(-1, 1, 50)
    with pm.Model() as model:
        pm.StudentT(
            "y",
            nu=pm.Gamma("nu", 2, 0.1),
            mu=pm.Flat("mu"),
            sigma=pm.HalfFlat("s"),
            observed=values,
        )
    fit = bvm.fit_mle(model)
    assert [fit["nu"].value, fit["nu"].high] == [np.inf, np.inf]
    assert [fit["mu"].value, fit["s"].value] == close([values.mean(), values.std()], 1e-4)
    assert fit["mu"].high - fit["mu"].value == close(
        values.std() * np.sqrt(np.expm1(3.84146 / 50)), 1e-3
    )
    assert codes(fit) == {"no_maximum"}


def test_open_profile():
    with pm.Model() as model:
        pm.Normal("y", 1 - pt.exp(-pm.HalfFlat("k")), 0.2, observed=0.7)
    result = bvm.compare(model)
    assert [result.mle["k"].value, *limits(result.mle["k"])] == close([1.203973, 0.368180, np.inf])
    assert codes(result) == {"open_interval", "improper_posterior"}


def test_unbounded_likelihood():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), pm.HalfNormal("sigma"), observed=[1.5] * 3)
    result = bvm.compare(model)
    assert [result.mle["mu"].value, result.mle["sigma"].value] == close([1.5, 0])
    assert codes(result) == {"no_maximum", "improper_posterior"}


def test_a_sum_is_identified_where_its_terms_are_not():
    with pm.Model() as model:
        pm.Normal(
            "y", pm.Deterministic("sum", pm.Normal("a") + pm.Normal("b")), 1, observed=[1, 2, 3]
        )
    mle, peak = bvm.fit_mle(model), bvm.fit_map(model)
    assert [(f.code, f.labels) for f in mle.findings] == [("not_unique", ("a", "b"))]
    assert np.isnan(mle["a"].value)
    assert [mle["sum"].value, mle["sum"].error] == close([2, 0.57735])
    assert [peak["a"].value, peak["b"].value] == close([6 / 7, 6 / 7])


def no_events():
    pm.Poisson("y", scale_parameter("r"), observed=[0, 0, 0])


def one_wait():
    pm.Uniform("t", 0, pm.HalfFlat("tau"), observed=[1.0])


def two_points():
    pm.Normal("y", pm.Flat("mu"), pm.HalfFlat("s"), observed=[1.0, 2.0])


def flat_ridge():
    pm.Normal("y", pm.Flat("a") + pm.Flat("b"), 1, observed=[1, 2, 3])


def hierarchy_with_scale_prior():
    pm.Normal("y", pm.Normal("t", 0, scale_parameter("tau"), shape=4), 1, observed=[-3, -1, 1, 3])


@pytest.mark.parametrize(
    "build", [no_events, one_wait, two_points, flat_ridge, hierarchy_with_scale_prior]
)
def test_an_improper_posterior_shows_no_numbers(build):
    with pm.Model() as model:
        build()
    fit = bvm.fit_posterior(model)
    assert codes(fit) == {"improper_posterior"}
    assert np.isnan([[e.value, e.error, e.low, e.high] for e in fit.values()]).all()
    assert fit.draws is None


def test_a_ratio_has_an_open_profile_and_no_mean():
    with pm.Model() as model:
        a, b = pm.Flat("a"), pm.Flat("b")
        pm.Deterministic("ratio", a / b)
        pm.Normal("y", pt.stack([a, b]), 1, observed=[3, 1])
    result, z2 = bvm.compare(model), stats.chi2(1).ppf(0.95)
    fieller = np.roots([1 - z2, -6, 9 - z2]).max()
    assert limits(result.mle["ratio"]) == close([fieller, np.inf], 1e-4)
    assert [(f.code, f.labels) for f in result.findings] == [
        ("open_interval", ("ratio",)),
        ("heavy_tail", ("ratio",)),
    ]
    assert_mean(result.posterior, "a", 3)


def test_two_exponentials_that_merge_from_a_poor_start_are_told_apart():
    def curve(b, exp):
        return b[0] + b[1] * exp(-b[2] * x) + b[3] * exp(-b[4] * x)

    rng, x, truth = np.random.default_rng(5), np.linspace(0, 300, 30), [0.5, 2, 0.015, -1.6, 0.03]
    y = curve(truth, np.exp)
    y += 2e-3 * abs(y).mean() * rng.normal(size=30)
    with pm.Model() as model:
        starts = enumerate(truth * 100 ** rng.uniform(-1, 1, 5))
        b = [pm.Flat(f"b{at}", initval=start) for at, start in starts]
        pm.Normal("y", curve(b, pt.exp), pm.HalfFlat("s"), observed=y)
    squares = 2 * optimize.least_squares(lambda b: curve(b, np.exp) - y, truth, x_scale="jac").cost
    assert bvm.fit_mle(model, profile=False)["s"].value == close(np.sqrt(squares / 30))


def test_a_flat_direction_through_the_origin():
    with pm.Model() as model:
        pm.Binomial("k", n=10, logit_p=pm.Normal("a") + pm.Normal("b"), observed=5)
    fit = bvm.fit_mle(model)
    assert [(f.code, f.labels) for f in fit.findings] == [("not_unique", ("a", "b"))]


@pytest.mark.parametrize("seed", [0, 10])
def test_a_skew_normal_that_is_a_half_normal(seed):
    y = abs(np.random.default_rng(seed).normal(size=25))
    with pm.Model() as model:
        shape = {"mu": pm.Normal("m", 0, 5), "sigma": pm.HalfNormal("s", 5)}
        pm.SkewNormal("y", **shape, alpha=pm.Normal("a", 0, 5), observed=y)
    fit = bvm.fit_mle(model)
    assert fit["a"].value == np.inf
    assert "no_maximum" in codes(fit)
    top = stats.halfnorm.logpdf(y, y.min(), np.sqrt(np.mean((y - y.min()) ** 2))).sum()
    held = optimize.minimize(
        lambda p: -stats.skewnorm.logpdf(y, fit["a"].low, *p).sum(), [0, 1], method="Nelder-Mead"
    )
    assert 2 * (top + held.fun) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_a_line_far_from_the_start_is_not_taken_for_no_line(seed):
    x = np.linspace(6500, 6620, 60)
    y = 1 + 5 * np.exp(-0.5 * ((x - 6563) / 4) ** 2) + np.random.default_rng(0).normal(0, 0.4, 60)
    with pm.Model() as model:
        z = (x - pm.Uniform("m", 0, 1e4)) / pm.HalfNormal("w", 10)
        curve = pm.Normal("c", 0, 10) + pm.HalfNormal("A", 10) * pt.exp(-0.5 * z**2)
        pm.Normal("y", curve, pm.HalfNormal("s", 5), observed=y)
    expected, _ = optimize.curve_fit(
        lambda x, c, a, m, w: c + a * np.exp(-0.5 * ((x - m) / w) ** 2), x, y, [1, 5, 6563, 4]
    )
    assert bvm.fit_mle(model, seed=seed)["m"].value == pytest.approx(expected[2], abs=1e-3)


def test_a_valley_that_ends_on_a_bound_is_no_collapse():
    def hill(x, low, high, middle, power):
        return low + high / (1 + (middle / x) ** power)

    x = np.geomspace(1e-10, 1e-5, 16)
    y = hill(x, 5, 90, 3e-8, 1.2) + 4 * np.random.default_rng(6).normal(size=16)
    with pm.Model() as model:
        levels = pm.Normal("low", 0, 100), pm.Normal("high", 100, 100)
        curve = hill(x, *levels, pm.HalfNormal("middle", 1), pm.HalfNormal("power", 2))
        pm.Normal("y", curve, pm.HalfNormal("s", 5), observed=y)
    expected, _ = optimize.curve_fit(hill, x, y, [5, 90, 3e-8, 1.2])
    assert bvm.fit_mle(model)["middle"].value == pytest.approx(expected[2], rel=1e-3)


@pytest.mark.parametrize("seed", [0, 1, 6])
def test_the_empty_cells_of_a_simplex_have_one_sided_limits(seed):
    rng = np.random.default_rng(seed)
    design = rng.random((25, 5))
    y = design @ [0.7, 0, 0.3, 0, 0] + 0.05 * rng.normal(size=25)
    with pm.Model() as model:
        pm.Normal("y", design @ pm.Dirichlet("p", np.ones(5)), pm.HalfNormal("s", 5), observed=y)
    fit = bvm.fit_mle(model)
    assert set(codes(fit)) == {"at_boundary"}

    def least_norm(columns, target, total):  # A heavy last row holds the sum.
        rows = np.vstack([columns, np.full(columns.shape[1], 1e6)])
        return optimize.nnls(rows, np.r_[target, 1e6 * total])[1]

    for cell in (3, 4):
        limit = fit[f"p[{cell}]"].high
        held = least_norm(np.delete(design, cell, 1), y - limit * design[:, cell], 1 - limit)
        deviance = 50 * np.log(held / least_norm(design, y, 1))
        assert deviance == pytest.approx(stats.chi2.ppf(0.95, 1), abs=0.01)
