"""The peaks of the posterior in free coordinates, and a preconditioner for each.

The optimiser finds the scales, correlations and constraints, so the sampler need not tune for them.
"""

from math import isfinite, log, nan

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from bayes_vs_mle import numerics
from bayes_vs_mle.estimate import Solution
from bayes_vs_mle.marginal import IntractableError, Marginal, Spread
from bayes_vs_mle.mcmc.collapsed import CollapsedDensity
from bayes_vs_mle.mcmc.preconditioned import PreconditionedDensity
from bayes_vs_mle.mcmc.preconditioner import MOST_DENSE, Preconditioner
from bayes_vs_mle.mcmc.stretch import Stretch
from bayes_vs_mle.mcmc.unconstrained import UnconstrainedDensity
from bayes_vs_mle.model import Density
from bayes_vs_mle.numerics import BoxTransform, LocalMaximum, Matrix, Objective, Vector

_LIGHTEST = 1e-4  # A peak with less of the posterior than this is left to the others' tails.
_MOST_STRETCHING = 100  # scales
_MOST_SHARED = 3000  # coordinates
_VALLEY, _VALLEY_IF_JUMPS = 1e-3, 8.0  # A slice sampler crosses the small valleys of steps unaided.
_ENTRIES_EACH, _OPERATOR_SECONDS = 30, 5e-5  # in an explicit factor; an operator's own overhead
_FOLLOW_STEP, _SECANT, _ON_BOUND = 1e-2, 1.0, 1e-4  # in standard errors
_NO_ROOM = numerics.Resolution(numerics.AS_ZERO, 1e-12)  # a scale beside an infinite density


