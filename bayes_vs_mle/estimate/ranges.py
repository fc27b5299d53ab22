"""Where each coordinate may plausibly lie, by its prior, and grids over that range."""

from contextlib import suppress
from functools import cached_property

import numpy as np

from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.numerics import Matrix, Vector

_DRAWS = 16  # from the prior. They span about 1.8 of its standard deviations each way.
_WIDENING, _FLAT_WIDENING = 0.8, 4.0  # a share of that span, each way; a multiple of a value
_NEAREST, _FARTHEST = 1e-7, 1e3  # shares of the range, on a log scale


class PriorRanges:
    """Drawn from a generator of its own, so that no seed changes what is looked at."""

    def __init__(self, marginal: Marginal) -> None:
        self._marginal, self._objective = marginal, marginal.objective

    @property
    def box(self) -> Matrix:
        """The sides that no point passes."""
        return self._objective.clip(self._marginal.trusted)

    @cached_property
    def draws(self) -> Matrix:
        """A flat prior gives its initial value, and one that cannot be drawn from gives none."""
        marginal, rng = self._marginal, np.random.default_rng(0)
        with suppress(Exception):  # No method needs the prior's draws, and some priors have none.
            if not marginal.density.simulation.prior.has_loops:
                drawn = [marginal.density.prior_draw(rng)[marginal.kept] for _ in range(_DRAWS)]
                return np.where(np.isfinite(drawn), drawn, marginal.start)
        return marginal.start[None]

    def knots(self, index: int, centre: float) -> Vector:
        """Sorted values that split the prior about evenly, within two that hold it and `centre`."""
        low, high = self.box[:, index]
        drawn = self.draws[:, index]
        reach = _WIDENING * np.ptp(drawn) or _FLAT_WIDENING * max(abs(centre), abs(drawn[0]), 1.0)
        ends = [min(drawn.min() - reach, centre), max(drawn.max() + reach, centre)]
        ends = (
            [low, high]
            if np.isfinite(self._objective.upper - self._objective.lower)[index]
            else ends
        )
        return np.unique(np.clip([*drawn, *ends], low, high))

    def inner(self, index: int, centre: float, shares: Vector) -> Vector:
        """Levels across the range, at these shares of it: by length and by the prior in turn."""
        knots = self.knots(index, centre)
        levels = knots[0] + shares * (knots[-1] - knots[0])
        levels[::2] = np.interp(shares[::2], np.linspace(0, 1, len(knots)), knots)
        return self._valid(index, levels)

    def outer(self, index: int, centre: float, shares: Vector) -> Vector:
        """Levels at distances of every order of magnitude from `centre`, and from the bound that
        is nearest to it or else from zero."""
        low, high = self._objective.lower[index], self._objective.upper[index]
        bound = low if centre - low <= high - centre else high
        width = np.ptp(self.knots(index, centre))
        distances = width * _NEAREST * (_FARTHEST / _NEAREST) ** shares
        turn = np.arange(len(shares)) % 4
        origins = np.where(turn < 2, centre, bound if np.isfinite(bound) else 0.0)
        ahead, behind = (origins + sign * distances * (-1) ** turn for sign in (1, -1))
        return self._valid(index, np.where((low < ahead) & (ahead < high), ahead, behind))

    def landmarks(self, index: int, count: int) -> Vector:
        """Up to `count` numbers from the data that the coordinate could take."""
        found, (low, high) = self._marginal.density.landmarks, self.box[:, index]
        found = found[(low < found) & (found < high)]
        return self._valid(index, found[:: 1 + len(found) // max(count, 1)])

    def _valid(self, index: int, levels: Vector) -> Vector:
        objective = self._objective
        levels = np.clip(levels, *self.box[:, index])
        return np.round(levels) if objective.integer[index] else levels

    def scattered(self, centre: Vector, count: int, rng: np.random.Generator) -> Matrix:
        """Points whose coordinates come independently from those kinds of grid."""
        columns = []
        for index, level in enumerate(centre):
            grids = (grid(index, level, rng.random(count)) for grid in (self.inner, self.outer))
            marks = np.resize(found := self.landmarks(index, count), count // 2 * bool(found.size))
            columns.append(rng.choice(np.concatenate([*grids, marks]), count))
        return np.transpose(columns)
