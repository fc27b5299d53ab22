"""Assertions and builders that several test files share."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import bayes_vs_mle as bvm


def codes(result):
    """The findings' codes. Whether a prior matters has tests of its own."""
    return {finding.code for finding in result.findings} - {"prior_sensitive"}


def close(expected, rel=1e-5, abs=0):
    return pytest.approx(expected, rel=rel, abs=abs)


def limits(estimate):
    return [estimate.low, estimate.high]


def scale_parameter(name):
    """A positive parameter with prior 1/x."""
    scale = pm.HalfFlat(name)
    bvm.prior_term(f"{name}_prior", -pt.log(scale))
    return scale


def assert_mean(fit, label, expected, transform=lambda draws: draws, spread=0.0):
    """The posterior mean of a function, within 4.5 Monte Carlo errors that are themselves small."""
    draws = np.asarray(transform(fit.sampling.of(label)), dtype=float)
    error = float(az.mcse(draws))
    assert error <= draws.std() / np.sqrt(600)
    assert abs(draws.mean() - expected) <= 4.5 * error + spread


def assert_quantiles(fit, label, quantiles):
    """`quantiles` maps each probability to its exact quantile."""
    for probability, quantile in quantiles.items():
        assert_mean(fit, label, probability, lambda draws, q=quantile: draws <= q)


def assert_distribution(fit, label, exact):
    assert_quantiles(fit, label, {p: exact.ppf(p) for p in (0.05, 0.5, 0.95)})
