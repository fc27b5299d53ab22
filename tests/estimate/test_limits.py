"""Limits that are verified, open or withheld, and cut-offs that are simulated at the limit."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from checks import close, codes, limits
from scipy import optimize, stats

import bayes_vs_mle as bvm
from bayes_vs_mle.estimate import Walk

DEPTH = stats.chi2.ppf(0.95, 1) / 2


def depth(log_likelihood, top, start):
    options = {"xatol": 1e-9, "fatol": 1e-12, "maxiter": 20_000}
    found = optimize.minimize(
        lambda x: -log_likelihood(x), start, (), "Nelder-Mead", options=options
    )
    return top + found.fun


def test_a_limit_that_fails_its_check_is_withheld(monkeypatch):
    monkeypatch.setattr(Walk, "limit", lambda self: self._profile.centre)
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), pm.HalfFlat("s"), observed=[1.0, 2, 4])
    fit = bvm.fit_mle(model)
    assert np.isnan(limits(fit["mu"])).all()
    assert codes(fit) == {"limit_not_found"}


def test_tied_cut_points():
    rng = np.random.default_rng(7)
    x = rng.normal(size=50)
    y = np.array([0, 1, 3])[np.searchsorted([-0.5, 0.5], x + rng.normal(size=50))]
    with pm.Model() as model:
        cut = pm.Normal("cut", [-1, 0, 1], 2, transform=pm.distributions.transforms.ordered)
        pm.OrderedProbit("y", pm.Normal("b") * x, cut, observed=y, compute_p=False)
    fit = bvm.fit_mle(model)
    assert [(f.code, f.labels) for f in fit.findings] == [("at_boundary", ("cut[1]", "cut[2]"))]

    def log_likelihood(first, second, b):
        edges = stats.norm.cdf(np.array([-np.inf, first, second, second, np.inf])[:, None] - b * x)
        return np.log(np.diff(edges, axis=0)[y, np.arange(50)]).sum()

    for end in limits(fit["cut[0]"]):
        found = depth(lambda z, end=end: log_likelihood(end, *z), fit.log_likelihood, [0.6, 1])
        assert found == close(DEPTH, 1e-3)


def test_empty_cells_of_a_simplex():
    with pm.Model() as model:
        pm.Multinomial("y", 10, pm.Dirichlet("p", np.ones(3)), observed=[10, 0, 0])
    fit = bvm.fit_mle(model)
    assert [fit["p[1]"].high, fit["p[2]"].high] == close([1 - np.exp(-DEPTH / 10)] * 2, 1e-3)


@pytest.mark.parametrize("bounded", [True, False])
def test_a_profile_that_meets_an_unbounded_region_is_left_open(bounded):
    x = np.round(500 + 3000 * np.random.default_rng(11).weibull(1.5, 40), 1)
    with pm.Model() as model:
        start = pm.Uniform("start", 0, x.min()) if bounded else pm.Normal("start", 0, 1000)
        pm.CustomDist(
            "x", pm.HalfNormal("k", 5), pm.HalfNormal("s", 1e4), start, observed=x,
            dist=lambda k, s, start, size: start + pm.Weibull.dist(k, s, size=size),
        )  # fmt: skip
    fit = bvm.fit_mle(model)
    assert [fit["k"].low, fit["start"].high] == close([0, x.min()], 2e-3)
    assert "unbounded" in next(f.message for f in fit.findings if f.code == "open_interval")

    def log_likelihood(z):
        return stats.weibull_min.logpdf(x, fit["k"].high, *z).sum()

    assert depth(log_likelihood, fit.log_likelihood, [400, 3000]) == close(DEPTH, 1e-3)


def test_the_finite_end_of_a_ridge_to_infinity():
    x = np.linspace(0.1, 2, 12)
    y = x + 0.03 * x**2 + np.random.default_rng(1).normal(0, 0.05, 12)
    with pm.Model() as model:
        pm.Normal("y", pm.HalfFlat("v") * x / (pm.HalfFlat("k") + x), 0.05, observed=y)
    fit = bvm.fit_mle(model)
    low = fit["v"].low

    def log_likelihood(k):
        return stats.norm.logpdf(y, low * x / (k + x), 0.05).sum()

    assert (fit["v"].value, fit["v"].high, codes(fit)) == (np.inf, np.inf, {"no_maximum"})
    assert depth(log_likelihood, fit.log_likelihood, [low]) == close(DEPTH, 1e-3)


def test_overflow_on_a_ridge_is_no_limit():
    x = np.linspace(0, 1, 12)
    with pm.Model() as model:
        mean = pm.HalfFlat("a") * pt.exp(pm.Flat("k") * x + pm.Flat("c"))
        pm.Normal("y", mean, 0.1, observed=2 * np.exp(x))
    fit = bvm.fit_mle(model)
    assert [*limits(fit["a"]), *limits(fit["c"])] == [0, np.inf, -np.inf, np.inf]
    assert (fit["k"].value, codes(fit)) == (close(1), {"not_unique"})


def test_a_mean_of_zero_is_a_bound_like_any_other():
    signal, background, counts = np.array([0.5, 4]), np.array([10, 2.0]), [11, 0]
    with pm.Model() as model:
        pm.Poisson("n", pm.Uniform("mu", -5, 10) * signal + background, observed=counts)
    fit = bvm.fit_mle(model)

    def log_likelihood(mu):
        return stats.poisson.logpmf(counts, mu * signal + background).sum()

    high = optimize.brentq(lambda mu: log_likelihood(-0.5) - log_likelihood(mu) - DEPTH, -0.5, 5)
    assert (limits(fit["mu"]), fit["mu"].interval) == (close([-0.5, high], 1e-4), "profile")


def test_the_cut_off_is_simulated_at_the_limit():
    """The further out the end, the less often the largest value is the estimate's only guide."""
    y = np.array([0.3, 0.8, 1.1, 1.4, 1.6, 0.1, 0.5, 0.2, 0.9, 0.6])
    with pm.Model() as model:
        pm.Truncated("y", pm.Exponential.dist(0.4), upper=pm.HalfFlat("end", initval=3), observed=y)
    fit = bvm.fit_mle(model)
    # The largest value lies below its own 5% point exactly when the end lies above the limit.
    exact = stats.expon.ppf(stats.expon.cdf(y.max(), 0, 2.5) / 0.05 ** (1 / len(y)), 0, 2.5)
    assert limits(fit["end"]) == close([y.max(), exact], 0.03)


