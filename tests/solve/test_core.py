"""The three methods on regular models, against closed forms."""

import pickle

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from checks import (
    assert_distribution,
    assert_mean,
    assert_quantiles,
    close,
    codes,
    limits,
    scale_parameter,
)
from scipy import stats

import bayes_vs_mle as bvm

SAMPLE = [2.7, 0.6, 2.7, 3.2, 1.7, 1.0, 2.1, 1.8, 1.6, 2.3]


def binomial(k, n, a=1, b=1):
    with pm.Model() as model:
        pm.Binomial("k", n, pm.Beta("b", a, b), observed=k)
    return model


def exponential(potential):
    with pm.Model() as model:
        tau = pm.HalfFlat("tau")
        potential("jeffreys", -pt.log(tau))
        pm.Exponential("t", scale=tau, observed=[2, 5, 11])
    return model


def test_black_hole_fraction():
    result = bvm.compare(binomial(4, 10), seed=1)
    assert result.findings == ()
    for fit in (result.mle, result.map):
        assert [fit["b"].value, fit["b"].error] == close([0.4, 0.154919])
    assert limits(result.mle["b"]) == close([0.145642, 0.700022])
    assert result.mle.log_likelihood == close(stats.binom.logpmf(4, 10, 0.4))
    assert_distribution(result.posterior, "b", stats.beta(5, 7))
    assert bvm.fit_map(binomial(4, 10, 0.5, 0.5))["b"].value == close(7 / 18)


def test_errors_are_on_the_users_scale():
    assert bvm.fit_mle(binomial(3, 12))["b"].error == close(0.125)


def test_the_map_has_no_jacobian_and_the_posterior_has():
    result = bvm.compare(exponential(bvm.prior_term))
    assert [result.mle["tau"].value, *limits(result.mle["tau"])] == close([6, 2.31384, 24.1266])
    assert result.map["tau"].value == close(4.5)
    assert_quantiles(result.posterior, "tau", {0.5: 6.7313})
    assert codes(result) == set()


def test_an_unmarked_potential_withholds_only_the_mle():
    model = exponential(pm.Potential)
    mle = bvm.fit_mle(model)
    assert codes(mle) == {"unmarked_potential"}
    assert np.isnan(mle["tau"].value)
    assert bvm.fit_map(model)["tau"].value == close(4.5)
    assert bvm.fit_mle(model, potentials={"jeffreys": "prior"})["tau"].value == close(6)


def test_the_only_potential_is_the_likelihood_when_nothing_is_observed():
    with pm.Model() as model:
        pm.Potential("fit", -0.5 * ((pm.Normal("mu") - 3) / 2) ** 2)
    assert [bvm.fit_mle(model)["mu"].value, bvm.fit_map(model)["mu"].value] == close([3, 0.6])


def test_known_errors_are_not_rescaled_by_the_scatter():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), 2, observed=[9, 10, 11])
    assert bvm.fit_mle(model)["mu"].error == close(2 / np.sqrt(3))


def test_rounding_follows_the_error():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), 0.001, observed=[60000.001, 60000.003])
    text = str(bvm.compare(model))
    assert "60000.0020" in text
    assert "0.0007" in text


def test_laplace_priors_give_exact_zeros_that_the_posterior_lacks():
    with pm.Model() as model:
        pm.Normal("y", pm.Laplace("b", 0, 1, shape=3), 1, observed=[3, 0.5, -1.5])
    result = bvm.compare(model)
    assert [estimate.value for estimate in result.map.values()] == close([2, 0, -0.5], 1e-9)
    assert_mean(result.posterior, "b[1]", 0.241019)
    assert result.posterior.sampling.of("b[1]").all()


@pytest.fixture(scope="module")
def gaussian():
    with pm.Model(coords={"row": list("abcdefghij")}) as model:
        mu, sigma = pm.Flat("mu"), scale_parameter("sigma")
        pm.Deterministic("variance", sigma**2)
        pm.Deterministic("residual", np.array(SAMPLE) - mu, dims="row")
        pm.Normal("y", mu, sigma, observed=SAMPLE, dims="row")
    return model, bvm.compare(model, seed=3)


