"""Standard errors by the delta method: with covariance B B', that of q is the length of q'B."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from math import nan
from typing import Any

import numpy as np
from scipy import sparse

from bayes_vs_mle import numerics
from bayes_vs_mle.graph import Function, TooDenseError
from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.model import Quantities
from bayes_vs_mle.numerics import STEP, LocalMaximum, Matrix, Vector, derivative

_TRIES = 7  # at a derivative; a quantity that is undefined here uses them all
_LONGEST_STEP, _LATENT_STEP = 0.5, 1e-5  # in standard errors
_TOUCHED = 1e-6  # a coordinate's relative part in an active row
_OFF_ACTIVE_SET = 0.01  # in standard errors: the move that shows which quantities are held
_UNMOVED = numerics.Resolution(numerics.AS_ZERO, 1e-14)
_BEYOND_ERROR = 1e9  # A quantity whose error is this much smaller than that move has none.


@dataclass(frozen=True)
class Measured:
    """A group of quantities at a maximum. `held` flags those that a bound, constraint, kink or
    whole number leaves without an error. `slopes` are their derivatives along the Hessian's
    basis."""

    values: Vector
    errors: Vector
    held: Vector
    slopes: Matrix


def delta_errors(function: Function, point: Vector, columns: Iterable[Vector], **how: Any) -> Any:
    """The errors of a vector function. `columns` are those of B, and `how` is for `derivative`."""
    slopes = (derivative(function, point, each, tries=_TRIES, **how) for each in columns)
    return np.sqrt(sum(slope**2 for slope in slopes))


def quantity_slopes(
    marginal: Marginal, group: Quantities, point: Vector, basis: Matrix, step: float = STEP
) -> Matrix:
    """Each quantity's derivative along each column of `basis`."""
    exact = marginal.coordinate if group is marginal.density.main else np.full(group.size, -1)
    slopes = np.zeros((group.size, basis.shape[1]))
    function = partial(marginal.quantities, group=group)
    for index, column in enumerate(basis.T if (exact < 0).any() else ()):
        slopes[:, index] = derivative(function, point, column, step, tries=_TRIES)
    slopes[exact >= 0] = basis[exact[exact >= 0]]
    return slopes


def measure(marginal: Marginal, maximum: LocalMaximum, group: Quantities) -> Measured:
    objective, point, hessian = marginal.objective, maximum.point, maximum.hessian
    at_limit = objective.on_bound(point) | maximum.collapsed
    at_limit &= np.isfinite(objective.nearer_bound(point))
    values = marginal.quantities(np.where(at_limit, objective.nearer_bound(point), point), group)
    if np.isnan(values).any():
        values = np.where(np.isnan(values), marginal.quantities(point, group), values)
    # A function of the most probable states, such as their sum, estimates nothing.
    is_derived = group.flags([variable.role == "derived" for variable in group.variables])
    of_states = (
        is_derived & group.uses_latent & marginal.density.integer[marginal.density.latent].any()
    )
    values = np.where(group.uses_predictive | of_states, nan, values)
    if hessian is None:
        return Measured(values, values * nan, np.zeros(group.size, bool), np.zeros((group.size, 0)))
    step = np.clip(np.cbrt(hessian.noise), STEP, _LONGEST_STEP)
    slopes = quantity_slopes(marginal, group, point, hessian.basis, step)
    errors = np.linalg.norm(slopes, axis=1)
    errors = np.hypot(errors, _conditional_errors(marginal, point, group))
    errors = np.where(np.isfinite(values), errors, nan)
    held = _held(marginal, maximum, group, values, errors)
    return Measured(values, np.where(held, nan, errors), held, slopes)


def _conditional_errors(marginal: Marginal, point: Vector, group: Quantities) -> Vector | float:
    """What the latent variables leave open, given the parameters."""
    density = marginal.density
    if not group.uses_latent.any() or (found := marginal.conditional(point)) is None:
        return 0.0
    centre, spread, unknown = found.point, found.spread, np.where(group.uses_latent, nan, 0.0)
    if spread is None:
        return unknown
    try:
        colouring = numerics.colouring(group.latent_pattern(density.data, centre))
    except TooDenseError:
        return unknown
    function, size = partial(density.quantities, group=group), len(colouring.colours)
    steps = np.sqrt(spread.variances(sparse.eye_array(size, format="csr")))
    here, direction, products = function(centre), np.zeros(len(centre)), []
    for colour in range(colouring.count):
        direction[density.latent] = steps * (colouring.colours == colour)
        products.append(derivative(function, centre, direction, _LATENT_STEP, here, _TRIES))
    slopes = colouring.entries(np.array(products)) / steps[colouring.pattern.indices]
    return np.sqrt(spread.variances(numerics.with_entries(colouring.pattern, slopes)))


def _held(
    marginal: Marginal, maximum: LocalMaximum, group: Quantities, values: Vector, errors: Vector
) -> Vector:
    objective, point, hessian = marginal.objective, maximum.point, maximum.hessian
    assert hessian is not None
    fixed = ~hessian.basis.any(axis=1) & ~hessian.flat.any(axis=1)
    shared = np.zeros(len(point), bool)
    lengths = np.linalg.norm(maximum.basis, axis=1)
    if maximum.active_set and maximum.is_constrained:  # One row may hold several coordinates.
        unit = maximum.basis / np.where(lengths > 0, lengths, 1)[:, None]
        parts = abs(maximum.active_set.normals @ np.linalg.pinv(unit))
        touched = parts > _TOUCHED * parts.max(axis=1, keepdims=True)
        shared = touched[touched.sum(axis=1) > 1].any(axis=0)
    if not (fixed | shared).any():
        return np.zeros(group.size, bool)
    moving = (fixed | shared) & ~objective.integer
    scales = numerics.diagonal_basis(objective.boxed(), point, moving).sum(axis=1)
    steps = np.minimum(np.maximum(scales, lengths), objective.upper - objective.lower)
    # Unequal steps cannot cancel in a difference.
    steps = steps * _OFF_ACTIVE_SET * np.linspace(0.5, 1, len(point)) + objective.integer
    steps[point >= objective.ceiling] *= -1

    def moved(chosen: Vector, least: Vector | float = 0.0) -> Vector:
        change = abs(marginal.quantities(point + steps * chosen, group) - values)
        return ~(change <= _UNMOVED.at(values) + least) & np.isfinite(values)

    at_end = (values == marginal.density.support(group)).any(axis=0)  # as a simplex's empty cell
    least = np.where(at_end, 0.0, _BEYOND_ERROR * np.nan_to_num(errors))
    return (shared.any() & moved(shared)) | moved(fixed, least)
