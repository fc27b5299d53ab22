"""Mass that chains miss, and claims that a posterior or its moments do not exist."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from checks import assert_mean, assert_quantiles, close, codes
from scipy import integrate, stats

import bayes_vs_mle as bvm
from bayes_vs_mle.mcmc import coverage
from bayes_vs_mle.mcmc.importance import _resampled
from bayes_vs_mle.results.digits import number

TIMES = np.arange(1, 9.0)
RISE = 1 - np.exp(-1.5 * TIMES) + 0.05 * np.array([0.2, -1, 0.5, 1, -0.3, 0.8, -1.2, 0.1])


def quantiles(grid, log_density):
    total = integrate.cumulative_trapezoid(np.exp(log_density - log_density.max()), grid, initial=0)
    return {p: np.interp(p, total / total[-1], grid) for p in (0.05, 0.5, 0.95)}


def messages(fit):
    return {label: f.message for f in fit.findings if f.code == "heavy_tail" for label in f.labels}


@pytest.mark.parametrize("others", [0, 9])
@pytest.mark.parametrize("prior", ["uniform", "half-normal"])
def test_a_plateau_under_a_wide_prior(prior, others):
    with pm.Model() as model:
        k = pm.Uniform("k", 0, 1e5) if prior == "uniform" else pm.HalfNormal("k", 1e4)
        pm.Normal("y", 1 - pt.exp(-k * TIMES), 0.05, observed=RISE)
        if others:
            pm.Normal("z", pm.Normal("b", shape=others), 1, observed=np.zeros(others))
    grid = np.geomspace(0.1, 1e5, 20_000)
    logs = stats.norm.logpdf(RISE, 1 - np.exp(-grid[:, None] * TIMES), 0.05).sum(axis=1)
    logs += 0 if prior == "uniform" else stats.norm.logpdf(grid, 0, 1e4)
    fit = bvm.fit_posterior(model)
    assert_quantiles(fit, "k", quantiles(grid, logs))
    assert codes(fit) <= {"multimodal"}


def test_missed_mass_is_reported_where_it_cannot_be_sampled(monkeypatch):
    monkeypatch.setattr(coverage, "_MOST_WEIGHED", 0)
    with pm.Model() as model:
        pm.Normal("y", 1 - pt.exp(-pm.Uniform("k", 0, 1e8) * TIMES), 0.04, observed=RISE)
    fit = bvm.fit_posterior(model)
    assert "sampler_unreliable" in codes(fit) or fit["k"].value > 1e6


def test_a_far_second_peak():
    with pm.Model() as model:
        means = pm.Normal("x", 0, 100) + np.array([0, -211.0])
        pm.NormalMixture("y", [0.3, 0.7], means, 0.05, observed=[0.0])
    odds = 0.7 / 0.3 * np.exp(-(2.11**2) / 2)
    assert_mean(bvm.fit_posterior(model), "x", odds / (1 + odds), lambda x: x > 100)


def test_a_broad_base_under_a_narrow_peak():
    with pm.Model() as model:
        x = pm.Flat("x", shape=2)
        parts = (pm.logp(pm.Normal.dist(0, width), x).sum() for width in (0.01, 10))
        bvm.likelihood_term("y", pt.logaddexp(*parts))
    fit = bvm.fit_posterior(model)
    assert_mean(fit, "x[0]", stats.norm.sf(0.1), lambda x: abs(x) > 1)
    assert fit["x[0]"].error == close(np.sqrt(50), 0.1)


def test_iterated_resampling_keeps_its_target():
    rng = np.random.default_rng(0)
    proposals = rng.uniform(size=(4, 20_000, 2))
    draws = proposals.flat[_resampled(proposals**3, rng)]
    assert stats.kstest(draws[:, ::20].ravel(), stats.beta(4, 1).cdf).pvalue > 0.001


@pytest.mark.parametrize("seed", range(2))
def test_moments_are_denied_only_with_proof(seed):
    with pm.Model() as model:
        a, b, c = pm.Normal("a", 1, 0.4), pm.Gamma("b", 1.5, 1), pm.Normal("c", 0, 1.7)
        pm.Normal("y", a + b + c, 1e6, observed=0.0)
        pm.Deterministic("pole", 1 / a)
        pm.Deterministic("inverse", 1 / b)
        pm.Deterministic("logarithm", pt.log(abs(a)))
        pm.Deterministic("log_normal", pt.exp(c))
    fit = bvm.fit_posterior(model, seed=seed)
    said = messages(fit)
    assert "no mean" in said["pole"]
    assert np.isnan(fit["pole"].error)
    assert "has no standard" in said["inverse"]
    assert fit["inverse"].error == np.inf
    assert "logarithm" not in said
    assert "has no" not in said.get("log_normal", "")
    assert fit["log_normal"].error == close(stats.lognorm.std(1.7), 0.15)


def test_a_prior_with_a_pole_is_still_proper():
    rng = np.random.default_rng(3)
    y = rng.multivariate_normal([0, 0], [[1, 0], [0, 0.05]], 6) + rng.normal(0, 1, (6, 2))
    with pm.Model() as model:
        chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.HalfNormal.dist(2))
        pm.Normal("y", pm.MvNormal("u", np.zeros(2), chol=chol, shape=(6, 2)), 1, observed=y)
    fit = bvm.fit_posterior(model)
    assert "improper_posterior" not in codes(fit)
    assert 0.1 < fit["chol_stds[0]"].value < 3


def test_a_plateau_far_below_the_peak_is_named_under_a_flat_prior():
    y = 1 - np.exp(-0.6 * TIMES)
    with pm.Model() as model:
        pm.Normal("y", 1 - pt.exp(-pm.HalfFlat("k") * TIMES), 0.05, observed=y)
    fit, grid = bvm.fit_posterior(model), np.linspace(0, 3, 3000)
    logs = stats.norm.logpdf(y, 1 - np.exp(-grid[:, None] * TIMES), 0.05).sum(axis=1)
    assert codes(fit) == {"improper_posterior"}
    assert_quantiles(fit, "k", quantiles(grid, logs))


def coin():
    with pm.Model() as model:
        pm.Binomial("k", 10, pm.Beta("b", 1, 1), observed=4)
    return model


def test_the_effective_sample_size_can_be_asked_for():
    seen = bvm.fit_posterior(coin(), ess=8000).sampling.diagnostics["b"]
    assert min(seen.ess_bulk, seen.ess_tail) >= 8000
    for wrong in (0, 10**6, 2.5, "many"):
        with pytest.raises(bvm.InputError, match="ess"):
            bvm.fit_posterior(coin(), ess=wrong)


def test_printed_digits_hold_from_seed_to_seed():
    exact, model = stats.beta(5, 7), coin()
    for seed in range(4):
        row = repr(bvm.fit_posterior(model, seed=seed)).splitlines()[1]
        shown = row.translate(str.maketrans("", "", "[],±")).split()[1:5]
        for text, truth in zip(
            shown, [exact.median(), exact.std(), *exact.interval(0.95)], strict=True
        ):
            assert abs(float(text) - truth) < 7 * 10.0 ** -len(text.partition(".")[2])


@pytest.mark.parametrize(
    ("value", "error", "noise", "text"),
    [(0.41189, 0.014, 0.0, "0.412"), (0.41189, 0.014, 0.003, "0.41"), (40859, 32305, 900, "41000")],
)
def test_no_digit_is_shown_that_noise_would_move(value, error, noise, text):
    assert number(value, error, noise) == text


def test_a_pole_off_the_axes_and_one_among_latent_variables():
    with pm.Model() as sums:
        b = pm.Normal("b", shape=25)
        pm.Normal("y", b, 1, observed=np.full(25, 0.4))
        pm.Deterministic("ratio", 1 / b.sum())
    with pm.Model() as effects:
        u = pm.Normal("u", pm.Normal("mu"), pm.HalfNormal("tau"), shape=4)
        pm.Normal("y", u, 1, observed=[1.0, 0.2, -1, 2])
        pm.Deterministic("ratio", u[0] / u[1])
    for model in (sums, effects):
        assert "no mean" in messages(bvm.fit_posterior(model))["ratio"]


def test_deterministics_with_light_tails_keep_their_errors():
    rng = np.random.default_rng(0)
    x = rng.normal(size=12)
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 10), pm.Normal("b", 0, 10)
        pm.Normal("y", a + b * x, pm.HalfNormal("s", 5), observed=9 + x + rng.normal(0, 0.3, 12))
        pm.Deterministic("logarithm", pt.log(a))
        pm.Deterministic("power", 10**b)
    fit = bvm.fit_posterior(model)
    assert fit["logarithm"].error == close(fit["a"].error / fit["a"].value, 0.1)
    assert "has no" not in messages(fit).get("power", "")


def test_deterministics_that_jump_or_are_undefined_are_named():
    with pm.Model() as model:
        point = pm.Flat("point", shape=2)
        pm.Normal("y", point, 0.3, observed=[-2, 0.1])
        pm.Deterministic("angle", pt.arctan2(point[1], point[0]))
        pm.Deterministic("root", pt.sqrt(point[1]))
    found = [(f.code, f.labels) for f in bvm.fit_posterior(model).findings]
    assert found == [("multimodal", ("angle",)), ("model_error", ("root",))]


def test_a_uniform_given_by_its_start_and_width():
    y = np.random.default_rng(0).uniform(2, 5, 30)
    with pm.Model() as model:
        start, width = pm.Flat("start", initval=0), pm.HalfFlat("width", initval=9)
        pm.Uniform("y", start, start + width, observed=y)
    fit = bvm.fit_posterior(model)
    assert codes(fit) == set()
    assert_mean(fit, "width", np.ptp(y) * 29 / 27)


def test_mass_below_the_range_of_floats_is_reported():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 0.002, 1), observed=0)
    assert "sampler_unreliable" in codes(bvm.fit_posterior(model))


def test_regular_sampling_gives_every_alias_its_share():
    times = np.repeat(np.arange(1, 6), 4) * 0.2
    with pm.Model() as model:
        mean = pm.HalfNormal("a", 3) * pt.sin(pm.Uniform("f", 0, 400 * np.pi) * times)
        pm.Normal("y", mean, 0.1, observed=np.sin(4 * times))
    assert_mean(bvm.fit_posterior(model), "f", 0.25, lambda f: f < 100 * np.pi)


@pytest.mark.parametrize("seed", range(3))
def test_a_very_heavy_tail_is_not_taken_for_a_second_group(seed):
    with pm.Model() as model:
        pm.Deterministic("huge", pt.exp(b := pm.Normal("b", 0, 50)))
        pm.Normal("y", b, 1e3, observed=0.0)
    assert "multimodal" not in codes(bvm.fit_posterior(model, seed=seed))
