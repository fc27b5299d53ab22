"""Check the density against PyMC's own, and its gradient against differences."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from math import inf, isfinite
from typing import Any

import numpy as np

from bayes_vs_mle.graph import Function
from bayes_vs_mle.model.density import Density
from bayes_vs_mle.model.objectives import TERMS, ObjectiveName
from bayes_vs_mle.model.reference import Evaluation
from bayes_vs_mle.numerics import Vector, derivative, safe_value
from bayes_vs_mle.runtime import NumericalError, is_from_model, may_be_ours, silently

type _Points = Sequence[Vector]

_NEGLIGIBLE = 1e-6  # a difference in log density
_RANDOM = 1e-2  # a difference in log density between two evaluations at one point
# Relative: the tolerance, and the moves of the point that show rounding error.
_DOUBLE, _SINGLE = (1e-9, 1e-12), (1e-5, 1e-6)
_QUANTITY_SHAKE = 1e-6
_NOISE_PROBES, _NOISE_MARGIN = 4, 10
_OFF_CONSTRAINT, _OFF_BOUND = 1e-9, 1e-3  # shares of the way to the start
_NEARBY = (0.1, 1e-3)  # relative distances of a point in general position
_DIFFERENCE_STEPS = (1e-3, 1e-4)  # shares of that distance
_FINE_STEPS = (1e-6, 1e-8, 1e-10)  # Those span many periods of a high frequency.
_GRADIENT_TOLERANCE = 1e-3  # loose, as an ODE solver's gradient is approximate
_MOST_DIRECTIONS = 6
# PyMC reads every observation, where we may read a summary. From this many, it gets fewer points.
_LONG_DATA = 100_000
_CHECKED_DRAWS, _CHECKED_DRAWS_IF_LONG = 3, 2


class MismatchError(Exception):
    """Our density is not PyMC's. The message says where."""


class GradientMismatchError(MismatchError):
    """The density is right, but its gradient is not that of its values."""


def verify_start(density: Density) -> None:
    """Check the start, where terms often vanish, and a point near it, where they do not."""
    if density.is_verified or density.roles.simulated:
        return
    check = _Check(density, "posterior")
    check.values(density.start)
    for near in islice(_nearby(density, density.start), 1):
        with _unless_the_model_fails():
            if density.observations < _LONG_DATA:
                check.values(near[0])
            _check_predictive(density, *near)
            _check_gradient(density, *near)
    density.is_verified = True


def verify(
    density: Density, objective: ObjectiveName, points: _Points, around: _Points | None = None
) -> None:
    """Raise `MismatchError` unless the objective and the reported quantities are PyMC's at
    `points`. Given points `around` the first, it checks those too, and the gradient."""
    if density.roles.simulated:
        return
    check = _Check(density, objective)
    usable = [point for point in points if np.isfinite(point).all()]
    for point in usable:
        check.values(point)
    if around is None or not usable:
        return
    for point in around if density.observations < _LONG_DATA else ():
        with _unless_the_model_fails():
            check.values(point)
    with _unless_the_model_fails():
        found = []
        for near in _nearby(density, usable[0]):
            _check_predictive(density, *near)
            found.append(_check_gradient(density, *near))
        # A formula such as inf * 0 can spoil the gradient of a smooth density everywhere.
        if found and not any(found):
            raise GradientMismatchError(f"the gradient is NaN near {density.describe(usable[0])}")


@contextmanager
def _unless_the_model_fails() -> Iterator[None]:
    """At points of the check's own choosing, errors and warnings are left for the fit to find."""
    try:
        with silently():
            yield
    except Exception as error:
        if not is_from_model(error):
            raise


def outermost(density: Density, draws: np.ndarray) -> list[Vector]:
    """A few draws far from each other and from the middle, where a wrong density shows first."""
    scaled = (draws - draws.mean(axis=0)) / (draws.std(axis=0) + 1e-300)
    nearest, chosen = (scaled**2).sum(axis=1), []
    for _ in range(_CHECKED_DRAWS if density.observations < _LONG_DATA else _CHECKED_DRAWS_IF_LONG):
        at = nearest.argmax()
        nearest = np.minimum(nearest, ((scaled - scaled[at]) ** 2).sum(axis=1))
        chosen.append(draws[at])
    return chosen