def test_gaussian_with_deterministics(gaussian):
    _, result = gaussian
    assert [result.mle[name].value for name in ("mu", "sigma")] == close([1.97, 0.7590125])
    assert result.map["sigma"].value == close(0.7236900)
    assert result.mle["variance"].error == close(0.7590125**2 * np.sqrt(2 / 10))
    assert limits(result.mle["variance"]) == close(np.square(limits(result.mle["sigma"])))
    assert result.mle["residual[b]"].value == close(0.6 - 1.97)
    assert result.posterior["residual[b]"].error == close(result.posterior["mu"].error)
    assert "residual[b]" not in str(result)
    assert_distribution(result.posterior, "mu", stats.t(9, 1.97, stats.sem(SAMPLE)))


def test_draws_work_with_arviz(gaussian):
    posterior = gaussian[1].posterior
    summary = az.summary(posterior.draws, var_names=["mu", "sigma"], round_to="none")
    assert posterior.draws["posterior"].sizes["chain"] == 4
    assert summary[["ess_bulk", "ess_tail"]].to_numpy().min() >= 1000
    assert summary["r_hat"].max() <= 1.01
    assert posterior.summary.loc["mu", "sd"] == close(posterior["mu"].error)
    assert -20 < az.loo(posterior.draws).elpd < -10


def test_one_seed_gives_one_result(gaussian):
    model, result = gaussian
    assert bvm.fit_posterior(model, seed=3).estimates == result.posterior.estimates
    assert bvm.fit_posterior(model, seed=4).estimates != result.posterior.estimates


def test_fits_pickle(gaussian):
    mle = gaussian[1].mle
    assert dict(pickle.loads(pickle.dumps(mle))) == dict(mle)


def test_the_model_is_left_as_it_was():
    model = binomial(4, 10)
    before = (model.str_repr(), list(model.named_vars), dict(model.rvs_to_initial_values))
    bvm.compare(model, start={"b": 0.2})
    assert before == (model.str_repr(), list(model.named_vars), dict(model.rvs_to_initial_values))


def test_highest_density_interval():
    fit = bvm.fit_posterior(binomial(0, 10), interval="hdi")
    assert fit["b"].interval == "hdi"
    assert fit["b"].low < 1e-3
    assert_quantiles(fit, "b", {0.95: 1 - 0.05 ** (1 / 11)})


def test_many_parameters_get_wald_intervals_unless_profiles_are_requested():
    counts = np.arange(1, 41)
    with pm.Model() as model:
        pm.Poisson("k", pm.HalfFlat("rate", shape=40), observed=counts)
    fit = bvm.fit_mle(model, profile=["rate[0]"])
    assert [estimate.value for estimate in fit.values()] == close(counts)
    assert [fit["rate[0]"].interval, fit["rate[1]"].interval] == ["profile", "wald"]
    assert limits(fit["rate[0]"]) == close([0.057059, 4.403020], 1e-4)
    assert bvm.fit_mle(model)["rate[0]"].interval == "wald"


def without_data():
    pm.Normal("mu")


def without_parameters():
    pm.Normal("y", observed=[1.0])


def empty():
    pm.Normal("y", pm.Normal("mu"), observed=np.zeros(0))


def too_many_successes():
    pm.Binomial("k", 10, pm.Beta("b", 1, 1), observed=11)


def nan_predictor():
    pm.Normal("y", pm.Normal("b") * np.array([1, np.nan]), observed=[1.0, 2.0])


def beyond_the_prior():
    pm.Uniform("t", 0, pm.Uniform("w", 0, 1), observed=[5.0])


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (without_data, "no data"),
        (without_parameters, "no parameters"),
        (empty, "empty"),
        (too_many_successes, "'k' is impossible"),
        (nan_predictor, "NaN"),
        (beyond_the_prior, "data are possible"),
    ],
)
def test_bad_models_are_refused_with_the_cause(build, cause):
    with pm.Model() as model:
        build()
    with pytest.raises(bvm.InputError, match=cause):
        bvm.compare(model)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"level": 95}, "level"),
        ({"seed": -1}, "seed"),
        ({"start": {"c": 1}}, "'c' is not a parameter"),
        ({"start": {"b": 2}}, "outside its support"),
        ({"latent": ["z"]}, "'z'"),
        ({"potentials": {"p": "prior"}}, "no Potential"),
        ({"profile": ["z"]}, "'z'"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(arguments, cause):
    with pytest.raises(bvm.InputError, match=cause):
        bvm.compare(binomial(4, 10), **arguments)
