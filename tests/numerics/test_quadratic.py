"""Both methods for the quadratic programme, against brute force over every active set."""

from itertools import product

import numpy as np
import pytest
from by_hand import random_precision

from bayes_vs_mle.numerics import quadratic
from bayes_vs_mle.numerics.quadratic import Rows, solve_quadratic


def programme(seed, kinks=3, constraints=3):
    rng = np.random.default_rng(seed)
    weights, none = rng.uniform(0.5, 3, kinks), np.zeros(constraints)
    offsets = np.r_[rng.normal(size=kinks), rng.uniform(0, 1, constraints)]
    jacobian = rng.normal(size=(kinks + constraints, 3))
    rows = Rows(offsets, jacobian, np.r_[-weights, none], np.r_[weights, none + np.inf])
    return 3 * rng.normal(size=3), random_precision(rng, 3), rows


def gain(gradient, curvature, rows, step):
    after, kink = rows.offset + rows.jacobian @ step, np.isfinite(rows.high)
    if (after[~kink] < -1e-9).any():
        return -np.inf
    return gradient @ step - step @ curvature @ step / 2 - rows.high[kink] @ abs(after[kink])


def brute_force(gradient, curvature, rows):
    steps = []
    for signs in map(np.array, product([-1, 0, 1], repeat=len(rows.offset))):
        held = rows.jacobian[signs == 0]
        if len(held) <= 3:
            system = np.block([[curvature, held.T], [held, np.zeros((len(held),) * 2)]])
            right = np.r_[gradient + (signs * rows.low) @ rows.jacobian, -rows.offset[signs == 0]]
            steps.append(np.linalg.solve(system, right)[:3])
    return max(steps, key=lambda step: gain(gradient, curvature, rows, step))


@pytest.mark.parametrize("method", ["pivoting", "barrier"])
@pytest.mark.parametrize("seed", range(12))
def test_each_method_finds_the_optimum_and_its_multipliers(seed, method, monkeypatch):
    if method == "barrier":
        monkeypatch.setattr(quadratic, "_by_pivoting", lambda *_: None)
    gradient, curvature, rows = programme(seed)
    found = solve_quadratic(gradient, curvature, rows, np.zeros(6, bool))
    expected = brute_force(gradient, curvature, rows)
    np.testing.assert_allclose(found.step, expected, atol=1e-7)
    np.testing.assert_array_equal(found.active, abs(rows.offset + rows.jacobian @ expected) < 1e-9)
    residual = gradient - curvature @ found.step + found.multipliers @ rows.jacobian
    np.testing.assert_allclose(residual, 0, atol=1e-6)


def test_a_far_constraint_joins_once_a_step_would_cross_it():
    offsets = np.r_[np.linspace(0.01, 0.1, 1000), 2.0]
    jacobian = np.r_[np.tile([0.0, 1.0], (1000, 1)), [[-1.0, 0.0]]]
    rows = Rows(offsets, jacobian, np.zeros(1001), np.full(1001, np.inf))
    found = solve_quadratic(np.array([5.0, 1.0]), np.eye(2), rows, np.zeros(1001, bool))
    np.testing.assert_allclose(found.step, [2, 1])
    assert np.flatnonzero(found.active).tolist() == [1000]