def test_a_cut_off_that_changes_with_the_truth_follows_neyman():
    seen = np.array([5, 5, 5, 4, 5, 5])
    with pm.Model() as model:
        pm.DiscreteUniform("y", 1, pm.DiscreteUniform("n", 1, 100), observed=seen)
    fit = bvm.fit_mle(model)
    kept = [n for n in range(5, 100) if (5 / n) ** len(seen) > 0.05]
    assert (limits(fit["n"]), fit["n"].interval) == ([5, kept[-1]], "calibrated")
    assert any(each.step.startswith("cut-off simulated at") for each in fit.attempts)


def test_an_edge_inside_a_black_box_is_calibrated():
    def log_likelihood(w):
        return np.asarray(-4 * np.log(w) if w >= 8 else -np.inf)

    with pm.Model() as model:
        box = pytensor.wrap_py([pt.dscalar], [pt.dscalar])(log_likelihood)
        bvm.likelihood_term("y", box(pm.HalfNormal("w", 10)))
    fit = bvm.fit_mle(model)
    assert (limits(fit["w"]), fit["w"].interval) == (close([8, 16.918], 1e-4), "calibrated")


@pytest.mark.parametrize(("seen", "claim"), [(1.5, "t = 0"), (1.5, "t <= 0"), (-1.0, "t = 0")])
def test_a_value_on_a_boundary_is_tested_by_the_boundarys_distribution(seen, claim):
    with pm.Model() as model:
        pm.Normal("y", pm.HalfFlat("t"), 1, observed=seen)
    found, exact = bvm.hypothesis(model, claim), stats.norm.sf(seen) if seen > 0 else 1.0
    assert found.likelihood_ratio.value == close(exact)
    assert found.simulated.value == close(exact, abs=0.03)


