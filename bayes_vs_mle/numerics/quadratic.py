"""The quadratic programme of an SQP step: maximise g'p - p'Qp / 2 with kinks and constraints.

Both are rows r = offset + J p with a multiplier m in a box: [-w, w] for a kink, which subtracts w
|r|, and [0, inf) for a constraint, r >= 0. At the optimum g - Q p + J'm = 0. A multiplier is at the
bottom of its box where r > 0, at the top where r < 0, and anywhere between on an active row, r = 0.
The two methods are those of Nocedal and Wright (2006), sections 16.5 and 16.6.
"""

from dataclasses import dataclass

import numpy as np

from bayes_vs_mle.numerics.differences import Matrix, Vector

_BATCH = 40  # constraints that join the problem at once
_MOST_PIVOTS, _MOST_BARRIER_STEPS = 26, 80
_CROSSED, _OUT_OF_BOX, _CLOSED_GAP = 1e-11, 1e-10, 1e-13  # a row, a multiplier, the duality gap
_FAR, _LARGEST_MULTIPLIER = 1e100, 1e8  # a row that no step can reach; in units of the gradient
_LEAST_CENTRING, _TO_BOUNDARY = 0.01, 0.995


@dataclass(frozen=True)
class Rows:
    offset: Vector
    jacobian: Matrix
    low: Vector
    high: Vector

    def __getitem__(self, chosen: Vector) -> "Rows":
        return Rows(self.offset[chosen], self.jacobian[chosen], self.low[chosen], self.high[chosen])


@dataclass(frozen=True)
class QuadraticStep:
    step: Vector
    multipliers: Vector
    active: Vector


def solve_quadratic(
    gradient: Vector, curvature: Matrix, rows: Rows, guess: Vector
) -> QuadraticStep:
    """`curvature` is Q, which must be positive definite. `guess` flags the likely active rows."""
    norms = np.sqrt(np.einsum("ij,ij->i", rows.jacobian, rows.jacobian))
    usable = (norms > 0) & np.isfinite(norms) & (abs(rows.offset) < _FAR * norms)
    norms = np.where(usable, norms, 1.0)
    normals = rows.jacobian / norms[:, None]
    unit = Rows(rows.offset / norms, normals, rows.low * norms, rows.high * norms)
    one_sided = np.isinf(rows.high)
    chosen = usable & (~one_sided | guess)
    # Of a million constraints only the nearest few matter; others join once they are crossed.
    margins = np.where(usable & one_sided, unit.offset, np.inf)
    multipliers = np.where(rows.offset < 0, np.where(one_sided, 0, rows.high), rows.low)
    while True:
        nearest = np.argpartition(margins, min(_BATCH, len(margins) - 1))[:_BATCH]
        chosen[nearest[np.isfinite(margins[nearest])]] = True
        part = unit[chosen]
        found = _by_pivoting(gradient, curvature, part, guess[chosen])
        found = found or _by_barrier(gradient, curvature, part)
        crossed = unit.offset + unit.jacobian @ found.step
        margins = np.where(usable & one_sided & ~chosen & (crossed < 0), crossed, np.inf)
        if not np.isfinite(margins).any():
            break
    active = np.zeros_like(guess)
    multipliers[chosen], active[chosen] = found.multipliers / norms[chosen], found.active
    return QuadraticStep(found.step, multipliers, active)


def _by_pivoting(
    gradient: Vector, curvature: Matrix, rows: Rows, active: Vector
) -> QuadraticStep | None:
    """A primal active-set method; None if it cycles or takes long. From a good guess it is exact in
    a few pivots, which halves the time of the refits behind a simulated cut-off."""
    size = len(gradient)
    active = active.copy()
    above = (rows.offset >= 0) | np.isinf(rows.high)
    point = np.zeros(size)
    for _ in range(min(2 * size + 6, _MOST_PIVOTS)):
        multipliers = np.where(active, 0.0, np.where(above, rows.low, rows.high))
        held = rows.jacobian[active]
        if len(held) > size:
            return None
        system = np.zeros((size + len(held),) * 2)
        system[:size, :size], system[:size, size:], system[size:, :size] = curvature, -held.T, held
        try:
            right = np.concatenate([gradient + multipliers @ rows.jacobian, -rows.offset[active]])
            solved = np.linalg.solve(system, right)
        except np.linalg.LinAlgError:
            return None
        step, multipliers[active] = solved[:size], solved[size:]
        side = np.where(above, 1.0, -1.0)
        after = side * (rows.offset + rows.jacobian @ step)
        crossing = ~active & (after < -_CROSSED * (1 + abs(rows.offset)))
        if crossing.any():
            before = np.maximum(side * (rows.offset + rows.jacobian @ point), 0)
            fractions = np.where(crossing, before / np.where(crossing, before - after, 1), np.inf)
            first = fractions.argmin()
            point, active[first] = point + fractions[first] * (step - point), True
            continue
        excess = np.maximum(rows.low - multipliers, multipliers - rows.high)
        if not excess.size or excess.max() <= _OUT_OF_BOX * (1 + abs(multipliers).max()):
            return QuadraticStep(step, multipliers, active)
        worst = excess.argmax()
        point, active[worst], above[worst] = step, False, multipliers[worst] < rows.low[worst]
    return None


def _by_barrier(gradient: Vector, curvature: Matrix, rows: Rows) -> QuadraticStep:
    """A primal-dual interior-point method. Ties and long lists of rows do not slow it: a median
    regression on 3,000 rows takes five times as long by pivots alone."""
    scale = 1 + float(np.linalg.norm(gradient))
    jacobian, count = rows.jacobian, len(rows.offset)
    span = np.minimum(rows.high - rows.low, _LARGEST_MULTIPLIER * scale)
    under = np.minimum(span / 2, scale)  # the multiplier's distance from each end of its box
    over = span - under
    step = np.zeros(len(gradient))
    level = float(np.mean(abs(rows.offset) * under)) + 1
    plus = np.maximum(rows.offset, 0) + level / under  # r = plus - minus
    minus = np.maximum(-rows.offset, 0) + level / over
    reach = 0.0
    for _ in range(_MOST_BARRIER_STEPS):
        gap = float(plus @ under + minus @ over) / (2 * count)
        if gap < _CLOSED_GAP:
            break
        aim = gap * max((1 - reach) ** 2 / 2, _LEAST_CENTRING)
        diagonal = plus / under + minus / over
        miss = aim / under - aim / over - rows.offset - jacobian @ step
        right = gradient - curvature @ step + (rows.low + under + miss / diagonal) @ jacobian
        try:
            move = np.linalg.solve(curvature + jacobian.T @ (jacobian / diagonal[:, None]), right)
        except np.linalg.LinAlgError:
            break
        shift = (miss - jacobian @ move) / diagonal
        more = (aim - plus * shift) / under - plus
        less = (aim + minus * shift) / over - minus
        pairs = ((shift, under), (-shift, over), (more, plus), (less, minus))
        worst = max(float((-change / size).max()) for change, size in pairs)
        if not np.isfinite(worst):
            break
        reach = _TO_BOUNDARY / max(worst, _TO_BOUNDARY)
        step, under, over = step + reach * move, under + reach * shift, over - reach * shift
        plus, minus = plus + reach * more, minus + reach * less
    active = plus + minus < np.minimum(under, over)
    ends = np.where(under < over, rows.low, rows.low + span)
    return QuadraticStep(step, np.where(active, rows.low + under, ends), active)
