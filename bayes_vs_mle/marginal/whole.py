"""One objective's joint density: the part with latent variables, and the rest."""

from dataclasses import replace
from math import isfinite, nan

import numpy as np

from bayes_vs_mle import numerics
from bayes_vs_mle.marginal.model_errors import ModelErrors
from bayes_vs_mle.model import Density, Linear, MismatchError, ObjectiveName
from bayes_vs_mle.numerics import Vector

_SAME = numerics.Resolution(1e-6, 1e-9)
_SHAKE = 1e-12  # a relative move that shows rounding error


class Whole:
    def __init__(self, density: Density, name: ObjectiveName, errors: ModelErrors) -> None:
        self.density, self.name, self.joint = density, name, density.joint(name)
        self._rest, self._parameters = density.rest(name), ~density.latent
        self._linear = errors.deferred(self.joint.linear)

    def linear(self, point: Vector) -> Linear | None:
        """Its constant includes the rest. None where that rules the parameters out."""
        if not isfinite(rest := self._rest[0](point)[0]):
            return None
        found = self._linear(point)
        return replace(found, constant=found.constant + float(rest))

    def gradient(self, linear: Linear, own: Vector, of_design: Vector, of_offset: Vector) -> Vector:
        """That of the constant, plus that of a function with these derivatives."""
        found = self._rest[1](linear.point)
        gradient = np.array(found[1]) if len(found) > 1 else np.full(len(linear.point), nan)
        gradient[self._parameters] += own + self.joint.pullback(linear, of_design, of_offset)
        return gradient

    def own_gradient(self, point: Vector) -> Vector:
        """The density's, which owes nothing to its structure; NaN where it has none."""
        function = self.density.value_and_gradient(self.name)
        try:
            return function(point)[1] if function else point * nan
        except numerics.NUMERICAL_FAILURES:
            return point * nan

    def verify(self, point: Vector, value: float) -> None:
        """Raise unless `value` is the density's own."""
        own = numerics.safe_value(self.density.value(self.name))
        expected, shaken = own(point), own(point * (1 + _SHAKE * ~self.density.integer))
        if abs(value - expected) > _SAME.at(expected) + abs(shaken - expected):
            raise MismatchError(
                f"the terms of the latent variables add up to {value:.10g}, not {expected:.10g}"
            )
