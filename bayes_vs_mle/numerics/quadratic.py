"""Maximise a concave quadratic with kinks and walls.

Both are rows r = offset + J p with a multiplier in a box: [-w, w] for a kink of weight w, and
[0, inf) for a wall. At the optimum g - Q p + J' m = 0; a multiplier sits at the bottom of its box
where r > 0, at the top where r < 0, and anywhere between where r = 0, an active row.
"""

from dataclasses import dataclass

import numpy as np

from bayes_vs_mle.numerics.objective import Matrix, Vector

_FIRST_WALLS = 40


@dataclass(frozen=True)
class Rows:
    offset: Vector
    jacobian: Matrix
    low: Vector
    high: Vector

    def __getitem__(self, chosen: Vector) -> "Rows":
        return Rows(self.offset[chosen], self.jacobian[chosen], self.low[chosen], self.high[chosen])


@dataclass(frozen=True)
class Solution:
    step: Vector
    multipliers: Vector
    active: Vector


def maximise(slope: Vector, bend: Matrix, rows: Rows, guess: Vector) -> Solution:
    """The optimum of `slope @ p - p @ bend @ p / 2` and the rows; `guess` flags likely actives."""
    norms = np.sqrt(np.einsum("ij,ij->i", rows.jacobian, rows.jacobian))
    usable = (norms > 0) & np.isfinite(norms) & (abs(rows.offset) < 1e100 * norms)
    norms = np.where(usable, norms, 1.0)
    unit = Rows(
        rows.offset / norms, rows.jacobian / norms[:, None], rows.low * norms, rows.high * norms
    )
    wall = np.isinf(rows.high)
    chosen = usable & (~wall | guess)
    # Of a million walls only the nearest few matter; others join when a step would cross them.
    margins = np.where(usable & wall, unit.offset, np.inf)
    multipliers, active = np.where(rows.offset < 0, np.where(wall, 0, rows.high), rows.low), guess
    while True:
        nearest = np.argpartition(margins, min(_FIRST_WALLS, len(margins) - 1))[:_FIRST_WALLS]
        chosen[nearest[np.isfinite(margins[nearest])]] = True
        part = unit[chosen]
        found = _by_pivoting(slope, bend, part, guess[chosen]) or _by_barrier(slope, bend, part)
        crossed = unit.offset + unit.jacobian @ found.step
        margins = np.where(usable & wall & ~chosen & (crossed < 0), crossed, np.inf)
        if not np.isfinite(margins).any():
            break
    active = np.zeros_like(guess)
    multipliers[chosen], active[chosen] = found.multipliers / norms[chosen], found.active
    return Solution(found.step, multipliers, active)


def _by_pivoting(slope: Vector, bend: Matrix, rows: Rows, active: Vector) -> Solution | None:
    """A primal active-set method: a few pivots suffice from a good guess."""
    size = len(slope)
    active = active.copy()
    above = (rows.offset >= 0) | np.isinf(rows.high)
    point = np.zeros(size)
    for _ in range(2 * min(size, 10) + 6):
        multipliers = np.where(active, 0.0, np.where(above, rows.low, rows.high))
        held = rows.jacobian[active]
        if len(held) > size:
            return None
        system = np.zeros((size + len(held),) * 2)
        system[:size, :size], system[:size, size:], system[size:, :size] = bend, -held.T, held
        try:
            solved = np.linalg.solve(
                system, np.concatenate([slope + multipliers @ rows.jacobian, -rows.offset[active]])
            )
        except np.linalg.LinAlgError:
            return None
        step, multipliers[active] = solved[:size], solved[size:]
        side = np.where(above, 1.0, -1.0)
        after = side * (rows.offset + rows.jacobian @ step)
        crossing = ~active & (after < -1e-11 * (1 + abs(rows.offset)))
        if crossing.any():
            before = np.maximum(side * (rows.offset + rows.jacobian @ point), 0)
            fractions = np.where(crossing, before / np.where(crossing, before - after, 1), np.inf)
            first = fractions.argmin()
            point, active[first] = point + fractions[first] * (step - point), True
            continue
        excess = np.maximum(rows.low - multipliers, multipliers - rows.high)
        if not excess.size or excess.max() <= 1e-10 * (1 + abs(multipliers).max()):
            return Solution(step, multipliers, active)
        worst = excess.argmax()
        point, active[worst], above[worst] = step, False, multipliers[worst] < rows.low[worst]
    return None


def _by_barrier(slope: Vector, bend: Matrix, rows: Rows) -> Solution:
    """A primal-dual interior-point method, which ties and long lists of rows do not slow."""
    force = 1 + float(np.linalg.norm(slope))
    jacobian, count = rows.jacobian, len(rows.offset)
    span = np.minimum(rows.high - rows.low, 1e8 * force)
    under = np.minimum(span / 2, force)  # the multiplier's distance from each end of its box
    over = span - under
    step = np.zeros(len(slope))
    level = float(np.mean(abs(rows.offset) * under)) + 1
    plus = np.maximum(rows.offset, 0) + level / under  # r = plus - minus
    minus = np.maximum(-rows.offset, 0) + level / over
    reach = 0.0
    for _ in range(80):
        gap = float(plus @ under + minus @ over) / (2 * count)
        if gap < 1e-13:
            break
        aim = gap * max((1 - reach) ** 2 / 2, 0.01)
        softness = plus / under + minus / over
        miss = aim / under - aim / over - rows.offset - jacobian @ step
        pull = slope - bend @ step + (rows.low + under + miss / softness) @ jacobian
        try:
            move = np.linalg.solve(bend + jacobian.T @ (jacobian / softness[:, None]), pull)
        except np.linalg.LinAlgError:
            break
        shift = (miss - jacobian @ move) / softness
        more = (aim - plus * shift) / under - plus
        less = (aim + minus * shift) / over - minus
        pairs = ((shift, under), (-shift, over), (more, plus), (less, minus))
        worst = max(float((-change / size).max()) for change, size in pairs)
        if not np.isfinite(worst):
            break
        reach = 0.995 / max(worst, 0.995)
        step, under, over = step + reach * move, under + reach * shift, over - reach * shift
        plus, minus = plus + reach * more, minus + reach * less
    active = plus + minus < np.minimum(under, over)
    ends = np.where(under < over, rows.low, rows.low + span)
    return Solution(step, np.where(active, rows.low + under, ends), active)
