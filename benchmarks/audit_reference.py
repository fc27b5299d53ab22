"""Brute force on PyMC's own log density. Nothing here comes from bayes_vs_mle.

Maxima come from differential evolution, and the posterior from importance sampling. Points from
elsewhere may be offered to both: they can only raise a maximum, and the weights correct for them.
`x` is a point in the user's units and `u` the same point on a log, logit or arcsinh scale.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from audit_models import Case
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.graph import FunctionGraph, rewrite_graph
from pytensor.graph.replace import graph_replace, vectorize_graph
from pytensor.graph.rewriting.basic import in2out
from scipy.special import expit, gammaln, logit, logsumexp

type Array = np.ndarray

NEAR, FAR = 30.0, 200.0  # how far `u` may go, at the two resolutions
COLLAPSED = -16.0  # a scale's `u`, where only an exact fit can put it
POPULATION, CANDIDATES = 16, 200
CONVERGED = 1e-8  # the spread of a population's values
AGREED = 3e-3  # between the maxima at two resolutions
PRIOR_DRAWS = 4000
BLOCK = 20_000  # points times observations that fit in the processor's cache
KERNEL_NU = 3
PRIOR_SHARE = 0.1  # of the proposal, so that no weight exceeds ten times the likelihood

# PyTensor's Python code for these loops over the entries, or is needlessly general.
_QUICKER: dict[str, Callable[..., Array]] = {
    "Softplus": lambda z: np.maximum(z, 0) + np.log1p(np.exp(-abs(z))),
    "Log1mexp": lambda z: np.where(z < -0.7, np.log1p(-np.exp(z)), np.log(-np.expm1(z))),
    "Pow": lambda a, b: a * a if b.size == 1 and b.item() == 2 else np.power(a, b),
    "Second": lambda a, b: np.broadcast_arrays(a, b)[1],
    "Blockwise{LogSumExp": lambda z: np.logaddexp(z[..., 0], z[..., 1]),
}


def _batched(output: Any, variables: list[Any]) -> Callable[[Array], Array]:
    """A scalar graph as a function of many points, run one operation at a time."""
    scalars, vectors = [pt.dscalar() for _ in variables], [pt.dvector() for _ in variables]
    output = graph_replace(output, dict(zip(variables, scalars, strict=True)), strict=False)
    output = rewrite_graph(output, (), in2out(local_check_parameter_to_ninf_switch))
    output = vectorize_graph(output, dict(zip(scalars, vectors, strict=True)))
    graph = FunctionGraph(vectors, [output], clone=False)
    rewrite_graph(graph, include=("canonicalize", "stabilize"), exclude=("cxx_only",))
    steps = [(node, _QUICKER.get(str(node.op).split("{axis")[0])) for node in graph.toposort()]
    constants = {v: v.data for v in graph.variables if hasattr(v, "data")}

    def evaluate(x: Array) -> Array:
        values = constants | dict(zip(vectors, x.T, strict=True))
        for node, quicker in steps:
            inputs, cells = [values[v] for v in node.inputs], [[None] for _ in node.outputs]
            if quicker:
                cells[0][0] = quicker(*inputs)
            else:
                node.op.perform(node, inputs, cells)
            values.update(zip(node.outputs, (cell[0] for cell in cells), strict=True))
        return values[graph.outputs[0]]

    return evaluate


@dataclass(frozen=True)
class Maxima:
    """One entry for each box searched. A value is always attained, so it is a lower bound."""

    value: Array
    point: Array
    settled: Array  # two resolutions agree
    out_of_range: Array  # the search ended at the end of its own range, not of the support


@dataclass(frozen=True)
class Sample:
    x: Array
    weights: Array

    @property
    def size(self) -> float:
        return float(1 / np.sum(self.weights**2))

    def mean(self, values: Array) -> tuple[float, float]:
        """The posterior mean of these values, and its standard error."""
        mean = self.weights @ values / self.weights.sum()
        return float(mean), float(np.linalg.norm(self.weights * (values - mean)))

    def quantile(self, index: int, level: Any) -> Any:
        order = np.argsort(self.x[:, index])
        return np.interp(level, np.cumsum(self.weights[order]), self.x[order, index])


class Reference:
    def __init__(self, case: Case, turns: Any = 0.0) -> None:
        """`turns` move the ranges of angles."""
        model, self.rng = case.model, np.random.default_rng(0)
        self.names = [p.name for p in case.parameters]
        self.size = len(self.names)
        self.low, self.high, self.unit, self.ceiling, truth = (
            np.array([getattr(p, field) for p in case.parameters], float)
            for field in ("low", "high", "unit", "ceiling", "truth")
        )
        self._logit = (self.low == 0) & (self.high == 1)
        self._log = (self.low >= 0) & ~self._logit
        self.low, self.high, self._turns = self.low + turns, self.high + turns, turns

        variables, (observed,) = [model[name] for name in self.names], model.observed_RVs
        data, points = model.rvs_to_values[observed], [pt.dscalar() for _ in variables]
        self._likelihood = _batched(pm.logp(observed, data).sum(), variables)
        prior = _batched(sum(map(pm.logp, variables, points)), points)
        self._prior = lambda x: prior(x - turns)  # An angle's prior is uniform.
        self._block = max(BLOCK // data.data.size, 400)
        self._priors = [change_dist_size(v, PRIOR_DRAWS) for v in variables]
        self._draw = pm.compile([], self._priors, random_seed=0, mode="FAST_COMPILE")
        self.prior_points = self._from_prior(PRIOR_DRAWS)
        self.anchors = self.to_u(truth[None])

    def to_x(self, u: Array) -> Array:
        x = self.unit * np.where(self._log, np.exp(u), np.sinh(u))
        return np.clip(np.where(self._logit, expit(u), x), self.low, self.high)

    def to_u(self, x: Array, reach: float = FAR) -> Array:
        x = np.clip(x, self.low, self.high)
        u = np.where(self._log, np.log(x / self.unit), np.arcsinh(x / self.unit))
        return np.where(self._logit, logit(x).clip(-NEAR, NEAR), u).clip(-reach, reach)

    def box(self, reach: float = FAR) -> tuple[Array, Array]:
        return self.to_u(self.low, reach), self.to_u(self.high, reach)

    def log_prior(self, x: Array) -> Array:
        return np.nan_to_num(self._prior(x), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)

    def objective(self, method: str, x: Array) -> Array:
        """The log likelihood for "mle", and that plus the log prior otherwise."""
        flat = x.reshape(-1, self.size)
        capped = flat.clip(-self.ceiling, self.ceiling)
        blocks = range(0, len(flat), self._block)
        value = np.concatenate([self._likelihood(capped[i : i + self._block]) for i in blocks])
        if method != "mle":
            value = value + self._prior(flat)
        possible = np.isfinite(value) & ((flat >= self.low) & (flat <= self.high)).all(axis=1)
        return np.where(possible, value, -np.inf).reshape(x.shape[:-1])

    def offer(self, u: Array) -> None:
        """Later searches also start near these points."""
        self.anchors = np.vstack([self.anchors, u[np.isfinite(u).all(axis=1)]])

    def maximise(
        self, method: str, low: Array, high: Array, heavy: bool, near: Array | None = None
    ) -> Maxima:
        """The maximum in each box of `u`; with `near`, the local one that is reached from there."""
        if not heavy:
            value, point = self._evolve(method, low, high, NEAR, 1, 120, self.anchors, near)
            return Maxima(value, point, np.full(len(low), True), (abs(point) > NEAR - 1).any(1))
        anchors, runs = self.anchors, []
        for reach in (NEAR, NEAR, FAR):  # The first run only finds starts for neighbouring boxes.
            runs.append(self._evolve(method, low, high, reach, 3, 400, anchors, near))
            anchors = np.vstack([anchors, runs[-1][1]])
        (coarse, coarse_point), (fine, fine_point) = max_of(runs[0], runs[1]), runs[2]
        settled = (coarse == fine) | (abs(coarse - fine) < AGREED)
        out_of_range = (abs(coarse_point) > NEAR - 1).any(axis=1) & (fine > coarse + AGREED)
        return Maxima(*max_of((coarse, coarse_point), (fine, fine_point)), settled, out_of_range)

    def profile(
        self, method: str, index: Array, u: Array, heavy: bool, near: Array | None = None
    ) -> Maxima:
        """The maxima with parameter `index[i]` held at `u[i]`."""
        low, high = (np.tile(edge, (len(u), 1)) for edge in self.box())
        low[range(len(u)), index] = high[range(len(u)), index] = u
        return self.maximise(method, low, high, heavy, near)

    def peaks(self, method: str, heavy: bool) -> tuple[Array, Array]:
        """The values and places where independent searches of the whole support end, best first."""
        count = 40 if heavy else 10
        low, high = (np.tile(edge, (count, 1)) for edge in self.box())
        value, point = self._evolve(method, low, high, NEAR, 1, 600 if heavy else 200, self.anchors)
        order = np.argsort(-value)
        self.offer(point[order[:3]])
        return value[order], point[order]

    def climb(self, method: str, starts: Array) -> tuple[Array, Array]:
        """The local maxima nearest to these points."""
        low, high = (np.tile(edge, (len(starts), 1)) for edge in self.box())
        return self._evolve(method, low, high, NEAR, 1, 400, self.anchors, starts)

    def _candidates(self, low: Array, high: Array, anchors: Array) -> Array:
        rng, shape = self.rng, (len(low), CANDIDATES, self.size)
        # A third of the searches ignore what is known, so that not all end on the same peak.
        blind = (np.arange(len(low)) % 3 == 2) & (low < high).all(axis=1)
        chance = np.where(blind[:, None], 1, rng.choice([0, 0.3, 1], shape[:2]))
        u = anchors[rng.integers(len(anchors), size=shape[:2])]
        # Ridges that run to infinity are mostly diagonals in `u`.
        shift = (u.clip(low[:, None], high[:, None]) - u).sum(axis=2, keepdims=True)
        u = u + shift * rng.choice([0, 0, 1, -1], shape)
        u += rng.normal(size=shape) * 10 ** rng.uniform(-6, 0.3, (*shape[:2], 1))
        prior = self.prior_points[rng.integers(PRIOR_DRAWS, size=shape[:2])]
        wide = self.anchors[0] + rng.normal(size=shape) * rng.choice([0.5, 2, 8], shape)
        elsewhere = np.where(rng.random(shape) < 0.5, prior, wide)
        return np.where(rng.random(shape) < chance[..., None], elsewhere, u)

    def _evolve(
        self,
        method: str,
        low: Array,
        high: Array,
        reach: float,
        repeats: int,
        generations: int,
        anchors: Array,
        near: Array | None = None,
    ) -> tuple[Array, Array]:
        """Differential evolution with `repeats` populations for each box, all in one array."""
        rng, boxes = self.rng, len(low)
        low, high = (
            np.repeat(np.where(low < high, edge.clip(-reach, reach), edge), repeats, axis=0)
            for edge in (low, high)
        )
        if near is None:
            u = self._candidates(low, high, anchors)
        else:
            u = np.repeat(np.broadcast_to(near, (boxes, self.size)), repeats, axis=0)[:, None]
            scales = np.geomspace(1e-8, 3e-3, POPULATION)[:, None]
            u = u + scales * rng.normal(size=(len(low), POPULATION, self.size))
        low, high = low[:, None], high[:, None]
        u = u.clip(low, high)
        value = self.objective(method, self.to_x(u))
        active, keep = np.arange(len(u)), np.argsort(-value, axis=1)[:, :POPULATION]
        u, value = u[active[:, None], keep], value[active[:, None], keep]
        for _ in range(generations if (low < high).any() else 0):
            own, height, rows = u[active], value[active], np.arange(len(active))[:, None]
            first, second, rank = rng.integers(POPULATION, size=(3, *height.shape))
            leader = own[rows, np.argsort(-height, axis=1)[rows, rank // 4]]
            pull, step = rng.uniform(0.3, 1, (2, *height.shape, 1))
            # A few long steps let a population that has shrunk travel along a ridge.
            step *= np.where(rng.random(step.shape) < 0.2, 4, 1)
            trial = own + pull * (leader - own) + step * (own[rows, first] - own[rows, second])
            trial = trial.clip(low[active], high[active])
            new = self.objective(method, self.to_x(trial))
            u[active] = np.where((new >= height)[..., None], trial, own)
            value[active] = np.maximum(new, height)
            active = active[np.ptp(value[active], axis=1) > CONVERGED]
            if not active.size:
                break
        value, u = value.reshape(boxes, -1), u.reshape(boxes, -1, self.size)
        return value.max(axis=1), u[range(boxes), value.argmax(axis=1)]

    def is_unbounded(self, method: str, heavy: bool) -> bool:
        """Whether some profile still rises, by a steady amount, at an open end of its range."""
        index, ends = [], []
        for i, side in product(range(self.size), (-1, 1)):
            end = self.to_u(
                side * self.ceiling if side > 0 else self.low, NEAR if self._logit[i] else 16
            )[i]
            if abs(self.box()[side > 0][i]) >= NEAR:
                index += [i] * 3
                ends += [end - 4 * side, end - 2 * side, end]
        if not index:
            return False
        found = self.profile(method, np.array(index), np.array(ends), heavy)
        first, second = np.diff(found.value.reshape(-1, 3), axis=1).T
        return bool(((first > 0.05) & (second > 0.7 * first)).any())

    def is_collapsing(self, method: str, u: Array) -> bool:
        """Whether a search ended on a spike that only grows as a scale shrinks further."""
        vanishing = np.eye(self.size)[self._log & (u < COLLAPSED)]
        if not vanishing.size:
            return False
        wider = self.objective(method, self.to_x(u + 4 * vanishing))
        narrower = self.objective(method, self.to_x(u - vanishing))
        here = self.objective(method, self.to_x(u))
        return bool(((here - wider > 0.1) & (narrower - here > 0.02)).any())

    def widths(self, method: str, x: Array) -> Array:
        """Along each axis, the step that first lowers the objective by a half, either way."""
        steps = np.geomspace(1e-12, 1e8, 81)[:, None] * self.unit
        moves = steps[..., None] * np.eye(self.size)
        sides = self.objective(method, np.stack([x + moves, x - moves])).min(axis=0)
        return steps[np.argmax(self.objective(method, x) - sides > 0.5, axis=0), range(self.size)]

    def errors(self, method: str, x: Array) -> Array | None:
        """Hessian errors at a regular maximum, NaN for parameters on a bound; otherwise None."""
        free = (x > self.low) & (x < self.high)
        if not (count := free.sum()):
            return None
        basis, eye, found = np.diag(self.widths(method, x))[free], np.eye(count), []
        signs = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])[..., None, None, None]
        stencil = signs[:, 0] * eye[:, None] + signs[:, 1] * eye[None]
        for step in (2e-3, 2e-3, 2e-3, 5e-4, 2e-3):  # Each pass whitens the basis of the next.
            a, b, c, d = self.objective(method, x + step * stencil @ basis)
            curvature, slope = (b + c - a - d) / (4 * step**2), np.diag(a - d) / (4 * step)
            if not np.isfinite(curvature).all() or np.linalg.eigvalsh(curvature)[0] < 1e-12:
                return None
            basis = np.linalg.solve(np.linalg.cholesky(curvature), basis)
            found.append(np.linalg.norm(basis, axis=0))
        regular = np.allclose(curvature, eye, atol=0.02) and abs(slope).max() < 0.05
        return np.where(free, found[-1], np.nan) if regular else None

    def _from_prior(self, count: int) -> Array:
        draws = [np.column_stack(self._draw()) for _ in range(0, count, PRIOR_DRAWS)]
        return self.to_u(np.vstack(draws)[:count] + self._turns)

    def _densities(self, u: Array) -> tuple[Array, Array]:
        """The log prior in `u`, and the log likelihood."""
        x, (low, high) = self.to_x(u), self.box()
        stretch = np.log(self.unit) + np.where(self._log, u, np.log(np.cosh(u)))
        stretch = np.where(self._logit, np.log(expit(u) * expit(-u)), stretch).sum(axis=1)
        inside = ((u >= low) & (u <= high)).all(axis=1)
        return np.where(inside, self.log_prior(x) + stretch, -np.inf), self.objective("mle", x)

    def _anneal(self, count: int) -> Array:
        """Particles carried from the prior to the posterior, which find broad, low regions."""
        rng, power, u = self.rng, 0.0, self._from_prior(count)
        # Under a very wide prior, every draw's likelihood may underflow.
        u[: len(self.anchors)] = self.anchors
        prior, likelihood = self._densities(u)
        likelihood[~np.isfinite(prior)] = -np.inf
        for _ in range(60):
            steps = (1 - power) * np.geomspace(1, 1e-24, 80)
            weights = np.exp(steps[:, None] * (likelihood - likelihood.max()))
            sizes = weights.sum(axis=1) ** 2 / (weights**2).sum(axis=1)
            chosen = np.argmax(sizes >= 0.3 * sizes[-1])
            power += steps[chosen]
            keep = rng.choice(count, count, p=weights[chosen] / weights[chosen].sum())
            u, prior, likelihood = u[keep], prior[keep], likelihood[keep]
            for _ in range(4):
                move = u[rng.permutation(count)] - u[rng.permutation(count)]
                move *= rng.choice([1, 0.5, 0.2, 0.03], (count, 1))
                trial = u + move * np.where(rng.random(u.shape) < 0.2, rng.random(u.shape), 1)
                new_prior, new = self._densities(trial)
                taken = new_prior - prior + power * (new - likelihood) > np.log(rng.random(count))
                u[taken], prior[taken], likelihood[taken] = (
                    v[taken] for v in (trial, new_prior, new)
                )
            if chosen == 0:
                break
        return u

    def _kernels(self, cloud: Array, count: int) -> list[tuple[Array, Array]]:
        """Centres and Cholesky factors that cover a cloud, at several degrees of locality."""
        ranks, kernels = cloud.argsort(axis=0).argsort(axis=0), []
        for centre in self.rng.integers(len(cloud), size=count):
            order = np.argsort(((ranks - ranks[centre]) ** 2).sum(axis=1))
            near = cloud[order[: max(len(cloud) // self.rng.choice([1, 4, 12, 40]), 12)]]
            spread = np.atleast_2d(np.cov(near.T))
            spread += np.diag(1e-8 * np.diag(spread) + 1e-20)
            kernels.append((near.mean(axis=0), np.linalg.cholesky(spread)))
        return kernels

    def _weigh(self, kernels: list[tuple[Array, Array]], count: int) -> tuple[Array, Array]:
        """Draw from a mixture of Student kernels and the prior; return points and weights."""
        rng, each, size = self.rng, count // len(kernels), self.size
        z = rng.normal(size=(len(kernels), each, size))
        z /= np.sqrt(rng.chisquare(KERNEL_NU, (len(kernels), each, 1)) / KERNEL_NU)
        draws = [centre + row @ factor.T for (centre, factor), row in zip(kernels, z, strict=True)]
        u = np.vstack([*draws, self._from_prior(from_prior := int(PRIOR_SHARE * count))])
        prior, likelihood = self._densities(u)
        power = (KERNEL_NU + size) / 2
        constant = gammaln(power) - gammaln(KERNEL_NU / 2) - size / 2 * np.log(KERNEL_NU * np.pi)
        mixture, columns = np.zeros(len(u)), np.ascontiguousarray(u.T)
        for centre, factor in kernels:
            distance = ((np.linalg.inv(factor) @ (columns - centre[:, None])) ** 2).sum(axis=0)
            mixture += (1 + distance / KERNEL_NU) ** -power / np.prod(np.diag(factor))
        proposal = np.logaddexp(np.log(each * mixture) + constant, np.log(from_prior) + prior)
        weights = np.where(np.isfinite(prior), prior + likelihood - proposal, -np.inf)
        return u, np.exp(weights - logsumexp(weights))

    def _ridges(self, heavy: bool) -> list[Array]:
        """Each profile across the prior's range, where a light plateau may set a variance."""
        if not heavy:
            return []
        levels = np.quantile(self.prior_points, np.linspace(0.001, 0.999, 12), axis=0)
        index = np.repeat(np.arange(self.size), len(levels))
        return [self.profile("map", index, levels.T.ravel(), heavy=False).point]

    def posterior(self, heavy: bool, draws: Array | None = None) -> Sample:
        """Adaptive importance sampling, begun from annealing, the peaks found, and any `draws`."""
        particles, count, rounds, last = (3000, 60, 5, 150_000) if heavy else (500, 12, 1, 20_000)
        fixed = self._kernels(self._anneal(particles), count)
        if draws is not None:
            fixed += self._kernels(self.to_u(draws[:: len(draws) // 1000 + 1]), count // 2)
        for u in np.unique(np.vstack([self.anchors, *self._ridges(heavy)]).round(5), axis=0):
            x = self.to_x(u)
            width = self.widths("map", x)
            width = (self.to_u(x + width) - self.to_u(x - width)) / 2
            fixed.append((u, np.diag(width.clip(1e-9, 1))))
        kernels = fixed
        for _ in range(rounds):
            u, weights = self._weigh(kernels, last // 4)
            # Capped weights keep some breadth while the proposal is still poor.
            weights = np.minimum(weights, np.sort(weights)[-50] or 1)
            cloud = u[self.rng.choice(len(u), 2000, p=weights / weights.sum())]
            kernels = fixed + self._kernels(cloud, 2 * count)
        u, weights = self._weigh(kernels, last)
        return Sample(self.to_x(u[weights > 0]), weights[weights > 0])


def max_of(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
    """Box by box, the higher of two sets of values, with their points."""
    higher = first[0] >= second[0]
    return np.where(higher, first[0], second[0]), np.where(higher[:, None], first[1], second[1])
