"""Each pass changes the graph as it says, and leaves its values alone."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.traversal import toposort
from scipy import optimize, special, stats

from bayes_vs_mle import graph
from bayes_vs_mle.graph import evaluate

X, Y, S = pt.dvector("x"), pt.dvector("y"), pt.dscalar("s")
RNG = np.random.default_rng(0)
AT = {X: RNG.normal(size=5), Y: RNG.normal(size=5), S: np.array(1.7)}


def value(variable, data=AT):
    return evaluate([variable], data)[0]


def count(variable, name):
    ops = (getattr(node.op, "scalar_op", node.op) for node in toposort([variable]))
    return sum(type(op).__name__ == name for op in ops)


@pytest.mark.parametrize("link", ["logit_p", "p"])
def test_a_bernoulli_likelihood_takes_one_logarithm_a_row(link):
    logp = pm.logp(pm.Bernoulli.dist(**{link: X if link == "logit_p" else X**2 / 9}), Y > 0)
    (ours,), (plain,) = graph.stabilised([logp]), graph.stabilised([logp], plain=True)
    logarithms = [sum(count(v, k) for k in ("Softplus", "Log", "Log1p")) for v in (ours, plain)]
    assert logarithms == ([1, 2] if link == "logit_p" else [2, 2])
    np.testing.assert_allclose(value(ours), value(logp), rtol=1e-12)


def test_the_gradient_of_a_clip_whose_bounds_cross():
    cost = pt.clip(X, Y, -Y).sum()
    expected = optimize.approx_fprime(AT[Y], lambda y: value(cost, AT | {Y: y}))
    np.testing.assert_allclose(value(graph.gradients(cost, [Y])[0]), expected, atol=1e-6)


def test_the_gradient_of_a_log_sum_exp_is_a_softmax():
    (short,), (plain,) = (graph.gradients(S * pt.logsumexp(X), [X], each) for each in (False, True))
    assert (count(short, "Exp"), count(plain, "Exp")) == (1, 0)  # PyTensor's is one opaque step.
    np.testing.assert_allclose(value(short), 1.7 * special.softmax(AT[X]))


def test_a_support_becomes_margins_and_the_density_extends_past_it():
    smooth, needs = graph.split_support(pm.logp(pm.Uniform.dist(-S, S), X * 3))
    np.testing.assert_allclose(value(smooth), -np.log(3.4))
    margins = {tuple(np.ravel(value(needed.margin))) for needed in needs}
    assert margins == {tuple(3 * AT[X] + 1.7), tuple(1.7 - 3 * AT[X]), (3.4,)}


def test_a_mixtures_component_sets_no_constraint():
    parts = [pm.logp(each, X) for each in (pm.Uniform.dist(0, S), pm.Normal.dist())]
    logp = pt.logaddexp(*parts)
    assert graph.split_support(logp) == (logp, [])


@pytest.mark.parametrize("settled", [True, False])
def test_only_settled_checks_are_dropped(settled):
    logp = pt.exp(pm.logp(pm.Normal.dist(0, S), X))
    result = graph.without_settled_checks(logp, lambda _: settled)
    assert any(isinstance(n.op, CheckParameterValue) for n in toposort([result])) != settled
    np.testing.assert_allclose(value(result), stats.norm.pdf(AT[X], 0, 1.7))


@pytest.mark.parametrize(
    "logp",
    [
        -abs(X - Y),
        pt.maximum(X, Y) * S,
        pt.minimum(abs(X), 1.0),
        X * pt.switch(X > 0, -0.9, 0.1),
        graph.split_support(pm.logp(pm.AsymmetricLaplace.dist(mu=X, b=2, q=0.8), 0.2))[0],
    ],
)
def test_kinks_with_their_signs_give_the_same_density_with_no_jump(logp):
    rewritten, kinks = graph.split_kinks(logp, lambda z: z in graph.dependents([z], [X]))
    data = dict(AT)
    for kink in kinks:
        argument = value(kink.argument, data)
        data |= {kink.sign: np.sign(argument), kink.offset: 0 * argument}
    assert kinks
    assert not count(rewritten, "Abs") + count(rewritten, "Maximum") + count(rewritten, "Minimum")
    assert not graph.has_jumps(rewritten, lambda _: True)
    np.testing.assert_allclose(value(rewritten, data), value(logp))


def test_steps_are_jumps_and_plateaus():
    for stepped in (pt.switch(X > S, 1.0, 0.0), pt.floor(X)):
        assert graph.has_jumps(stepped, lambda _: True)
        assert not graph.has_jumps(stepped, lambda _: False)
        assert graph.has_plateaus(stepped, [X])
    assert not graph.has_plateaus(pt.exp(X) * X.shape[0], [X])


def shortened(short, data):
    return value(short.logp, data | dict(zip(short.summaries, short.summarise(data), strict=True)))


def test_a_linear_normal_likelihood_is_its_qr_factor():
    design, known = RNG.normal(size=(400, 5)), RNG.uniform(1, 2, 400)
    data, mean = AT | {Y: RNG.normal(size=400)}, design @ X + known - pt.exp(S)
    short = graph.compressed_normal(Y, mean, S * known, [X, S], lambda v: value(v, data))
    for each in (data, data | {Y: RNG.normal(size=400), X: np.ones(5)}):
        expected = stats.norm.logpdf(each[Y], value(mean, each), 1.7 * known).sum()
        assert shortened(short, each) == pytest.approx(expected, rel=1e-12)
    assert short.summarise(data)[0].shape == (7, 7)
    assert not graph.compressed_normal(Y, pt.exp(mean), S, [X, S], lambda v: value(v, data))


def test_repeated_rows_are_counted_unless_a_row_depends_on_others():
    data, groups = AT | {Y: RNG.poisson(2, 3000) * 1.0}, RNG.integers(5, size=3000)
    logp = Y * X[groups] - pt.exp(X[groups])
    short = graph.counted_rows(logp, 3000, [X], lambda v: value(v, data))
    assert len(short.summarise(data)[0]) < 60
    assert shortened(short, data) == pytest.approx(value(logp, data).sum(), rel=1e-12)
    assert not graph.counted_rows(pt.cumsum(logp), 3000, [X], lambda v: value(v, data))


def test_single_precision_is_restated_in_double():
    narrow = pt.fvector("narrow")
    (wide,) = graph.in_double_precision([(narrow + np.float32(1e6)).sum() - 5e6], {narrow: X})
    assert graph.has_singles([narrow + 1])
    assert not graph.has_singles([wide])
    assert value(wide) == pytest.approx(AT[X].sum(), abs=1e-8)