class Geometry:
    """`objective` is the log posterior of the parameters in free coordinates, with its `maxima`."""

    def __init__(self, marginal: Marginal, solution: Solution, jumps: bool) -> None:
        """`solution` is the MAP's. With `jumps`, the gradient is no guide."""
        modes, self._ranges = solution.maxima, solution.ranges
        self._best, self._aliases = solution.best, solution.aliases
        marginal.trusted = solution.marginal.trusted
        self.marginal, self._jumps = marginal, jumps or bool(marginal.objective.integer.any())
        self._slack = slack = numerics.slack_transform_at(marginal.objective, modes[0])
        boxed = slack.objective(marginal.objective)
        self.box = box = BoxTransform(boxed.lower, boxed.upper, ~boxed.integer)
        self.objective = box.objective(boxed, as_density=True)
        self.maxima: list[LocalMaximum] = []
        self.start: Vector
        for mode in modes:
            start = inside_box(boxed, slack.slack(mode.point), slack.slack_basis(mode.basis))
            if mode.status == "unbounded":  # The mass lies away from a pole, if anywhere.
                if self.maxima:
                    continue
                start = self._away_from(mode, start, solution.ordinary)
            free, whole = box.free(start), mode.basis.shape[1] == (~boxed.integer).sum()
            self.start = self.start if self.maxima else free  # of the ascent to the first
            same = mode.converged and whole and slack.matrix is None and (start == mode.point).all()
            basis = box.free_basis(free, mode.basis) if same else None
            found = numerics.maximise(self.objective, free, basis, integers=False)
            depth = _VALLEY_IF_JUMPS if self._jumps else _VALLEY
            apart = (numerics.are_separate(self.objective, found, m, depth) for m in self.maxima)
            if not self.maxima or (isfinite(found.value) and all(apart)):
                self.maxima.append(found)
        marginal.log.record("the posterior's peaks", f"{len(self.maxima)} found")

    def _away_from(self, pole: LocalMaximum, start: Vector, ordinary: Vector) -> Vector:
        moved = self._slack.slack(np.where(pole.collapsed, ordinary, pole.point))
        is_usable = isfinite(self.objective.value(self.box.free(moved)))
        return moved if is_usable and np.isfinite(self.box.free(moved)).all() else start

    @property
    def is_smooth(self) -> bool:
        return not self._jumps

    def free(self, point: Vector) -> Vector:
        """The inverse of `parameters`, for a point or for rows."""
        origin = 0.0 if self._slack.origin is None else self._slack.origin
        return self.box.free(self._slack.slack_basis((point - origin).T).T)

    def parameters(self, free: Vector) -> Vector:
        """The marginal's coordinates at a point of `objective`."""
        return self._slack.point(self.box.point(free))

    def points(self, free: Matrix) -> Matrix:
        """As `parameters`, for any array of points, with the integers rounded."""
        return numerics.rounded(self._slack.point(self.box.points(free)), self.objective.integer)

    def values(self, free: Matrix) -> Vector:
        """`objective` at each row."""
        points, inner = self.points(free), self.marginal.objective
        inside = self.is_trusted(points)
        values = np.full(len(free), -np.inf)
        on_bound = (points == inner.lower) | (points == inner.upper)
        points = np.where(on_bound, inner.clip(points), points)
        values[inside] = self.marginal.values(points[inside])
        return values + self.box.log_jacobians(free)

    def is_trusted(self, points: Matrix) -> Vector:
        """Flags the parameters' rows that lie in the box, and clear of rounding error."""
        low, high = self.marginal.trusted
        return ((low <= points) & (points <= high)).all(axis=-1)

    def quantities(self, free: Matrix) -> Matrix:
        """The main quantities at each row. Those that use a latent variable mean nothing."""
        return self.marginal.many_quantities(self.points(free))

    def prior_spread(self) -> tuple[Vector, Vector]:
        """A middle and a width in each free coordinate that take in most of the prior."""
        drawn = self.free(self.marginal.objective.clip(self._ranges.draws))
        drawn = np.where(np.isfinite(drawn), drawn, self.maxima[0].point)
        low, middle, high = np.quantile(drawn, [0.1, 0.5, 0.9], axis=0)
        return middle, np.maximum((high - low) / 2, self.box.bounded)

    def peaks(self) -> list[Preconditioner]:
        """In these coordinates, heaviest first."""
        return sorted(map(self._laplace, self.maxima), key=lambda peak: -peak.log_weight)

    def aliases(self) -> list[Preconditioner]:
        """The MAP's shape, at each high peak that a scan has seen."""
        basis, found = self._slack.slack_basis(self._best.basis), []
        for free in self.free(self._aliases):
            is_whole = basis.shape[1] == len(free)
            shape = self.box.free_basis(free, basis) if is_whole else self.peaks()[0].basis
            found.append(Preconditioner(free, shape))
        return found

    def _laplace(self, maximum: LocalMaximum) -> Preconditioner:
        basis, integer = maximum.basis, self.objective.integer
        if basis.shape[1] != (~integer).sum():
            basis = numerics.diagonal_basis(self.objective, maximum.point, ~integer)
        basis = np.hstack([basis, np.eye(len(integer))[:, integer]])
        return Preconditioner(maximum.point, basis, maximum.value + np.linalg.slogdet(basis)[1])

    def preconditioned(self, density: Density) -> PreconditionedDensity | None:
        """`density` is the marginal's own, or that with other coordinates for the latent variables.
        None if those have no mode."""
        marginal = self.marginal
        slack = self._slack.embedded(density.lower, density.upper, marginal.kept)
        space = UnconstrainedDensity(density, slack, self._jumps)
        try:
            if density is not marginal.density:
                marginal = Marginal(density, marginal.name, marginal.log)
            if len(self.maxima) == 1:
                space.stretch = self._stretch(marginal, space)
            found = [self._preconditioner(maximum, marginal, space) for maximum in self.maxima]
        except IntractableError:
            return None
        # Sharing a chain among peaks needs each one's basis as a dense matrix.
        return _of_heavy(space, found, None if density.size <= _MOST_SHARED else 1)

    def unshared(self) -> Vector:
        """Flags the coordinates that differ among peaks which are too large to share a chain."""
        top, *others = self.peaks()
        is_large = self.marginal.density.size > _MOST_SHARED and not self.can_collapse
        heavy = [x for x in others if is_large and x.log_weight > top.log_weight + log(_LIGHTEST)]
        gaps = [abs(each.centre - top.centre) for each in heavy]
        return np.max([0 * top.centre, *gaps], axis=0) > np.linalg.norm(top.basis, axis=1)

    @property
    def can_collapse(self) -> bool:
        """Whether all but the parameters can be drawn exactly."""
        marginal = self.marginal
        is_exact = marginal.integrator is not None and marginal.integrator.is_exact
        return is_exact and not marginal.density.predictive.any()

    def collapsed(self) -> PreconditionedDensity:
        space = CollapsedDensity(self.marginal, self._slack, self._jumps)
        return _of_heavy(space, self.peaks())

    def _stretch(self, marginal: Marginal, space: UnconstrainedDensity) -> Stretch | None:
        density, peak = marginal.density, self._laplace(self.maxima[0])
        scales = np.flatnonzero(self.box.bounded & peak.basis.any(axis=1))
        if marginal.integrator is None or not 0 < len(scales) <= _MOST_STRETCHING:
            return None
        every = sparse.eye_array(density.latent.sum(), format="csr")

        def log_spreads(free: Vector) -> Vector:
            found = marginal.conditional(self.parameters(free))
            return (
                np.log(found.spread.variances(every)) / 2
                if found and found.spread
                else np.full(every.shape[0], nan)
            )

        errors = np.minimum(np.linalg.norm(peak.basis[scales], axis=1), 1.0)
        axes = np.eye(len(peak.centre))[:, scales] * errors
        rates = np.zeros((density.size, len(scales)))
        rates[density.latent] = (
            numerics.jacobian(log_spreads, peak.centre, axes, _SECANT).T / errors
        )
        pivot = space.free(marginal.expand(self.parameters(peak.centre)))
        pivot[marginal.kept] = peak.centre
        return Stretch.of(np.where(density.standardised, 0.0, pivot), marginal.kept[scales], rates)

    def _preconditioner(
        self, maximum: LocalMaximum, marginal: Marginal, space: UnconstrainedDensity
    ) -> Preconditioner:
        density, kept, own = marginal.density, marginal.kept, self._laplace(maximum)
        if len(kept) == density.size:
            return own
        basis, log_weight = own.basis, own.log_weight

        def lifted(free: Vector) -> Vector:
            full = space.free(marginal.expand(self.parameters(free)))
            full[kept] = free
            return full

        centre, outer = lifted(maximum.point), np.zeros((density.size, len(kept)))
        outer[kept], columns, spread = basis, [], None
        if marginal.integrator is not None:
            if (found := marginal.conditional(self.parameters(maximum.point))) is None:
                raise IntractableError("they have no mode here")
            if space.stretch:
                follows = numerics.jacobian(lifted, maximum.point, basis, _SECANT)
            else:  # The effects' mode is then far from linear in a scale, so omit those.
                linear = basis * ~self.box.bounded[:, None]
                follows = numerics.jacobian(lifted, maximum.point, linear, _FOLLOW_STEP, centre)
            outer[density.latent] = follows.T[density.latent]
            spread = found.spread
        if density.predictive.any():
            scales = Preconditioner.diagonal(space, centre, density.predictive).basis
            columns.append(sparse.csc_array(scales)[:, density.predictive])
        joint = sparse.hstack([sparse.csc_array(outer), *columns], format="csr")
        if spread is not None:
            if spread.entries > max(MOST_DENSE**2, _ENTRIES_EACH * density.size):
                seconds = _OPERATOR_SECONDS + spread.seconds
                return Preconditioner(
                    centre, _with_root(joint, spread, density.latent), log_weight, seconds
                )
            placed = sparse.eye_array(density.size, format="csc")[:, density.latent]
            joint = sparse.hstack([joint, placed @ spread.matrix()], format="csr")
        joint = joint if density.size > MOST_DENSE else joint.toarray()
        return Preconditioner(centre, joint, log_weight)


