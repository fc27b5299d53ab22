"""Objectives written out by hand, so that the numerics are tested without a model."""

import numpy as np

from bayes_vs_mle.numerics import Constraints, Objective, safe_gradient, safe_value


def smooth(value, gradient, size, lower=-np.inf, upper=np.inf, integer=False):
    box = (np.full(size, side) for side in (np.float64(lower), np.float64(upper), integer))
    exact = gradient and (lambda x: (value(x), gradient(x)))
    return Objective(safe_value(value), safe_gradient(safe_value(value), exact), *box)


def normal(centre, precision, **box):
    return smooth(
        lambda x: -(x - centre) @ precision @ (x - centre) / 2,
        lambda x: -precision @ (x - centre),
        len(centre),
        **box,
    )


def random_precision(rng, size, decades=0):
    """Correlated, with standard errors spread over this many powers of ten each way."""
    root = rng.normal(size=(size + 2, size)) * 10 ** rng.uniform(-decades, decades, size)
    return root.T @ root


def with_rows(base, kinks=None, weights=(), margins=None):
    """`base` minus `weights` times |K x - k|, where M x - m >= 0. Each pair is (matrix, offset)."""
    none = np.zeros((0, base.size)), np.zeros(0)
    (rows, offsets), (normals, floors), weights = kinks or none, margins or none, np.array(weights)

    def sides(x):
        return rows @ x - offsets, normals @ x - floors

    def value(x):
        bends, room = sides(x)
        return base.value(x) - weights @ abs(bends) if (room >= 0).all() else -np.inf

    def lagrangian(x, basis, signs, multipliers):
        more = multipliers @ normals - (weights * signs) @ rows
        return base.gradient(x, basis)[1] + more @ basis, *sides(x), -weights

    box = base.lower, base.upper, base.integer
    return Objective(value, safe_gradient(value), *box, Constraints(sides, lagrangian))
