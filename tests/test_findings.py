"""For every finding code, a model that earns it."""

from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import bayes_vs_mle as bvm
from bayes_vs_mle.mcmc import SamplingGoal, posterior
from bayes_vs_mle.results.estimate import FindingCode
from bayes_vs_mle.solve import Options, Solver, read_target


def measured(mean, value=1.0, error=1.0):
    pm.Normal("y", mean, error, observed=value)


def black_box(function, argument):
    return pytensor.wrap_py([pt.dscalar], [pt.dscalar])(lambda x: np.asarray(function(x)))(argument)


def fails_far_away(x):
    if abs(x) > 30:
        raise KeyError("outside the table")
    return x


def on_a_small_budget(model):
    goal = SamplingGoal(seconds=0.5)
    return Solver(read_target(model, Options()), Options(), goal=goal).posterior.fit


def with_a_broken_sampler(model):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(posterior, "Strategy", None)
        return bvm.fit_posterior(model)


def pairs_of_trials():
    outcomes = np.repeat([[0, 0], [1, 0], [1, 1]], [40, 20, 40], axis=0)
    pm.Bernoulli(
        "y", logit_p=pm.Normal("u", 0, pm.HalfFlat("s"), shape=(100, 1)), observed=outcomes
    )


def ring():
    measured((pm.Normal("a", 0, 3, shape=2) ** 2).sum(), 9.0, 1e-4)


def unmarked():
    measured(a := pm.Normal("a"))
    pm.Potential("penalty", -(a**4))


def simulated():
    pm.Simulator("y", lambda rng, a, size: rng.normal(a, 1, size), pm.Normal("a"), observed=[1.0])


def lost_in_rounding():
    measured(1e15 * (pm.Flat("a", initval=1.0) ** 2), 2e15 + np.arange(6), 0.3)


def endless_peaks():
    times = np.random.default_rng(0).uniform(0, 1e6, 200)
    measured(pt.sin(pm.Uniform("a", 0, 100) * times), np.sin(7 * times))


NOISE = np.random.default_rng(0)
CASES = [
    ("at_boundary", "a", bvm.fit_mle, lambda: measured(pm.HalfFlat("a"), -1.0)),
    ("no_maximum", "a", bvm.fit_mle, lambda: pm.Poisson("y", pt.exp(pm.Flat("a")), observed=0)),
    ("not_unique", "a b", bvm.fit_mle, lambda: measured(pm.Flat("a") + pm.Flat("b"))),
    ("multimodal", "a", bvm.fit_mle, lambda: measured(pm.Normal("a") ** 2, 4.0)),
    ("multimodal", "a", bvm.fit_posterior, lambda: measured(pm.Normal("a") ** 2, 4.0, 0.3)),
    ("not_smooth", "a", bvm.fit_map, lambda: measured(pm.Laplace("a", 0, 0.1))),
    ("not_converged", "a", bvm.fit_mle, lost_in_rounding),
    ("not_converged", "", bvm.fit_map, lambda: measured(pm.Normal("a", shape=2501), np.ones(2501))),
    ("search_incomplete", "a", bvm.fit_mle, endless_peaks),
    ("search_incomplete", "a", bvm.fit_posterior, endless_peaks),
    ("open_interval", "a", bvm.fit_mle, lambda: measured(pt.tanh(pm.HalfFlat("a")), 0.8, 0.2)),
    ("limit_not_found", "a", bvm.fit_mle, lost_in_rounding),
    ("latent_integrated", "u", bvm.fit_mle, lambda: measured(pm.Normal("u", pm.Flat("a")))),
    ("approximation_bias", "s", partial(bvm.fit_mle, integration="laplace"), pairs_of_trials),
    ("unmarked_potential", "penalty", bvm.fit_mle, unmarked),
    ("no_likelihood", "", bvm.fit_mle, simulated),
    ("heavy_tail", "a", bvm.fit_posterior, lambda: pm.Cauchy("y", pm.Flat("a"), 1, observed=0.0)),
    ("improper_posterior", "a", bvm.fit_posterior, lambda: measured(pt.tanh(pm.Flat("a")))),
    ("sampler_unreliable", "a[0] a[1]", on_a_small_budget, ring),
    ("prior_sensitive", "a", bvm.fit_posterior, lambda: measured(pm.Normal("a", 0, 0.3), 5.0)),
    (
        "model_error",
        "",
        bvm.fit_mle,
        lambda: measured(black_box(fails_far_away, pm.Normal("a", 0, 99))),
    ),
    ("density_mismatch", "", bvm.fit_mle, lambda: measured(black_box(NOISE.normal, pm.Flat("a")))),
    ("internal_error", "", with_a_broken_sampler, lambda: measured(pm.Normal("a"))),
]
FALLS_BACK = {
    "density_mismatch": [pytest.mark.falls_back],
    "internal_error": [pytest.mark.falls_back],
}


def test_every_code_has_a_case():
    assert {case[0] for case in CASES} == set(get_args(FindingCode))


@pytest.mark.parametrize(
    ("code", "labels", "fit", "build"),
    [pytest.param(*case, id=case[0], marks=FALLS_BACK.get(case[0], ())) for case in CASES],
)
def test_a_finding_names_its_quantities(code, labels, fit, build):
    with pm.Model() as model:
        build()
    result = fit(model)
    (finding,) = (each for each in result.findings if each.code == code)
    assert (finding.labels, finding.method) == (tuple(labels.split()), result.method)
    assert all(label in finding.message for label in finding.labels)
    assert result.attempts or code in ("unmarked_potential", "no_likelihood")


def test_every_code_is_documented():
    page = (Path(__file__).parents[1] / "docs" / "findings.md").read_text(encoding="utf-8")
    assert [code for code in get_args(FindingCode) if f"| `{code}` |" not in page] == []
