"""The posterior as a sampler sees it, in the standard coordinates of its frames."""

from collections.abc import Callable, Sequence
from math import isfinite

import numpy as np
from scipy import sparse

from bayes_vs_mle.backend import Tape
from bayes_vs_mle.mcmc.geometry import (
    LogDensity,
    Preconditioner,
    UnconstrainedDensity,
    guarded,
    refitted,
)
from bayes_vs_mle.mcmc.nutpie_native import Native
from bayes_vs_mle.mcmc.warp_u import WarpU
from bayes_vs_mle.numerics import Matrix, Vector, slope_from_values

_CALLBACK_SECONDS = 2e-5  # from the sampler into Python, through the frame and the warp
_LOADING_SECONDS = 0.8  # what a tape must save to repay starting Numba
_MOST_LOOPED = 20_000  # entries in a frame, past which BLAS beats compiled loops


class PreconditionedDensity:
    """A space seen through its frames: what a sampler explores."""

    def __init__(
        self, space: UnconstrainedDensity, frames: Sequence[Preconditioner], shaped: bool = True
    ) -> None:
        self.space, self.frames, self.shaped = space, frames, shaped
        self.size = space.density.size
        self._overlay = WarpU(frames) if len(frames) > 1 else None
        # A second frame on top follows what earlier draws showed.
        self.outer = (
            Preconditioner(np.zeros(self.size), np.eye(self.size)) if self._overlay else frames[0]
        )
        self._value = space.value()
        self._normal_drop = (np.sqrt(self.size) + 2) ** 2 / 2
        self._tape: Tape | None = None
        self._probed: Vector | None = None

    def _inner_value(self) -> Callable[[Vector], float]:
        return self._overlay.value(self._value) if self._overlay else self._value

    def value(self) -> Callable[[Vector], float]:
        inner, frame = self._inner_value(), self.outer
        return lambda standard: inner(frame.centre + frame.basis.dot(standard))

    def prepare(self, calls: float) -> float:
        """Get ready for this many gradients, and estimate the seconds that each will take."""
        density, images = self.space.density, len(self.frames)
        plain = images * (density.cost.seconds + _CALLBACK_SECONDS)
        if self._tape is None and calls * plain > _LOADING_SECONDS:
            program = density.blueprint.objectives.with_gradient("posterior")
            tape = density.tape(program) if program else None
            if tape and calls * (plain - images * tape.seconds) > _LOADING_SECONDS:
                self._tape = tape
                if self._overlay or not self.space.smooth:  # These need many values as well.
                    self._value = self.space.value(taped=True)
        if self._tape is None:
            return plain
        return images * (self._tape.seconds + _CALLBACK_SECONDS / (5 if self._is_native else 1))

    @property
    def _is_native(self) -> bool:
        plain = self._overlay is None and self.space.shear.matrix is None
        return plain and self.outer.basis.size < _MOST_LOOPED

    def log_density(self) -> LogDensity | Native:
        space = self.space
        if self._tape is not None and self._is_native:
            return Native(self._tape, space.warp, self.outer)
        function = self._tape or space.density.value_and_gradient("posterior")
        if function is None:
            slope, axes = slope_from_values(self.value()), np.eye(self.size)
            return lambda standard: slope(standard, axes)
        free = space.log_density(function)
        return guarded(self._overlay.log_density(free) if self._overlay else free, self.outer)

    def is_near_normal(self) -> bool:
        return self.shaped and all(0.7 < drop / self._normal_drop < 1.4 for drop in self._drops())

    def departure(self) -> float:
        """By how much the log density typically misses a normal one, far from the peak."""
        return float(np.sqrt(np.mean((self._drops() - self._normal_drop) ** 2)))

    def has_light_tails(self) -> bool:
        """Whether the density still falls nearly as a normal one does, six widths out in each
        parameter. A narrow peak on a broad base looks normal nearer in."""
        value, basis = self.value(), self.outer.basis
        floor = value(np.zeros(self.size)) - 12
        rows = basis.toarray() if sparse.issparse(basis) else basis
        rays = 6 * rows / np.linalg.norm(rows, axis=1, keepdims=True)
        return all(value(side * ray) < floor for ray in rays for side in (1, -1))

    def _drops(self) -> Vector:
        if self._probed is None:
            value, rays = self.value(), np.random.default_rng(0).normal(size=(6, self.size))
            rays *= np.sqrt(2 * self._normal_drop) / np.linalg.norm(rays, axis=1, keepdims=True)
            self._probed = value(np.zeros(self.size)) - np.array([*map(value, [*rays, *-rays])])
        return self._probed

    def starts(self, count: int, rng: np.random.Generator) -> Matrix:
        """Scattered points of finite density."""
        value, found = self.value(), []
        top = value(np.zeros(self.size))
        for _ in range(count):
            trials = (rng.normal(size=self.size) / 1.5**turn for turn in range(40))
            usable = (t for t in trials if isfinite(v := value(t)) and v > top - 10 - 2 * self.size)
            found.append(next(usable, np.zeros(self.size)))
        return np.array(found)

    def points(self, standard: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        flat = standard.reshape(-1, self.size)
        free = self.outer.centre + self.outer.basis.dot(flat.T).T
        if self._overlay:
            free = np.array([self._overlay.unfold(self._value, each, rng) for each in free])
        return self.space.points(free).reshape(standard.shape)

    def learn(self, standard: np.ndarray) -> None:
        self.outer, self.shaped = refitted(self.outer, standard.reshape(-1, self.size)), True
        self._probed = None
