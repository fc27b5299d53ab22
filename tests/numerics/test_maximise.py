"""The optimiser on functions whose maxima are known."""

import numpy as np
import pytest
from by_hand import normal, random_precision, smooth, with_rows
from scipy import optimize
from sklearn.linear_model import Lasso

from bayes_vs_mle.numerics import BoxTransform, are_separate, maximise, nelder_mead

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("seed", range(10))
def test_a_parabola_is_solved_whatever_its_units(seed):
    rng = np.random.default_rng(seed)
    precision = random_precision(rng, 5, decades=6)
    errors = np.sqrt(np.diag(np.linalg.inv(precision)))
    centre = 100 * errors * rng.normal(size=5)
    found = maximise(normal(centre, precision), np.zeros(5))
    assert found.converged
    np.testing.assert_allclose((found.point - centre) / errors, 0, atol=1e-8)
    np.testing.assert_allclose(np.linalg.norm(found.basis, axis=1), errors, rtol=1e-5)


@pytest.mark.parametrize("gradient", [lambda x: -optimize.rosen_der(x), None])
def test_rosenbrocks_valley(gradient):
    found = maximise(smooth(lambda x: -optimize.rosen(x), gradient, 2), np.array([-1.2, 1.0]))
    assert found.converged
    np.testing.assert_allclose(found.point, 1, atol=1e-6)


@pytest.mark.parametrize("seed", range(100))
def test_bounds_agree_with_non_negative_least_squares(seed):
    rng = np.random.default_rng(seed)
    design, data = rng.normal(size=(12, 5)), rng.normal(size=12)
    objective = normal(np.linalg.lstsq(design, data)[0], design.T @ design, lower=0)
    found, expected = maximise(objective, np.ones(5)), optimize.nnls(design, data)[0]
    np.testing.assert_allclose(found.point, expected, atol=1e-7)
    np.testing.assert_array_equal(objective.on_bound(found.point), expected == 0)


@pytest.mark.parametrize("seed", range(10))
def test_kinks_give_the_lassos_exact_zeros(seed):
    rng = np.random.default_rng(seed)
    design, data = rng.normal(size=(30, 6)), rng.normal(size=30)
    squares = normal(np.linalg.lstsq(design, data)[0], design.T @ design)
    found = maximise(with_rows(squares, (np.eye(6), np.zeros(6)), [4.0] * 6), np.ones(6))
    expected = Lasso(4 / 30, fit_intercept=False, tol=1e-14).fit(design, data).coef_
    np.testing.assert_allclose(found.point, expected, atol=1e-8)
    np.testing.assert_array_equal(found.point == 0, expected == 0)
    np.testing.assert_array_equal(found.active_set.kinks, expected == 0)


@pytest.mark.parametrize("seed", range(10))
def test_constraints_agree_with_linear_programming(seed):
    rng = np.random.default_rng(seed)
    normals, gain = rng.normal(size=(200, 3)), rng.normal(size=3)
    objective = with_rows(smooth(gain.dot, lambda _: gain, 3), margins=(normals, -np.ones(200)))
    found = maximise(objective, np.zeros(3))
    expected = optimize.linprog(-gain, -normals, np.ones(200), bounds=(None, None))
    np.testing.assert_allclose(found.point, expected.x, atol=1e-9)
    np.testing.assert_allclose(found.active_set.multipliers, -expected.ineqlin.marginals, atol=1e-6)


def test_a_start_on_a_saddle_is_left():
    objective = smooth(lambda x: -((x @ x - 1) ** 2) - x[1] ** 2 / 2, None, 2)
    np.testing.assert_allclose(abs(maximise(objective, np.zeros(2)).point), [1, 0], atol=1e-6)


def test_a_collapse_onto_a_bound_is_unbounded():
    found = maximise(smooth(lambda x: -np.log(x[0]), lambda x: -1 / x, 1, lower=0), np.ones(1))
    assert (found.status, found.collapsed.tolist()) == ("unbounded", [True])


def test_a_supremum_at_infinity_is_marked_as_diverging():
    found = maximise(smooth(lambda x: -1 / x[0], lambda x: x**-2, 1, lower=0), np.ones(1))
    assert found.diverging.all()
    assert not found.is_isolated


def test_integers_are_searched_with_the_rest_refitted():
    objective = normal(np.array([41.3, 2.0]), np.array([[1, 0.9], [0.9, 1]]), integer=[True, False])
    np.testing.assert_allclose(maximise(objective, np.zeros(2)).point, [41, 2.27], atol=1e-7)


def test_nelder_mead_goes_on_where_an_unread_kink_stops_newton():
    objective = smooth(lambda x: -50 * abs(x[1] - x[0] ** 2) - abs(1 - x[0]), None, 2)
    stalled = maximise(objective, np.array([-1.2, 2.0]))
    assert stalled.value < -0.1
    np.testing.assert_allclose(nelder_mead(objective, stalled).point, 1, atol=1e-3)


def test_maxima_are_separate_only_across_a_valley_of_the_given_depth():
    objective = smooth(lambda x: -((x[0] ** 2 - 1) ** 2), None, 1)
    left, right, again = (maximise(objective, np.array([x])) for x in (-1.2, 0.8, 1.2))
    assert are_separate(objective, left, right, 0.9)
    assert not are_separate(objective, left, right, 1.1)
    assert not are_separate(objective, right, again, 1e-6)
    near = np.array([1.02])
    assert right.attracts(near, objective.value(near), objective.integer)
    assert not left.attracts(near, objective.value(near), objective.integer)


@pytest.mark.parametrize("copies", [1, 5])  # Few coordinates take a loop, and many take NumPy.
def test_the_box_transform_is_a_bijection_with_the_right_jacobian(copies):
    lower, upper = np.tile([[0, -np.inf, -1, -np.inf], [np.inf, 2, 3, np.inf]], copies)
    box, free = BoxTransform(lower, upper), np.random.default_rng(0).normal(size=4 * copies)
    point, slopes, log_jacobian, gradient = box.constrain(free)
    np.testing.assert_allclose(box.free(point), free)
    np.testing.assert_allclose(box.points(free[None])[0], point)
    np.testing.assert_allclose(np.diag(optimize.approx_fprime(free, box.point)), slopes, rtol=1e-5)
    assert log_jacobian == pytest.approx(np.log(abs(slopes)).sum())
    expected = optimize.approx_fprime(free, lambda u: box.constrain(u)[2])
    np.testing.assert_allclose(gradient, expected, atol=1e-5)