def test_the_maps_interval_and_band_stay_inside_the_support():
    x = np.linspace(-3, 3, 6)
    with pm.Model() as model:
        pm.Uniform("u", 0, pm.Normal("w", 8.6, 1), observed=[8.0])
        logit = pm.Normal("b", 0, 2) * pm.Data("x", x)
        pm.Bernoulli("y", logit_p=logit, observed=[0, 0, 1, 0, 1, 1])
    result = bvm.compare(model)
    assert result.map["w"].low == close(8)
    assert result.map["w"].value > 8.3
    band = result.record.data.value[1].bands["map"]
    assert band.low.min() == 0
    assert band.high.max() == 1


def test_an_odds_ratio_under_separation():
    with pm.Model() as model:
        b = pm.Normal("b", 0, 100)
        pm.Deterministic("odds", pt.exp(b))
        pm.Deterministic("inverse", pt.exp(-b))
        pm.Bernoulli("y", logit_p=b * np.array([-2, -1, 1, 2]), observed=[0, 0, 1, 1])
    fit = bvm.fit_mle(model)
    assert [fit["odds"].value, *limits(fit["odds"])] == close([np.inf, np.exp(0.328156), np.inf])
    assert [fit["inverse"].value, *limits(fit["inverse"])] == close([0, 0, np.exp(-0.328156)])
    assert [(f.code, f.labels) for f in fit.findings] == [("no_maximum", ("b", "odds", "inverse"))]


def test_a_shifted_gamma_is_open_below_a_shape_of_one():
    x = 10 + np.random.default_rng(2).gamma(2, 2, 30)
    with pm.Model() as model:
        pm.CustomDist(
            "x", pm.HalfNormal("k", 5), pm.HalfNormal("s", 5), pm.Uniform("start", 0, x.min()),
            dist=lambda k, s, start, size: start + pm.Gamma.dist(k, 1 / s, size=size), observed=x,
        )  # fmt: skip
    assert not 0 < bvm.fit_mle(model)["k"].low < 1


def test_a_mean_that_is_known_to_its_last_digits():
    y = 9192631770 + np.random.default_rng(0).normal(0, 0.003, 10)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("f", 9192631770, 1), 0.003, observed=y)
    reach = np.sqrt(2 * DEPTH / 10) * 0.003
    assert limits(bvm.fit_mle(model)["f"]) == close([y.mean() - reach, y.mean() + reach], 0, 3e-5)


def test_the_end_of_a_square_is_no_boundary_but_a_constraint_is():
    with pm.Model() as free:
        pm.Normal("y", a := pm.Flat("a"), 1, observed=1.8)
        pm.Deterministic("size", abs(a))
    with pm.Model() as held:
        pm.Normal("y", a := pm.Flat("a", initval=1), 1, observed=1.8)
        bvm.prior_term("positive", pt.switch(a >= 0, 0, -np.inf))
    found = [
        bvm.hypothesis(*each).likelihood_ratio.value
        for each in ((free, "size = 0"), (held, "a = 0"))
    ]
    assert found == close([2 * stats.norm.sf(1.8), stats.norm.sf(1.8)], 1e-2)


@pytest.mark.parametrize("unit", [1e-15, 1e15])
def test_an_edge_in_tiny_or_huge_units(unit):
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.HalfFlat("w"), observed=unit * np.array([2, 3.5, 7, 8]))
    assert limits(bvm.fit_mle(model)["w"]) == close([8 * unit, 16.918 * unit], 0.01)
