"""Finite differences, the Hessian and the line search."""

import numpy as np
import pytest
from by_hand import normal, random_precision, smooth
from scipy import optimize

from bayes_vs_mle.numerics import backtrack, bfgs_update, derivative, jacobian, measure_hessian

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def test_a_jacobian_has_a_row_for_each_direction():
    point, basis = np.array([0.3, 1.2]), np.array([[1.0, 2.0, 0.0], [0.5, 0.0, -1.0]])
    expected = basis.T * np.cos(point)
    np.testing.assert_allclose(jacobian(np.sin, point, basis), expected, rtol=1e-7)
    np.testing.assert_allclose(jacobian(np.sin, point, basis, 1e-7, np.sin(point)), expected, 1e-5)


def test_a_difference_backs_away_from_where_the_function_is_undefined():
    def function(x):
        return np.array([x[0] ** 2 if x[0] <= 1 else np.nan, 3 * x[0], np.nan])

    point = np.ones(1)
    found = derivative(function, point, point, centre=function(point))
    np.testing.assert_allclose(found, [2, 3, np.nan], rtol=1e-4)
    assert jacobian(function, point, np.eye(1), centre=function(point))[0, 2] == 0


@pytest.mark.parametrize("seed", range(10))
def test_the_hessian_is_found_from_a_basis_of_the_wrong_scale(seed):
    precision = random_precision(np.random.default_rng(seed), 4, decades=5)
    basis = measure_hessian(normal(np.zeros(4), precision), np.zeros(4), np.eye(4)).basis
    np.testing.assert_allclose(basis.T @ precision @ basis, np.eye(4), atol=1e-7)


def test_the_hessian_of_a_curved_valley():
    objective = smooth(lambda x: -optimize.rosen(x), lambda x: -optimize.rosen_der(x), 3)
    basis = measure_hessian(objective, np.ones(3), np.eye(3)).basis
    expected = np.linalg.inv(optimize.rosen_hess(np.ones(3)))
    np.testing.assert_allclose(basis @ basis.T, expected, rtol=1e-4)


def test_flat_and_rising_directions_are_reported():
    flat = measure_hessian(normal(np.zeros(2), np.ones((2, 2))), np.zeros(2), np.eye(2))
    assert (flat.basis.shape, flat.flat.shape) == ((2, 1), (2, 1))
    assert flat.flat[0, 0] / flat.flat[1, 0] == pytest.approx(-1)
    saddle = measure_hessian(normal(np.zeros(2), np.diag([1.0, -4.0])), np.zeros(2), np.eye(2))
    np.testing.assert_allclose(abs(saddle.uphill), [0, 0.5], atol=1e-9)


def test_the_product_form_is_the_textbook_bfgs_update():
    basis, (gradient, step) = np.random.default_rng(0).normal(size=(3, 3)), np.eye(3)[:2] + 0.3
    fall = step * [1.0, 2.0, 3.0]
    new, moved = bfgs_update(basis, gradient, step, fall)
    left = np.eye(3) - np.outer(step, fall) / (step @ fall)
    inverse = left @ left.T + np.outer(step, step) / (step @ fall)
    np.testing.assert_allclose(new @ new.T, basis @ inverse @ basis.T)
    np.testing.assert_allclose(new @ moved, basis @ inverse @ gradient)


def test_backtracking_lands_on_a_parabolas_top_and_gives_up_downhill():
    assert backtrack(lambda t: (t - 2 * t**2, "state"), 0.0, 1.0) == (0.25, 0.125, "state")
    assert backtrack(lambda t: (t if t < 0.05 else -np.inf, None), 0.0, 1.0)[0] == pytest.approx(
        0.01
    )
    assert backtrack(lambda t: (0.2 - t, None), 0.0, 0.0)[0] == 0.125
    assert backtrack(lambda t: (-t, None), 0.0, 1.0) is None
