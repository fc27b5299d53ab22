"""The posterior in coordinates where it is close to a standard normal, for the sampler.

The optimiser has already found the scales, the correlations, the edges and the peaks, so the
sampler need not spend its tuning on them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf, isfinite
from typing import Any

import numpy as np
from scipy import sparse

from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.model import Density
from bayes_vs_mle.numerics import (
    NUMERICAL_FAILURES,
    BoxTransform,
    LocalMaximum,
    Matrix,
    Objective,
    SlackTransform,
    Vector,
    axis_scale,
    diagonal_basis,
    find_peak,
    rounded,
    safe_value,
    slope_from_values,
    unwalled,
)

type LogDensity = Callable[[Vector], tuple[float, Vector]]

_DENSE = 300
_LIGHTEST = 1e-4  # A peak with less of the posterior than this is left to the others' tails.


@dataclass(frozen=True)
class Preconditioner:
    """A peak as an affine map from standard coordinates to free ones."""

    centre: Vector
    basis: Any  # a matrix, sparse when large
    log_weight: float = 0.0


class UnconstrainedDensity:
    """The log posterior over free coordinates, which cover the whole space."""

    def __init__(
        self, density: Density, shear: SlackTransform | None = None, stepped: bool = False
    ) -> None:
        self.density = density
        self.shear = shear or SlackTransform(density.lower, density.upper)
        self.integer = density.blueprint.integer
        # Spreading each whole number over its unit interval lets a continuous sampler move it.
        self.warp = BoxTransform(self.shear.lower, self.shear.upper, ~self.integer)
        self._is_warped = bool(self.warp.bounded.any())
        self.smooth = not (stepped or self.integer.any())

    def points(self, free: Matrix) -> Matrix:
        warped = self.warp.points(free) if self._is_warped else free
        points = self.shear.point(warped)
        return points if self.smooth else rounded(points, self.integer)

    def free(self, point: Vector) -> Vector:
        return self.warp.free(self.shear.slack(point))

    def value(self, taped: bool = False) -> Callable[[Vector], float]:
        density, shear = self.density, self.shear
        tape = density.tape(density.blueprint.objectives.value("posterior")) if taped else None
        height = safe_value((lambda x: tape(x)[0]) if tape else density.value("posterior"))

        def value(free: Vector) -> float:
            slack, _, volume, _ = self.warp.unfold(free)
            point = shear.point(slack)
            if not self.smooth:
                point = rounded(point, self.integer)
            return height(point) + volume if shear.allows(point) else -inf

        return value

    def log_density(self, function: LogDensity) -> LogDensity:
        """The value and gradient in free coordinates, from those in the declared ones."""
        unfold, shear = self.warp.unfold, self.shear
        if shear.matrix is None and not self._is_warped:
            return function

        def log_density(free: Vector) -> tuple[float, Vector]:
            point, stretch, volume, pull = unfold(free)
            if shear.matrix is None:
                height, gradient = function(point)
            else:
                point = shear.point(point)
                height, gradient = function(point) if shear.allows(point) else (-inf, point)
                gradient = gradient.dot(shear.matrix)
            return height + volume, gradient * stretch + pull

        return log_density


class Geometry:
    """`surface` is the log posterior of the parameters in free coordinates, with its `peaks`.

    A `stepped` posterior has jumps, so its gradient is no guide.
    """

    def __init__(self, marginal: Marginal, modes: Sequence[LocalMaximum], stepped: bool) -> None:
        self.marginal, self.stepped = marginal, stepped or bool(marginal.surface.integer.any())
        kept_shear = unwalled(marginal.surface, modes[0])
        self._shear = kept_shear.embedded(
            (marginal.density.lower, marginal.density.upper), marginal.kept
        )
        sheared = kept_shear.surface(marginal.surface)
        whole = sheared.integer
        warp = BoxTransform(sheared.lower, sheared.upper, ~whole)
        self.surface, self.warp, self._kept_shear = warp.surface(sheared, True), warp, kept_shear
        self.peaks: list[LocalMaximum] = []
        for mode in modes:
            slack = inside_box(sheared, kept_shear.slack(mode.point), kept_shear.along(mode.basis))
            free = warp.free(slack)
            same = kept_shear.matrix is None and mode.basis.shape[1] == (~whole).sum()
            interior = same and np.array_equal(slack, mode.point) and mode.verdict == "converged"
            basis = mode.basis / warp.unfold(free)[1][:, None] if interior else None
            if basis is not None and (np.linalg.norm(basis[warp.bounded], axis=1) > 3).any():
                basis = None
            self._add(find_peak(self.surface, free, basis))

    def _add(self, peak: LocalMaximum) -> None:
        # Steps and whole numbers make many small peaks, which a slice sampler crosses unaided.
        crossable = 8.0 if self.stepped else 1e-3
        for other in self.peaks:
            path = rounded(np.linspace(peak.point, other.point, 9), self.surface.integer)
            if min(map(self.surface.value, path)) > min(peak.height, other.height) - crossable:
                return
        if isfinite(peak.height) or not self.peaks:
            self.peaks.append(peak)

    def parameters(self, free: Vector) -> Vector:
        """The landscape's coordinates at a point of `surface`."""
        return self._kept_shear.point(self.warp.point(free))

    def prefers_centred(self) -> bool:
        """Random effects that their data pin down well are easier to sample unstandardised."""
        marginal = self.marginal
        blueprint, laplace = marginal.density.blueprint, marginal.laplace
        standardised = (
            blueprint.mask(lambda rv: rv in blueprint.symbolic.standardised) & blueprint.latent
        )
        found = (
            laplace.conditional(marginal.fill(self.parameters(self.peaks[0].point)))
            if laplace
            else None
        )
        if laplace is None or found is None or not standardised.any():
            return False
        return bool(
            np.median(np.linalg.norm(laplace.deviations(found)[standardised], axis=1)) < 0.55
        )

    def frames(self, marginal: Marginal) -> tuple[UnconstrainedDensity, list[Preconditioner]]:
        """The space and a frame for each peak that carries weight. `marginal` is this geometry's
        own, or the same one with other coordinates for the latent variables."""
        space = UnconstrainedDensity(marginal.density, self._shear, self.stepped)
        frames = [self._frame(peak, marginal, space) for peak in self.peaks]
        top = max(frame.log_weight for frame in frames)
        heavy = [frame for frame in frames if frame.log_weight >= top + np.log(_LIGHTEST)]
        return space, sorted(heavy or frames[:1], key=lambda frame: -round(frame.log_weight, 6))

    def _frame(
        self, peak: LocalMaximum, marginal: Marginal, space: UnconstrainedDensity
    ) -> Preconditioner:
        surface, kept, size = self.surface, marginal.kept, marginal.density.size
        basis = np.hstack([peak.basis, np.eye(surface.size)[:, surface.integer]])
        if basis.shape[1] != surface.size or not _fits(surface, peak, peak.basis):
            basis = diagonal_basis(surface, peak.point, ~surface.integer)
            basis = np.hstack([basis, np.eye(surface.size)[:, surface.integer]])
        log_weight = peak.height + np.linalg.slogdet(basis)[1]
        if len(kept) == size:
            return Preconditioner(peak.point, basis, log_weight)

        def lifted(free: Vector) -> Vector:
            full = space.free(marginal.expand(self.parameters(free)))
            full[kept] = free
            return full

        centre = lifted(peak.point)
        predictive = marginal.density.blueprint.predictive
        outer = np.zeros((size, len(kept)))
        outer[kept] = basis
        own = sparse.lil_array((size, size))
        if (laplace := marginal.laplace) is not None:
            latent = marginal.density.blueprint.latent
            # Effects follow an intercept linearly, but a scale only in a funnel: leave scales out.
            for column, shift in enumerate((basis * ~self.warp.bounded[:, None]).T * 1e-2):
                outer[latent, column] = (lifted(peak.point + shift) - centre)[latent] / 1e-2
            found = laplace.conditional(space.points(centre))
            if found is None:
                raise FloatingPointError("the latent variables have no mode here")
            for blocks, roots in zip(laplace.blocks, found.roots, strict=True):
                rows, columns = np.broadcast_arrays(blocks[:, :, None], blocks[:, None, :])
                own[rows.ravel(), columns.ravel()] = roots.ravel()
        if predictive.any():
            indices = np.flatnonzero(predictive)
            own[indices, indices] = axis_frame(space, centre, predictive).basis.diagonal()[
                predictive
            ]
        others = np.setdiff1d(np.arange(size), kept)
        joint = sparse.hstack([sparse.csr_array(outer), own.tocsc()[:, others]], format="csr")
        return Preconditioner(centre, joint.toarray() if size <= _DENSE else joint, log_weight)


