"""Places to start an ascent from."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import combinations
from math import inf, isfinite, log, nan

import numpy as np
from scipy.optimize import least_squares

from bayes_vs_mle import numerics
from bayes_vs_mle.errors import InputError
from bayes_vs_mle.marginal import IntractableError, Marginal
from bayes_vs_mle.model import Density, stray_values
from bayes_vs_mle.numerics import BoxTransform, Constraints, LocalMaximum, Vector

_MOST_DATA, _MOST_RESIDUALS = 5000, 50_000  # values that serve as starts; rows for least squares
_NARROWEST, _WIDEST_RESCUE, _RESCUES_EACH = 0.3, 40, 12  # powers of ten; random points at each
_REDRAWS = 8  # of a start at which the data are impossible
_SPREADS = (0.3, 1.0, 2.0)  # of the noise on a start's logarithm
_AROUND_POWERS, _AROUND_LOG_BOUND = (0.5, 1.5), 3.0  # of ten, in standard errors; on a log scale
_DATA_CHANCES = (0.2, 0.9)  # that a bounded or an unbounded coordinate takes a data value
_MOST_FLIPPED, _MOST_RELABELLED = 12, 6  # coordinates tried singly; entries of a swapped vector
_MOST_SWAPPED = 6  # coordinates
_HUGE, _UNKNOWN_MARGIN = 1e100, -1e10  # stand in for a residual and a margin that are undefined
_LINEAR = 1e-9  # a relative second difference of the residuals
_FEW_CALLS, _MOST_CALLS, _FIT_SECONDS = 30, 3000, 0.3


class Starts:
    """Candidates drawn from what is known: the start, the prior, the data and the best maximum."""

    def __init__(self, marginal: Marginal, rng: np.random.Generator) -> None:
        self._marginal, self._objective, self._rng = marginal, marginal.objective, rng
        self._density = marginal.density
        self._box = BoxTransform(self._objective.lower, self._objective.upper)
        observed = [x.flat[:: 1 + x.size // _MOST_DATA] for x in self._density.observed.values()]
        self._data = np.concatenate(observed or [np.zeros(1)]).astype(float)
        self._origin = self._objective.clip(np.nan_to_num(marginal.start))

    def feasible(self, inside: bool = False) -> Vector:
        """A point of finite density, the given start if it is one; `inside`, on no constraint."""
        given = self._objective.constraints if inside else None
        for point in self._rescues():
            if self._objective.allows(point) and (not given or given.sides(point)[1].all()):
                return point
        marginal, density = self._marginal, self._density
        joint = numerics.safe_value(density.value("map"))
        if marginal.integrator and isfinite(joint(density.start)):
            raise marginal.errors.first or IntractableError("their density has no regular peak")
        raise marginal.errors.first or InputError(
            stray_values(density)
            or "no parameter values were found at which the data are possible; "
            "check the data against the model, or pass start={...}"
        )

    def _rescues(self) -> Iterator[Vector]:
        yield self._origin
        free, rng = self._box.free(self._origin), self._rng
        for power in range(-2, _WIDEST_RESCUE + 1):
            reach = np.where(self._box.bounded, log(10) * max(power, _NARROWEST), 10.0**power)
            for _ in range(_RESCUES_EACH):
                signs = rng.choice([-1.0, 0.0, 1.0], len(free)) * rng.uniform(0.5, 1, len(free))
                yield self._placed(free + signs * reach)
            yield self._from_prior()
            yield self._from_data(self._origin)
            if power == 1 and self._objective.constraints is not None:
                yield from self._within(self._objective.constraints, free)

    def _within(self, given: Constraints, free: Vector) -> Iterator[Vector]:
        """Least squares on the violated constraints, for a support too narrow to hit at random."""

        def shortfall(trial: Vector, wanted: float) -> Vector:
            margins = np.nan_to_num(given.sides(self._placed(trial))[1], nan=_UNKNOWN_MARGIN)
            return np.clip(margins - wanted, -_HUGE, 0)

        worst = abs(shortfall(free, 0.0)).max(initial=0)
        for wanted in worst * np.geomspace(1e-1, 1e-13, 5) if worst else ():
            free = least_squares(shortfall, free, args=(wanted,), x_scale="jac", gtol=None).x
            yield self._placed(free)

    def _placed(self, free: Vector) -> Vector:
        return self._valid(self._box.point(free))

    def _valid(self, point: Vector) -> Vector:
        point = np.where(np.isfinite(point), point, self._origin)
        return self._objective.clip(numerics.rounded(point, self._objective.integer))

    def least_squares(self, start: Vector, method: str, brief: bool = False) -> Vector | None:
        """SciPy's `method` follows the long valleys of a curve with normal errors best, as in
        NIST's Gauss1. None for any other model, a linear one included."""
        marginal, program = self._marginal, self._density.simulation.residuals
        is_suited = len(start) <= self._density.observations <= _MOST_RESIDUALS
        if not (program and is_suited) or marginal.integrator:
            return None
        function = marginal.errors.deferred(self._density.bound(program))
        widths = function(marginal.fill(start))[1]

        def misses(point: Vector) -> Vector:
            marginal.log.evaluations += 1
            try:
                scaled = function(marginal.fill(point))[0] / widths
            except numerics.NUMERICAL_FAILURES:
                scaled = np.full(len(widths), nan)
            return np.clip(np.nan_to_num(scaled, nan=_HUGE), -_HUGE, _HUGE)

        size = np.where(start == 0, 1.0, abs(start))
        shift = 0.1 * size * self._rng.uniform(0.5, 1, len(start)) * ~self._objective.integer
        here, ahead, behind = (misses(start + sign * shift) for sign in (0, 1, -1))
        if abs(ahead + behind - 2 * here).max() <= _LINEAR * (abs(ahead) + abs(here)).max():
            return None
        moving = np.array([(misses(start + row) != here).any() for row in np.diag(shift)])

        def placed(relative: Vector) -> Vector:
            point = start.copy()
            point[moving] = relative * size[moving]
            return point

        affordable = min(_MOST_CALLS, _FIT_SECONDS / (self._objective.seconds * len(start)))
        calls = _FEW_CALLS + (_FEW_CALLS if brief else int(affordable))
        how = {"method": method, "x_scale": "jac" if method == "lm" else 1.0, "max_nfev": calls}
        fit = least_squares(lambda x: misses(placed(x)), (start / size)[moving], **how)
        return self._valid(placed(fit.x))

    def varied(self, best: LocalMaximum, turn: int) -> tuple[str, Vector, bool]:
        """Another start, of the kind whose turn it is. Gives that kind's name, the point, and
        whether it lies anywhere at all, not near the best."""
        kinds: list[tuple[str, Callable[[], Vector], bool]] = [
            ("a prior draw", self._from_prior, True),
            ("data values", lambda: self._from_data(best.point), True),
            ("around the best", lambda: self._around(best), False),
            ("the start, rescaled", lambda: self._rescaled(self._origin), True),
            ("the best, mirrored", lambda: self._mirrored(best.point), False),
            ("the best, rescaled", lambda: self._rescaled(best.point), False),
        ]
        name, draw, independent = kinds[turn % len(kinds)]
        draws = (draw() for _ in range(_REDRAWS))
        return name, next(filter(self._objective.allows, draws), best.point), independent

    def _from_prior(self) -> Vector:
        drawn = self._origin
        with suppress(Exception):  # No method needs the prior's draws, and some priors have none.
            if not self._density.simulation.prior.has_loops:
                drawn = self._density.prior_draw(self._rng)[self._marginal.kept]
        undrawn = (drawn == self._origin) | self._objective.on_bound(drawn) | ~np.isfinite(drawn)
        return self._valid(np.where(undrawn, self._rescaled(self._origin), drawn))

    def _from_data(self, point: Vector) -> Vector:
        picks = self._rng.choice(self._data, len(point))
        usable = (picks > self._objective.lower) & (picks < self._objective.upper)
        chosen = self._rng.random(len(point)) < np.where(self._box.bounded, *_DATA_CHANCES)
        return self._valid(np.where(usable & chosen, picks, point))

    def _around(self, best: LocalMaximum) -> Vector:
        free = self._box.free(best.point)
        shift = self._box.free_basis(free, best.basis) @ self._rng.normal(size=best.basis.shape[1])
        shift *= 10 ** self._rng.uniform(*_AROUND_POWERS)
        bound = np.where(self._box.bounded, _AROUND_LOG_BOUND, inf)
        return self._placed(free + np.clip(shift, -bound, bound))

    def _rescaled(self, point: Vector) -> Vector:
        free = self._box.free(np.where(self._objective.on_bound(point), self._origin, point))
        noise = self._rng.normal(size=len(point)) * self._rng.choice(_SPREADS)
        scaled = np.where(free == 0, noise, free * np.exp(noise))
        return self._placed(np.where(self._box.bounded, free + noise, scaled))

    def _mirrored(self, point: Vector) -> Vector:
        images = list(self.images(point))
        flipped = ~self._box.bounded & (self._rng.random(len(point)) < 0.5)
        if images and self._rng.random() < 0.5:
            return images[self._rng.integers(len(images))]
        return self._valid(np.where(flipped, -point, point))

    def images(self, point: Vector) -> Iterator[Vector]:
        """Common symmetries: changes of sign, swaps of scalars, and one swap of neighbours in all
        vectors alike."""
        singles = list(np.eye(len(point), dtype=bool)) if len(point) <= _MOST_FLIPPED else []
        pairs = (one | other for one, other in combinations(singles, 2))
        for flipped in (~self._box.bounded, *singles, *pairs):
            image = self._valid(np.where(flipped, -point, point))
            if (image != point).any() and not self._objective.on_bound(image)[flipped].any():
                yield image
        yield from self._swapped(point)
        arrays = self._density.variables(self._marginal.fill(point))
        vectors = {rv.name: arrays[rv.name] for rv in self._density.model.free_RVs if rv.ndim}
        for length in set(map(len, vectors.values())) & set(range(2, _MOST_RELABELLED + 1)):
            for first in range(length - 1):
                order = [*range(first), first + 1, first, *range(first + 2, length)]
                swapped = {k: array[order] for k, array in vectors.items() if len(array) == length}
                yield self._valid(self._density.point(arrays | swapped)[self._marginal.kept])

    def _swapped(self, point: Vector) -> Iterator[Vector]:
        """One or two pairs of coordinates exchanged, and perhaps a weight p taken to 1 - p."""
        low, high, size = self._objective.lower, self._objective.upper, len(point)
        if size > _MOST_SWAPPED:
            return
        fits = (low[:, None] < point) & (point < high[:, None])
        pairs = [[i, j] for i, j in combinations(range(size), 2) if fits[i, j] and fits[j, i]]
        doubles = (one + other for one, other in combinations(pairs, 2) if not {*one} & {*other})
        is_weight = (low == 0) & (high == 1)
        for moved in (*pairs, *doubles):
            image = point.copy()
            image[moved] = point[np.reshape(moved, (-1, 2))[:, ::-1].ravel()]
            yield (image := self._valid(image))
            if is_weight.any():
                yield np.where(is_weight, 1 - image, image)


def feasible_start(density: Density, rng: np.random.Generator) -> Vector:
    """Where a sampler can begin when no maximum is known."""
    if isfinite(numerics.safe_value(density.value("posterior"))(density.start)):
        return density.start
    return Starts(Marginal(density, "posterior", joint=True), rng).feasible(inside=True)
