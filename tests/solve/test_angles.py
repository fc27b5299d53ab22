"""An angle's answers do not depend on where its circle is cut."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from checks import assert_distribution, close, codes, limits
from scipy import stats

import bayes_vs_mle as bvm

SPREAD = np.linspace(-0.8, 0.8, 30)


def directions(centre):
    with pm.Model() as model:
        seen = np.angle(np.exp(1j * (centre + SPREAD)))
        pm.VonMises("y", pm.VonMises("direction", 0, 1e-9), 4, observed=seen)
    return model


@pytest.mark.parametrize("centre", [0.02 - np.pi, np.pi - 0.05, 1.0])
def test_a_direction(centre):
    result, concentration = bvm.compare(directions(centre)), 4 * np.cos(SPREAD).sum()
    reach = np.arccos(1 - stats.chi2.ppf(0.95, 1) / 2 / concentration)
    assert [result.mle["direction"].value, result.map["direction"].value] == close([centre] * 2)
    assert limits(result.mle["direction"]) == close([centre - reach, centre + reach])
    assert_distribution(result.posterior, "direction", stats.vonmises(concentration, centre))
    assert codes(result) == set()
    tree = result.posterior.draws
    assert abs(tree["posterior"]["direction"]).max() <= np.pi
    assert np.isfinite(tree["log_prior"]["direction"]).all()
    assert result.posterior.summary.loc["direction", "sd"] < 0.12


def test_an_hour_of_the_day_under_a_uniform_prior():
    hours = np.arange(24.0)
    with pm.Model() as model:
        peak = pm.Uniform("peak", 0, 24)
        pm.Deterministic("minutes", 60 * peak)
        mean = pt.cos(2 * np.pi * (hours - peak) / 24)
        pm.Normal("y", mean, 0.5, observed=np.cos(2 * np.pi * (hours - 0.1) / 24))
    result, error = bvm.compare(model), 0.5 / np.sqrt(12) * 24 / (2 * np.pi)
    assert [result.mle["peak"].value, result.mle["peak"].error] == close([0.1, error], 1e-4)
    assert result.mle["peak"].low < 0
    assert codes(result) == set()
    assert result.posterior["minutes"].error == close(60 * error, 0.1)
    assert result.map["minutes"].low == close(60 * result.map["peak"].low)
    across = result.hypothesis("peak = 23.9")
    assert across.likelihood_ratio.value == close(0.717, 0.01)
    assert across.simulated.value == close(0.717, abs=0.06)


def test_a_range_that_is_not_a_period_is_no_circle():
    with pm.Model() as model:
        pm.Normal("y", pt.sin(pm.Uniform("a", 0, 1)), 0.1, observed=-0.2)
    fit = bvm.fit_mle(model)
    assert (fit["a"].value, codes(fit)) == (0, {"at_boundary"})


def test_coverage_at_the_seam():
    study = bvm.repeat(directions(1.0), truth={"direction": 3.1}, repeats=60, methods=["mle"])
    row = study.table().iloc[0]
    assert abs(row["bias"]) < 0.05
    assert row["coverage"] > 0.85


def test_the_seam_lies_between_two_opposite_peaks():
    with pm.Model() as model:
        strike = pm.Uniform("strike", -np.pi, np.pi)
        pm.Normal("y", pt.cos(2 * (SPREAD - strike)), 0.2, observed=np.cos(2 * SPREAD))
    (finding,) = (each for each in bvm.fit_posterior(model).findings if each.code == "multimodal")
    assert "2 peaks" in finding.message
