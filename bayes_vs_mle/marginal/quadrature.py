"""Adaptive quadrature over independent blocks of a few latent variables.

Each block's nodes are centred on its mode and scaled by its curvature (Pinheiro and Bates, 1995).
The gradient follows the nodes as they move, so it is that of the value, however few they are.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import product
from math import inf, isfinite, nan

import numpy as np
from scipy import sparse
from scipy.special import roots_hermitenorm

from bayes_vs_mle import numerics
from bayes_vs_mle.marginal.laplace import Laplace
from bayes_vs_mle.marginal.modes import Mode
from bayes_vs_mle.numerics import Matrix, Vector

MOST_IN_BLOCK = 3
# Nodes on each axis. Gauss and Hermite's rule suits a nearly normal block. The trapezoid rule, on a
# sinh scale, also suits a skewed or heavy-tailed one.
_HERMITE, _TRAPEZOID = (1, 3, 5, 7, 11, 15, 21), (31, 45, 65, 101, 161, 321, 641)
_REACH = 8.0  # standard deviations; the sinh scale adds far more as the nodes grow in number
_EACH_AXIS = 5.0  # A further axis multiplies the work, so it also loosens the tolerance.
_MOST_SECONDS = 0.25  # estimated, for one value
_CHUNK = 200_000  # predictors at once, so that the arrays stay in the cache
_NEGLIGIBLE = 1e-16  # a node's share of its block


@cache
def _rule(count: int) -> tuple[Vector, Vector]:
    """Nodes, and the logarithms of the lengths that they stand for."""
    if count in _HERMITE:
        nodes, weights = roots_hermitenorm(count)
        return nodes, np.log(weights) + nodes**2 / 2
    stretch = 3.0
    end = stretch * np.arcsinh(_REACH * count / _TRAPEZOID[0] * 2 / stretch)
    steps, step = np.linspace(-end, end, count, retstep=True)
    return stretch * np.sinh(steps / stretch), np.log(step * np.cosh(steps / stretch))


@dataclass(frozen=True)
class _Sum:
    """`axes` are the blocks' own in u, and `images` those in eta. `shares` is (node, block)."""

    value: float
    mode: Mode
    axes: Matrix
    images: Matrix
    shares: Matrix