def axis_frame(
    space: UnconstrainedDensity, centre: Vector, chosen: Vector | None = None
) -> Preconditioner:
    """A frame from each axis's own scale, for when no peak is known."""
    value, whole = space.value(), np.full(len(centre), inf)
    surface = Objective(value, slope_from_values(value), -whole, whole, space.integer)
    scales, height = np.ones(len(centre)), value(centre)
    indices = np.flatnonzero(~space.integer & (True if chosen is None else chosen))
    scales[indices] = [axis_scale(surface, centre, height, index) for index in indices]
    return Preconditioner(
        centre, np.diag(scales) if len(scales) <= _DENSE else sparse.diags_array(scales).tocsr()
    )


def _fits(surface: Objective, peak: LocalMaximum, basis: Matrix) -> bool:
    """Whether a hundredth of each column is a small step, as it is not along a false flat."""
    return all(
        max(surface.value(peak.point + side * column) for side in (0.01, -0.01)) > peak.height - 1
        for column in basis.T
    )


def inside_box(surface: Objective, point: Vector, basis: Matrix) -> Vector:
    """`point`, moved off any bound by about a standard error, to where the probability is."""
    point, scales = surface.clip(point), np.linalg.norm(basis, axis=1)
    gaps = np.minimum(point - surface.lower, surface.upper - point)
    near = (surface.on_bound(point) | (gaps < 1e-4 * scales)) & ~surface.integer
    for index in sorted(np.flatnonzero(near), key=lambda index: scales[index] == 0):
        low, high = surface.lower[index], surface.upper[index]
        reach = scales[index] or axis_scale(surface.boxed(), point, surface.value(point), index)
        if reach < 1e-90 + 1e-12 * abs(point[index]):  # The density is infinite on the bound.
            reach = 1.0
        reach = min(reach, (high - low) / 4)
        point[index] += reach if point[index] - low <= high - point[index] else -reach
    return point