def _of_heavy(
    space: UnconstrainedDensity, peaks: list[Preconditioner], most: int | None = None
) -> PreconditionedDensity:
    floor = max(each.log_weight for each in peaks) + log(_LIGHTEST)
    heavy = [each for each in peaks if each.log_weight >= floor] or peaks[:1]
    return PreconditionedDensity(space, sorted(heavy, key=lambda p: -round(p.log_weight, 6))[:most])


def _with_root(others: sparse.csr_array, spread: Spread, latent: Vector) -> LinearOperator:
    """These columns and then those of the latent variables' factor, which is never formed."""
    count, transposed, at = others.shape[1], others.T, np.flatnonzero(latent)

    def forwards(standard: Vector) -> Vector:
        result = others @ standard.ravel()[:count]
        result[at] += spread.root(standard.ravel()[count:])
        return result

    def backwards(gradient: Vector) -> Vector:
        return np.append(transposed @ gradient, spread.transposed_root(gradient.ravel()[at]))

    return LinearOperator((len(latent),) * 2, forwards, backwards, dtype=float)


def inside_box(objective: Objective, point: Vector, basis: Matrix) -> Vector:
    """`point`, moved off any bound by about a standard error, to where the probability is."""
    point, scales, boxed = objective.clip(point), np.linalg.norm(basis, axis=1), objective.boxed()
    gaps = abs(point - objective.nearer_bound(point))
    near = (objective.on_bound(point) | (gaps < _ON_BOUND * scales)) & ~objective.integer
    for index in sorted(np.flatnonzero(near), key=lambda index: scales[index] == 0):
        low, high = objective.lower[index], objective.upper[index]
        reach = scales[index] or numerics.axis_scale(boxed, point, boxed.value(point), index)
        reach = min(1.0 if reach < _NO_ROOM.at(point[index]) else reach, (high - low) / 4)
        point[index] += reach if point[index] - low <= high - point[index] else -reach
    return point
