"""The posterior as a sampler sees it, in coordinates where it is near a standard normal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import sqrt

import numpy as np

from bayes_vs_mle.backend import Tape
from bayes_vs_mle.mcmc.nutpie_native import NativeDensity, accepts_native
from bayes_vs_mle.mcmc.preconditioner import Preconditioner
from bayes_vs_mle.mcmc.sample import Chains
from bayes_vs_mle.mcmc.unconstrained import LogDensity, UnconstrainedDensity
from bayes_vs_mle.mcmc.warp_u import WarpU
from bayes_vs_mle.numerics import Matrix, Vector, safe_gradient

_CALLBACK_SECONDS, _NATIVE_SECONDS = 2e-5, 4e-6  # from the sampler to the density and back
_LOADING_SECONDS = 0.8  # what a tape must save to repay starting Numba
_MOST_LOOPED = 20_000  # entries in a preconditioner, past which BLAS beats compiled loops
_RAYS, _BEYOND_TYPICAL = 6, 2.0  # probes each way, and how far outside a normal's typical set
_NEAR_NORMAL = (0.7, 1.4)  # the fall at each probe, as a share of a normal density's
_TAIL_REACH, _TAIL_FALL = 6.0, 12.0  # A normal density falls by 18 there.
_START_TRIES, _START_SHRINK, _START_DEPTH = 40, 1.5, 10.0


@dataclass(frozen=True)
class PreconditionedDensity:
    """`peaks` has a preconditioner for each, and `learnt` is one on top that fits earlier draws."""

    space: UnconstrainedDensity
    peaks: Sequence[Preconditioner]
    shaped: bool = True  # whether more than the axes' scales is known
    learnt: Preconditioner | None = None
    tape: Tape | None = None

    @property
    def size(self) -> int:
        return self.space.size

    @cached_property
    def _warp(self) -> WarpU | None:
        return WarpU(self.peaks) if len(self.peaks) > 1 else None

    @cached_property
    def _outer(self) -> Preconditioner:
        if self.learnt is None and self._warp:
            return Preconditioner(np.zeros(self.size), np.eye(self.size))
        return self.learnt or self.peaks[0]

    @cached_property
    def _free_value(self) -> Callable[[Vector], float]:
        # Only several peaks and the slice sampler need many values.
        return self.space.value(taped=bool(self.tape and (self._warp or not self.space.smooth)))

    def value(self, standard: Vector) -> float:
        point = self._outer.centre + self._outer.basis.dot(standard)
        return self._warp.value(self._free_value, point) if self._warp else self._free_value(point)

    def refitted(self, standard: np.ndarray) -> "PreconditionedDensity":
        learnt = self._outer.refitted(standard.reshape(-1, self.size))
        return replace(self, shaped=True, learnt=learnt)

    def prepared(self, calls: float) -> "PreconditionedDensity":
        """With a tape, if this many gradients repay one."""
        if self.tape or calls * self.seconds <= _LOADING_SECONDS:
            return self
        tape = self.space.tape()
        repays = tape and calls * (self.seconds - len(self.peaks) * tape.seconds) > _LOADING_SECONDS
        return replace(self, tape=tape) if repays else self

    @property
    def seconds(self) -> float:
        """Estimated, for one gradient."""
        call = _NATIVE_SECONDS if self._is_native else _CALLBACK_SECONDS
        return len(self.peaks) * ((self.tape or self.space).seconds + self._outer.seconds + call)

    @property
    def _is_native(self) -> bool:
        plain = self.tape is not None and self._warp is None and self.space.slack.matrix is None
        return plain and self._outer.entries < _MOST_LOOPED and accepts_native()

    def log_density(self) -> LogDensity | NativeDensity:
        if self.tape and self._is_native:
            return NativeDensity(self.tape, self.space.box, self._outer, self.space.stretch)
        if (function := self.tape or self.space.declared_gradient()) is None:
            return partial(safe_gradient(self.value), basis=np.eye(self.size))  # type: ignore[call-arg]
        free = self.space.log_density(function)
        return self._outer.log_density(self._warp.log_density(free) if self._warp else free)

    @cached_property
    def _falls(self) -> tuple[Vector, float]:
        """How far the log density falls along random rays, and how far a normal one would."""
        rays = np.random.default_rng(0).normal(size=(_RAYS, self.size))
        radius = sqrt(self.size) + _BEYOND_TYPICAL
        rays *= radius / np.linalg.norm(rays, axis=1, keepdims=True)
        ends = np.array([self.value(ray) for ray in (*rays, *-rays)])
        return self.value(np.zeros(self.size)) - ends, radius**2 / 2

    def is_near_normal(self) -> bool:
        low, high = _NEAR_NORMAL
        return self.shaped and all(low < share < high for share in np.divide(*self._falls))

    def departure(self) -> float:
        """By how much the log density typically misses a normal one, far from the peak."""
        return float(np.sqrt(np.mean(np.subtract(*self._falls) ** 2)))

    def has_light_tails(self) -> bool:
        """Whether the density still falls nearly as a normal one does, far out in each parameter.
        A narrow peak on a broad base looks normal nearer in."""
        floor, rows = self.value(np.zeros(self.size)) - _TAIL_FALL, self._outer.dense
        rays = _TAIL_REACH * rows / np.linalg.norm(rows, axis=1, keepdims=True)
        return all(self.value(side * ray) < floor for ray in rays for side in (1, -1))

    def starts(self, count: int, rng: np.random.Generator) -> Matrix:
        """Scattered points of appreciable density."""
        floor, found = self.value(centre := np.zeros(self.size)) - _START_DEPTH - 2 * self.size, []
        for _ in range(count):
            trials = (rng.normal(size=self.size) / _START_SHRINK**k for k in range(_START_TRIES))
            found.append(next((trial for trial in trials if self.value(trial) > floor), centre))
        return np.array(found)

    def placed(self, chains: Chains, rng: np.random.Generator) -> Chains:
        """Chains in the density's own coordinates, from chains in these."""
        free = self._outer.centre + self._outer.basis.dot(chains.points.reshape(-1, self.size).T).T
        if self._warp:
            free = np.array([self._warp.unfold(self._free_value, each, rng) for each in free])
        points = self.space.points(free).reshape(chains.points.shape)
        return replace(chains, points=self.space.completed(points, rng))
