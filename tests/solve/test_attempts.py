"""Every fit records what it tried, and no answer depends on the order of calls."""

import logging
from unittest import mock

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
import pytest

import bayes_vs_mle as bvm
from bayes_vs_mle.backend import expressions
from bayes_vs_mle.model import MismatchError
from bayes_vs_mle.solve import Options, Solver, read_target
from bayes_vs_mle.solve import solver as solver_module


def counts():
    with pm.Model() as model:
        effects = pm.Normal("u", pm.Normal("mu"), pm.HalfNormal("tau"), shape=5)
        pm.Poisson("y", pt.exp(effects), observed=[[1, 9, 4, 20, 0], [2, 7, 6, 14, 1]])
    return model


def test_attempts_are_in_order_counted_logged_and_saved(caplog, tmp_path):
    with caplog.at_level(logging.DEBUG, "bayes_vs_mle"):
        result = bvm.compare(counts())
    logged = [record.getMessage() for record in caplog.records if record.name == "bayes_vs_mle"]
    caplog.clear()
    fits = result.mle, result.map, result.posterior
    assert logged == [str(attempt) for fit in fits for attempt in fit.attempts]
    steps = [attempt.step for attempt in result.mle.attempts]
    assert steps[0] == "a first ascent"
    assert steps[-3:] == ["identifiability", "profile of mu", "profile of tau"]
    assert result.mle.attempts[1].outcome == f"converged at {result.mle.log_likelihood:.8g}"
    assert all(attempt.evaluations > 0 for attempt in result.mle.attempts)
    sampled = [each for each in result.posterior.attempts if each.step.startswith("NUTS")]
    drawn = result.posterior.draws["sample_stats"]["n_steps"].sum()
    assert sum(attempt.evaluations for attempt in sampled) > drawn
    loaded = bvm.load(result.save(tmp_path / "result.nc"))
    assert [fit.attempts for fit in loaded.record.fits.values()] == [fit.attempts for fit in fits]


@pytest.mark.falls_back
def test_a_route_that_is_given_up_comes_first(monkeypatch):
    monkeypatch.setitem(expressions._FUNCTIONS, ps.Sinh, np.cosh)
    with pm.Model() as model:
        pm.Normal("y", pt.sinh(pm.Normal("a")), 1, observed=1.0)
    first = bvm.fit_mle(model).attempts[0]
    assert (first.step, first.outcome[:28]) == ("the quick route", "given up after MismatchError")


def test_no_answer_depends_on_the_order_of_calls():
    jobs = {
        "mle": lambda result: list(result.mle.estimates.values()),
        "draws": lambda result: result.posterior.sampling.values.tolist(),
        "tau": lambda result: result.curves("tau").profile.tolist(),
        "mu": lambda result: result.curves("mu").profile.tolist(),
        "why": lambda result: result.explain().change_of_variable,
    }
    one, other = bvm.compare(counts()), bvm.compare(counts())
    forwards = {name: repr(job(one)) for name, job in jobs.items()}
    assert {name: repr(jobs[name](other)) for name in reversed(jobs)} == forwards
    solver = Solver(read_target(counts(), Options()), Options())
    solver.settle(["posterior", "mle"])
    assert solver.posterior.fit.sampling.values.tolist() == jobs["draws"](one)
    assert repr(list(solver.mle.fit.estimates.values())) == forwards["mle"]


def test_the_cost_of_a_data_set_does_not_depend_on_those_before_it():
    with pm.Model() as model:
        x = pm.Data("x", np.arange(50.0))
        pm.Normal("y", pt.exp(pm.Normal("b") * x[x > 0]).sum(), 1, observed=1.0)
    used, fresh = (read_target(model, Options()) for _ in range(2))
    many, few = {"x": np.arange(90.0)}, {"x": np.arange(90.0) - 85}
    assert (
        used.with_data(many).seconds > used.with_data(few).seconds == fresh.with_data(few).seconds
    )


@pytest.mark.falls_back
def test_after_a_mismatch_in_the_draws_the_sampler_starts_from_a_new_map(monkeypatch):
    failures = [MismatchError("planted"), mock.DEFAULT]
    sample = mock.Mock(wraps=solver_module.sample_posterior, side_effect=failures)
    monkeypatch.setattr(solver_module, "sample_posterior", sample)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a"), 1, observed=1.0)
    bvm.fit_posterior(model)
    calls = [call.args[:2] for call in sample.call_args_list]
    routes = [(density.form.plain, map_.marginal.density.form.plain) for density, map_ in calls]
    assert routes == [(False, False), (True, True)]
