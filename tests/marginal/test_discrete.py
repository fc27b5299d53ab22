"""Discrete latent variables are summed out, against sums written by hand."""

from itertools import product

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from checks import assert_mean, close, codes
from scipy import optimize, special, stats

import bayes_vs_mle as bvm
from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.model import verified_density

RNG = np.random.default_rng(5)
VISITS = np.repeat(range(4), [24, 11, 4, 1])


def test_occupancy_three_ways():
    with pm.Model() as model:
        occupied = pm.Bernoulli("z", pm.Beta("psi", 1, 1), shape=40)
        pm.Binomial("y", 3, occupied * pm.Beta("p", 1, 1), observed=VISITS)
    psi, p = np.meshgrid(*[np.linspace(0.001, 0.999, 500)] * 2)
    seen = [psi * stats.binom.pmf(k, 3, p) + (1 - psi) * (k == 0) for k in range(4)]
    weights, result = np.prod([seen[k] for k in VISITS], axis=0), bvm.compare(model)
    best = np.unravel_index(weights.argmax(), weights.shape)
    assert [result.mle["psi"].value, result.map["p"].value] == close([psi[best], p[best]], 0, 3e-3)
    assert_mean(result.posterior, "psi", np.average(psi, weights=weights))
    assert_mean(result.posterior, "z[0]", np.average(psi * (1 - p) ** 3 / seen[0], weights=weights))
    assert (result.mle["z[0]"].value, result.mle["z[39]"].value) == (0, 1)
    assert result.posterior.sampling.sampler == "NUTS"
    assert codes(result) == {"latent_integrated"}


def test_labels_give_what_a_mixture_gives():
    y = np.r_[RNG.normal(-2, 1, 30), RNG.normal(2, 1, 20)]

    def mixture(labelled):
        with pm.Model() as model:
            means, shares = pm.Normal("m", [-2, 2], 2), pm.Dirichlet("w", [2, 2])
            if labelled:
                pm.Normal("y", means[pm.Categorical("z", shares, shape=50)], 1, observed=y)
            else:
                pm.NormalMixture("y", shares, means, 1, observed=y)
        return bvm.fit_mle(model)

    ours, theirs = mixture(True), mixture(False)
    assert ours.log_likelihood == close(theirs.log_likelihood, 1e-9)
    for label, estimate in theirs.items():
        assert [ours[label].error, ours[label].low] == close([estimate.error, estimate.low], 1e-4)


def test_two_flags_for_each_row():
    y = RNG.normal(size=12) * 3
    with pm.Model() as model:
        p, m = pm.Beta("p", 1, 1), pm.Normal("m")
        wild, count = pm.Bernoulli("wild", p, shape=12), pm.Binomial("count", 2, p, shape=12)
        pm.Normal("y", m * count, pt.switch(wild, 5, 1), observed=y)

    def exact(p, m):
        parts = (
            stats.bernoulli.pmf(w, p)
            * stats.binom.pmf(c, 2, p)
            * stats.norm.pdf(y, m * c, 1 + 4 * w)
            for w, c in product(range(2), range(3))
        )
        return np.log(sum(parts)).sum()

    assert_objective(model, exact, np.array([0.3, 1.2]))


def assert_objective(model, exact, point):
    marginal = Marginal(verified_density(model), "mle")
    value, gradient = marginal.integrator.value_and_gradient(marginal.fill(point))
    assert value == close(exact(*point), 1e-10)
    assert gradient[marginal.kept] == close(
        optimize.approx_fprime(point, lambda x: exact(*x)), 1e-4
    )
    marginal.verify(point)
    return marginal


SERIES = np.array([0.1, -0.4, 2.2, 1.0, 2.6, 0.3, 0.9, -0.2])


def chain(how, moves):
    if how == "loop":
        states = [pm.Categorical("z0", [0.5, 0.5])]
        for step in range(1, 8):
            states.append(pm.Categorical(f"z{step}", moves[states[-1]]))
        return pt.stack(states)
    if how == "potential":
        states = pm.Categorical("z", [0.5, 0.5], shape=8)
        bvm.prior_term("moves", pt.log(2 * moves[states[:-1], states[1:]]).sum())
        return states

    def steps(first, moves, size):
        def step(last, moves):
            state = pm.Categorical.dist(moves[last])
            return state, pm.pytensorf.collect_default_updates([state])

        return pytensor.scan(step, outputs_info=[first], non_sequences=[moves], n_steps=7)[0]

    first = pm.Categorical("first", [0.5, 0.5])
    later = pm.CustomDist("z", first, moves, dist=steps, initval=np.zeros(7, int))
    return pt.concatenate([first[None], later])


@pytest.mark.filterwarnings("ignore:Scan return signature")
@pytest.mark.parametrize("how", ["loop", "potential", "scan"])
def test_a_hidden_markov_chain_matches_a_sum_over_all_paths(how):
    with pm.Model() as model:
        stay, m = pm.Beta("stay", 1, 1), pm.Normal("m")
        moves = pt.stack([pt.stack([stay, 1 - stay]), pt.stack([0.3, 0.7])])
        pm.Normal("y", m * chain(how, moves), 0.8, observed=SERIES)
    paths = np.array(list(product(range(2), repeat=8)))

    def logs(stay, m):
        moves = np.log([[stay, 1 - stay], [0.3, 0.7]])[paths[:, :-1], paths[:, 1:]].sum(axis=1)
        return np.log(0.5) + moves + stats.norm.logpdf(SERIES, m * paths, 0.8).sum(axis=1)

    point = np.array([0.8, 1.9])
    given = assert_objective(model, lambda *x: special.logsumexp(logs(*x)), point).conditional(
        point
    )
    assert given.point[2:].tolist() == paths[logs(*point).argmax()].tolist()
    rng = np.random.default_rng(0)
    drawn = np.mean([given.draw(rng)[2:] for _ in range(4000)], axis=0)
    assert drawn == close(special.softmax(logs(*point)) @ paths, 0, 4 * 0.5 / 4000**0.5)


def test_flags_that_are_all_linked_are_left_to_the_sampler():
    with pm.Model() as model:
        flags = pm.Bernoulli("z", pm.Beta("p", 1, 1), shape=40)
        pm.Normal("y", flags.sum(), 1, observed=12.0)
    assert "too many combinations" in bvm.fit_mle(model).findings[0].message


def test_a_count_whose_range_another_state_opens_is_not_cut_short():
    with pm.Model() as model:
        present = pm.Bernoulli("z", pm.Beta("psi", 1, 2), shape=6)
        pm.Normal(
            "y", pm.Poisson("n", 3 * present), pm.HalfNormal("s"), observed=[0, 0, 3, 4, 0, 2]
        )
    assert "no fixed bounds" in bvm.fit_mle(model).findings[0].message


def test_a_sum_of_states_has_no_mle_and_rows_are_not_resampled():
    with pm.Model() as model:
        pm.Deterministic("total", (z := pm.Bernoulli("z", pm.Beta("psi", 1, 1), shape=40)).sum())
        pm.Binomial("y", 3, z * pm.Beta("p", 1, 1), observed=VISITS)
    fit = bvm.fit_mle(model, profile=False)
    assert np.isnan(fit["total"].value)
    assert "has only a posterior" in fit.findings[0].message
    with pytest.raises(bvm.InputError, match="parametric"):
        bvm.bootstrap(model, "resample")