def guarded(function: LogDensity, frame: Preconditioner) -> LogDensity:
    """`function` in a frame's standard coordinates. The sampler takes -inf as a rejection."""
    centre, basis = frame.centre, frame.basis
    transposed = basis.T.tocsr() if sparse.issparse(basis) else np.ascontiguousarray(basis.T)
    forward, backward = basis.dot, transposed.dot

    def log_density(standard: Vector) -> tuple[float, Vector]:
        try:
            height, gradient = function(centre + forward(standard))
        except NUMERICAL_FAILURES:
            return -inf, np.zeros(len(standard))
        return height, backward(gradient)

    return log_density


def refitted(frame: Preconditioner, standard: Matrix) -> Preconditioner:
    """The frame moved and reshaped to fit draws made in it."""
    middle, count, size = np.median(standard, axis=0), *standard.shape
    spread = np.maximum(np.subtract(*np.quantile(standard, [0.9, 0.1], axis=0)) / 2.56, 1e-3)
    centre = frame.centre + frame.basis.dot(middle)
    if sparse.issparse(frame.basis) or count < 20 * size:
        return replace(frame, centre=centre, basis=frame.basis @ _diagonal(spread, frame.basis))
    tamed = np.clip((standard - middle) / spread, -4, 4)
    shape = np.linalg.cholesky(tamed.T @ tamed / count + 1e-4 * np.eye(size))
    return replace(frame, centre=centre, basis=frame.basis @ (spread[:, None] * shape))


def _diagonal(entries: Vector, like: Matrix) -> Matrix:
    return sparse.diags_array(entries) if sparse.issparse(like) else np.diag(entries)