class _Check:
    """Compares vectors that hold the objective, once for each evaluator, and the quantities."""

    def __init__(self, density: Density, objective: ObjectiveName) -> None:
        self._density, self._objective = density, objective
        blueprint = density.blueprint
        programs = [blueprint.objectives.value(objective), blueprint.objectives.smooth(objective)]
        tapes: list[Function] = [*density.recorded_tapes(programs)]
        self._evaluators = [*map(density.bound, programs), *tapes]
        self._groups = [group for group in (blueprint.main, blueprint.long) if group.size]
        self._tolerance, self._shake = _SINGLE if blueprint.reference.is_single else _DOUBLE

    @cached_property
    def _stabilised(self) -> Callable[[Vector], Evaluation]:
        density = self._density
        return density.guarded(density.blueprint.reference.bind(density.data, stabilise=True))

    def values(self, point: Vector) -> None:
        point = self._density.wrapped(point)
        ours, reference = self._ours(point), self._density.reference
        try:
            theirs, allowed = self._theirs(reference, point)
        except Exception as error:  # PyMC needs only the rewritten graph to work.
            if not may_be_ours(error):
                raise
            reference = self._stabilised
            theirs, allowed = self._theirs(reference, point)
        wrong = _differ(ours, theirs, allowed)
        if not wrong.any():
            return
        again = self._theirs(reference, point)[0][0]
        if abs(again - theirs[0]) > _RANDOM:
            raise MismatchError(
                f"PyMC's log density is not repeatable: it gave {theirs[0]:.8g} and then "
                f"{again:.8g} at {self._density.describe(point)}. A function in the model draws "
                "random numbers or keeps a state"
            )
        for trial in map(self._density.wrapped, self._off_edges(self._density.turned(point))):
            wrong &= self._beyond_rounding(trial)
            if not wrong.any():
                return
        at, count = int(wrong.argmax()), len(self._evaluators)
        labels = ["the log density"] * count + [x for group in self._groups for x in group.labels]
        raise MismatchError(
            f"at {self._density.describe(point)}, {labels[at]} is {ours[at]:.10g} here and "
            f"{theirs[at]:.10g} in PyMC"
        )

    def _off_edges(self, point: Vector) -> Iterator[Vector]:
        """An optimum may be the limit on an edge that PyMC's support leaves out."""
        density = self._density
        inward = (density.jittered(density.start, _NEARBY[-1]) - point) * ~density.integer
        gap = np.minimum(point - density.lower, density.upper - point)
        yield point
        yield point + _OFF_CONSTRAINT * inward
        yield point + np.where(gap < _OFF_BOUND * abs(inward), _OFF_BOUND, _OFF_CONSTRAINT) * inward

    def _beyond_rounding(self, point: Vector) -> Vector:
        density, rng = self._density, np.random.default_rng(0)
        theirs, allowed = self._theirs(self._stabilised, point)
        noise = np.zeros(len(theirs))
        for _ in range(_NOISE_PROBES):
            shake = self._shake * rng.normal(size=len(point)) * ~density.integer
            shaken = np.clip(density.turned(point) * (1 + shake), density.lower, density.upper)
            change = abs(self._theirs(self._stabilised, density.wrapped(shaken))[0] - theirs)
            noise = np.maximum(noise, np.nan_to_num(change, posinf=0))
        # A quantity such as p / (1 - p) can magnify a last digit that so small a move leaves alone.
        moved = self._theirs(self._stabilised, density.jittered(point, _QUANTITY_SHAKE))[0]
        quantities = np.arange(len(theirs)) >= len(self._evaluators)
        noise += np.where(quantities, np.nan_to_num(abs(moved - theirs), nan=inf, posinf=inf), 0)
        return _differ(self._ours(point), theirs, allowed + _NOISE_MARGIN * noise)

    def _ours(self, point: Vector) -> Vector:
        totals = [_finite(each, point) for each in self._evaluators]
        if totals[1] == -inf:  # Only the gradient may have failed, and differences replace it.
            totals[1] = totals[0]
        parts = [np.array(totals)]
        for group in self._groups:
            try:
                values = self._density.bound(group.values)(point)[0]
            except NumericalError:
                values = np.full(group.size, np.nan)
            low, high = group.ranges
            slack = self._tolerance * abs(values)
            parts.append(np.clip(values, low - np.nan_to_num(slack), high + np.nan_to_num(slack)))
        return np.concatenate(parts)

    def _theirs(
        self, reference: Callable[[Vector], Evaluation], point: Vector
    ) -> tuple[Vector, Vector]:
        """PyMC's side, and the difference that is allowed in each entry."""
        try:
            found = reference(point)
        except NumericalError:
            counts = len(self._evaluators), sum(group.size for group in self._groups)
            return np.full(sum(counts), -inf), np.repeat([0, inf], counts)
        total, magnitude = self._total(found)
        arrays = [found.arrays[v.name] for group in self._groups for v in group.variables]
        quantities = np.concatenate([np.ravel(array) for array in arrays], dtype=float)
        floor = self._shake * abs(point).max()
        # Where the density is zero, no quantity is reported.
        allowed = floor + self._tolerance * abs(quantities) + (0 if isfinite(total) else inf)
        count, own = len(self._evaluators), _NEGLIGIBLE + self._tolerance * magnitude
        return np.r_[[total] * count, quantities], np.r_[[own] * count, allowed]

    def _total(self, found: Evaluation) -> tuple[float, float]:
        """The objective, and the sum of its entries' sizes."""
        objectives, terms = self._density.blueprint.objectives, TERMS[self._objective]
        weights: Mapping[str, Vector] = self._density.weights
        counted = [v for v in found.log_jacobians if objectives.term_of_jacobian(v) in terms]
        parts: list[Any] = [found.log_jacobians[rv] for rv in counted]
        possible = found.allowed
        for variable, logp in found.logps.items():
            if (weight := weights.get(variable.name)) is not None:
                logp = np.where(weight > 0, weight * logp, 0.0)
            if objectives.term_of(variable) in terms:
                parts.append(logp)
            elif objectives.term_of(variable) == "prior":  # The MLE keeps to its support.
                possible &= not np.isneginf(logp).any()
        total = sum(float(np.sum(part, dtype=float)) for part in parts)
        if not (possible and isfinite(total)):
            return -inf, 0.0
        return total, sum(float(np.sum(np.abs(part))) for part in parts)


