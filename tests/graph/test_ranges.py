"""Interval arithmetic: its bounds hold every value, and are tight enough to be of use."""

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.graph.traversal import ancestors

from bayes_vs_mle.graph import Ranges, evaluate

X, Y = pt.dvector("x"), pt.dvector("y")
UNARY = [
    *(pt.exp, pt.tanh, pt.sign, pt.log1p, pt.expm1, pt.sigmoid, pt.softplus, pt.sqrt, pt.neg),
    *(pt.erf, pt.erfc, pt.sin, pt.cos, pt.abs, pt.sqr, pt.reciprocal, pt.cumsum, pt.cumprod),
    *(lambda v: v**2, lambda v: v**3, lambda v: v[::-1], lambda v: v.sum() + 0 * v),
    *(pt.special.softmax, lambda v: pt.tanh(v * 3).astype("int64") * 1.0, lambda v: (v > 0) * 1.0),
]
BINARY = [
    *(pt.add, pt.sub, pt.mul, pt.true_div, pt.maximum, pt.minimum, pt.pow),
    *(lambda a, b: pt.clip(a, b, 0.5), lambda a, b: pt.switch(a > b, a, b)),
    lambda a, b: pt.concatenate([a[:1], b[1:]]),
]


def expression(rng, depth):
    if depth == 0:
        return [X, Y][rng.integers(2)]
    if rng.random() < 0.5:
        return UNARY[rng.integers(len(UNARY))](expression(rng, depth - 1))
    return BINARY[rng.integers(len(BINARY))](*(expression(rng, depth - 1) for _ in range(2)))


@pytest.mark.parametrize("seed", range(8))
def test_no_value_of_a_random_expression_escapes_its_bounds(seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        graph = expression(rng, rng.integers(1, 4))
        box = {root: np.sort(rng.choice([-3, -1, 0, 0.5, 2], 2, False)) for root in (X, Y)}
        low, high = Ranges(box, {}).of(graph)
        for _ in range(6):
            data = {root: rng.uniform(*box[root], 3) for root in box}
            values, *steps = evaluate([graph, *ancestors([graph])], data)
            if not any(np.isnan(step).any() for step in steps):
                assert np.all((low - 1e-12 <= values) & (values <= high + 1e-12))


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        (X * Y, (-6, 3)),
        (X - Y, (0, 5)),
        (pt.exp(Y), (np.exp(-2), np.e)),
        (pt.maximum(Y, 0), (0, 1)),
        (Y**2, (0, np.inf)),
        (X / pt.exp(Y), (0, np.inf)),
        (pt.gammaln(X), (-np.inf, np.inf)),
    ],
)
def test_known_bounds(graph, expected):
    np.testing.assert_allclose(np.ravel(Ranges({X: (1, 3), Y: (-2, 1)}, {}).of(graph)), expected)


def test_data_bound_each_entry_apart():
    ranges = Ranges({X: (0, np.inf)}, {Y: np.array([2.0, -1.0, 0.0])})
    np.testing.assert_array_equal(ranges.of(X * Y), [[0, -np.inf, 0], [np.inf, 0, 0]])
    assert ranges.keeps_sign(X * Y)
    assert not ranges.never_negative(X * Y)