class Quadrature:
    """An `Integrator`, with the `rung`-th rule. The first has one node, and so is Laplace's.
    One that `is_fixed` is never refined."""

    is_exact = False

    def __init__(self, laplace: Laplace, rung: int = 0, is_fixed: bool = False) -> None:
        self._is_fixed = is_fixed
        self._laplace, self._modes, self._joint = laplace, laplace.modes, laplace.modes.joint
        self._rung, self._count = rung, (*_HERMITE, *_TRAPEZOID)[rung]
        self._width = int(self._modes.places.max()) + 1
        nodes = " × ".join([str(self._count)] * self._width)
        self.description = (
            f"by adaptive quadrature on {nodes} nodes; the values shown are conditional modes"
        )
        self.description = self.description if rung else laplace.description
        self._sum_at = lru_cache(maxsize=1)(self._summed)

    @classmethod
    def suits(cls, laplace: Laplace) -> bool:
        modes = laplace.modes
        is_small = modes.places.max() < MOST_IN_BLOCK and modes.equations.is_triangular
        return bool(is_small and not laplace.is_exact and modes.joint.has_gradient)

    @property
    def _value_seconds(self) -> float:
        return self._joint.term_seconds(self._count**self._width) if self._rung else 0.0

    @property
    def seconds(self) -> float:
        return self._laplace.seconds + 3 * self._value_seconds

    def conditional(self, point: Vector) -> Mode | None:
        return self._laplace.conditional(point)

    def verify(self, point: Vector) -> None:
        self._laplace.verify(point)

    def is_precise(self, point: Vector) -> bool:
        return self._laplace.is_precise(point)

    def is_mixed_model(self, point: Vector) -> bool:
        return self._laplace.is_mixed_model(point)

    def near(self, point: Vector) -> "Quadrature":
        return Quadrature(self._laplace.near(point), self._rung, self._is_fixed)

    def sequential(self) -> "Quadrature":
        return Quadrature(self._laplace.sequential(), self._rung, self._is_fixed)

    @cached_property
    def _finer(self) -> "Quadrature | None":
        if self._rung + 1 == len(_HERMITE) + len(_TRAPEZOID):
            return None
        finer = Quadrature(self._laplace, self._rung + 1)
        return finer if finer._value_seconds < _MOST_SECONDS else None

    def refined(self, points: Sequence[Vector], tolerance: float) -> "Quadrature":
        """A rule has settled if the next two agree with it; one may do so by chance."""
        rule, tolerance = self, tolerance * _EACH_AXIS ** (self._width - 1)
        for point in () if self._is_fixed else points:
            while finer := rule._finer:
                value, others = rule.value(point), (finer, finer._finer or finer)
                if value == -inf or all(abs(x.value(point) - value) < tolerance for x in others):
                    break
                rule = finer
        return rule

    def error(self, point: Vector) -> float:
        if finer := self._finer:
            while self._is_fixed and finer._count < _TRAPEZOID[1] and finer._finer:
                finer = finer._finer
            return finer.value(point) - self.value(point)
        if not self._rung:
            return self._laplace.error(point)
        return self.value(point) - Quadrature(self._laplace, self._rung - 1).value(point)

    @cached_property
    def _grid(self) -> tuple[Matrix, Matrix]:
        """The nodes, and for each block their log weights. On an axis that a smaller block lacks,
        the weights add up to one."""
        (nodes, lengths), width = _rule(self._count), self._width
        chosen = np.array(list(product(range(self._count), repeat=width)))
        unused = lengths - nodes**2 / 2
        unused -= np.logaddexp.reduce(unused)
        by_size = [
            lengths[chosen[:, :size]].sum(axis=1) + unused[chosen[:, size:]].sum(axis=1)
            for size in range(width + 1)
        ]
        sizes = np.bincount(self._modes.blocks, minlength=self._grouping[1].shape[0])
        return nodes[chosen], np.transpose(by_size)[:, sizes]

    @cached_property
    def _grouping(self) -> tuple[Vector, sparse.csr_array]:
        """Each term's block, and the matrix that adds them up. The last has no predictors."""
        links, (of_effects, of_predictors) = self._joint.links, self._modes.labels
        spare = max(of_effects.max(), of_predictors.max()) + 1
        blocks, used = np.full(links.shape[0], spare), np.diff(links.indptr) > 0
        blocks[used] = of_predictors[links.indices[links.indptr[:-1][used]]]
        at = blocks, np.arange(len(blocks))
        return blocks, sparse.csr_array((np.ones(len(blocks)), at), (spare + 1, len(blocks)))

    def _chunks(self) -> list[slice]:
        step = max(_CHUNK // self._joint.pattern.shape[0], 1)
        return [slice(first, first + step) for first in range(0, len(self._grid[0]), step)]

    def _summed(self, parameters: bytes) -> _Sum | None:
        if (mode := self.conditional(point := np.frombuffer(parameters))) is None:
            return None
        (nodes, logs), places = self._grid, self._modes.places
        axes = np.array([mode.factor.root((places == at) * 1.0) for at in range(self._width)])
        images, logs = np.array([mode.linear.design @ axis for axis in axes]), logs.copy()
        for part in self._chunks():
            terms = self._joint.terms(point, mode.eta + nodes[part] @ images)
            logs[part] += (self._grouping[1] @ terms.T).T
        shares = np.exp(logs - (tops := logs.max(axis=0)))
        totals = shares.sum(axis=0)
        value = (tops + np.log(totals)).sum() + mode.linear.constant
        value -= mode.factor.log_determinant / 2
        return _Sum(float(value), mode, axes, images, shares / totals) if isfinite(value) else None

    def _sum(self, point: Vector) -> _Sum | None:
        return self._sum_at(np.where(self._joint.latent, 0.0, point).tobytes())

    def value(self, point: Vector) -> float:
        if not self._rung:
            return self._laplace.value(point)
        return found.value if (found := self._sum(point)) else -inf

    def value_and_gradient(self, point: Vector) -> tuple[float, Vector]:
        if not self._rung:
            return self._laplace.value_and_gradient(point)
        if (found := self._sum(point)) is None:
            return -inf, np.full(len(point), nan)
        mode, nodes, blocks = found.mode, self._grid[0], self._modes.labels[1]
        own, moments = 0.0, np.zeros((1 + self._width, len(mode.eta)))
        for part in self._chunks():
            # A node without weight may have no gradient, so the mode stands in for it.
            shares = found.shares[part] * (is_used := found.shares[part] > _NEGLIGIBLE)
            rows = mode.eta + nodes[part] @ found.images * is_used[:, blocks]
            more, slopes = self._joint.weighted_gradient(point, rows, shares[:, self._grouping[0]])
            own, moments = own + more, moments + np.vstack([slopes.sum(0), nodes[part].T @ slopes])
        rows, columns = self._modes.rows, self._joint.pattern.indices
        of_design = (moments[:, rows] * np.vstack([mode.effects, found.axes])[:, columns]).sum(0)
        direct, of_log = (own, of_design, moments[0]), self._through_axes(found, moments[1:])
        return found.value, self._laplace.gradient(mode, direct, of_log, moments[0])  # type: ignore[arg-type]

    def _through_axes(self, found: _Sum, moments: Matrix) -> tuple[Vector, Vector]:
        """As a factor's `derivatives`, for all that depends on H: its determinant, and the axes.
        The two cancel as the rule becomes exact."""
        pattern, blocks, images = self._modes.colouring.pattern, self._modes.labels[1], found.images
        mixed = np.zeros_like(images)
        for first, second in product(range(self._width), repeat=2):
            low, high = sorted((first, second))  # The axes are upper triangular.
            entries = np.bincount(blocks, images[low] * moments[high]) + (low == high)
            mixed[first] += entries[blocks] * images[second]
        of_weights = (mixed[:, self._modes.weight_rows] * images[:, pattern.indices]).sum(axis=0)
        pulled = (numerics.with_entries(pattern, found.mode.weights) @ mixed.T).T
        parts = pulled[:, self._modes.rows] * found.axes[:, self._joint.pattern.indices]
        return of_weights, 2 * parts.sum(axis=0)