def _differ(ours: Vector, theirs: Vector, allowed: Vector) -> Vector:
    missing = ~np.isfinite(ours) & ~np.isfinite(theirs)
    return ~(missing | np.isinf(allowed) | (abs(ours - theirs) <= allowed))


def _finite(function: Function, point: Vector) -> float:
    return safe_value(lambda at: function(at)[0])(point)


def _nearby(density: Density, point: Vector) -> Iterator[tuple[Vector, Vector]]:
    """Points near this one where the density is not zero, each with the step to it."""
    for distance in _NEARBY:
        step, value = density.jittered(point, distance) - point, -inf
        with _unless_the_model_fails():
            value = safe_value(density.value("posterior"))(point + step)
        if isfinite(value):
            yield point + step, step


def _check_predictive(density: Density, point: Vector, step: Vector) -> None:
    if density.predictive.any():
        informed = safe_value(density.value("map"))
        here, there = informed(point), informed(point - step * density.predictive)
        if abs(here - there) > _NEGLIGIBLE + _DOUBLE[0] * abs(here):
            raise MismatchError("the data depend on a variable that was taken to touch none")


def _check_gradient(density: Density, point: Vector, step: Vector) -> bool:
    """Each variable's gradient must be that of the values. False if the gradient is NaN."""
    if (function := density.value_and_gradient("posterior")) is None:
        return True
    try:
        total, gradient = function(point)
    except NumericalError:
        return False
    value, owners = safe_value(density.value("posterior")), density.blueprint.owners
    for owner in np.unique(owners % _MOST_DIRECTIONS):
        direction, quotients = step * (owners % _MOST_DIRECTIONS == owner), []
        parts = np.where(direction == 0, 0.0, gradient * direction)
        for length in _DIFFERENCE_STEPS:
            quotients.append(float(derivative(value, point, direction, length, tries=1)))
            allowed = _GRADIENT_TOLERANCE * abs(parts).sum() + _NOISE_MARGIN * np.ptp(quotients)
            if not abs(quotients[-1] - parts.sum()) > allowed + _DOUBLE[1] * abs(total) / length:
                break
        else:
            fine = (derivative(value, point, direction, each, tries=1) for each in _FINE_STEPS)
            if any(abs(x - parts.sum()) < _GRADIENT_TOLERANCE * abs(parts).sum() for x in fine):
                continue
            raise GradientMismatchError(
                f"at {density.describe(point)}, the gradient gives a slope of {parts.sum():.6g} "
                f"and differences give {quotients[-1]:.6g}"
            )
    return not np.isnan(gradient).any()
