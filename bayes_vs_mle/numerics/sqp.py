"""Climb a surface with kinks and walls by sequential quadratic programming, landing on them."""

from dataclasses import dataclass, replace
from math import isfinite

import numpy as np

from bayes_vs_mle.numerics.bfgs import Ascent, AscentOptions, is_fading
from bayes_vs_mle.numerics.hessian import difference_step, symmetric
from bayes_vs_mle.numerics.objective import Constraints, Matrix, Objective, Vector
from bayes_vs_mle.numerics.quadratic import Rows, maximise


@dataclass(frozen=True)
class ActiveSet:
    """The kinks and walls that a point rests on; `active` runs over kinks, then walls."""

    signs: Vector
    multipliers: Vector
    active: Vector
    normals: Matrix  # the active rows' derivatives along the ascent's basis

    @property
    def on_kink(self) -> bool:
        return bool(self.active[: len(self.signs)].any())

    @property
    def walls(self) -> Vector:
        return self.active[len(self.signs) :]

    def smoothed(self, surface: Objective) -> Objective:
        """The Lagrangian: smooth here, and stationary along the edges in contact."""
        edges = surface.edges
        assert edges is not None

        def slope(point: Vector, basis: Matrix) -> tuple[float, Vector]:
            return 0.0, edges.lagrangian(point, basis, self.signs, self.multipliers)[0]

        return replace(surface, slope=slope, edges=None)


def climb_edges(
    surface: Objective, point: Vector, basis: Matrix, plan: AscentOptions, step_limited: Vector
) -> tuple[Ascent, ActiveSet]:
    """As `climb`, for a surface with edges."""
    edges = surface.edges
    assert edges is not None
    height = surface.value(point)
    kinks, walls = edges.sides(point)
    count = len(kinks)
    signs, multipliers = np.where(kinks < 0, -1.0, 1.0), np.zeros(len(walls))
    active = np.zeros(count + len(walls), bool)
    active_set = ActiveSet(signs, multipliers, active, basis[:0])
    damping, arrived, settled = 1e-2, not basis.shape[1], False
    for _ in range(plan.steps // 3 if basis.shape[1] and isfinite(height) else 0):
        slope, offsets, weights, bend, jacobian = _linearised(
            edges, point, basis, signs, multipliers
        )
        if not np.isfinite(slope).all():
            break
        sharp = np.maximum(-weights, 0)  # A kink that opens upwards cannot hold a maximum.
        duals = np.concatenate([-sharp * signs, multipliers])
        slope = slope - duals @ jacobian
        # A kink that only just holds leaves a long tail on one side.
        grip = np.where(active[:count], np.maximum((1 - signs**2) / 1.5, 0.05), 1)
        nearby = grip * sharp / np.hypot(1, sharp * offsets[:count])
        turn, bend = _metric(bend, jacobian, np.concatenate([nearby, multipliers]), active, damping)
        basis, slope, jacobian = basis @ turn, slope @ turn, jacobian @ turn
        low = np.concatenate([-sharp, np.zeros(len(walls))])
        high = np.concatenate([sharp, np.full(len(walls), np.inf)])
        counted = high > 0
        jacobian[~counted] = 0
        solution = maximise(slope, bend, Rows(offsets, jacobian, low, high), active & counted)
        # The scales depend on the edges in contact, so a cold climb sees each set of them twice.
        familiar = plan.warm or np.array_equal(active, solution.active)
        step, active = solution.step, solution.active
        after = offsets + jacobian @ step
        gain = slope @ step - sharp @ (abs(after[:count]) - abs(offsets[:count]))
        resting = np.clip(-solution.multipliers[:count] / np.where(sharp > 0, sharp, 1), -1, 1)
        multipliers = solution.multipliers[count:]
        arrived = gain < plan.tolerance + 1e-14 * abs(height)
        move = basis @ step
        length = 4 / max(4.0, float(np.abs(move * step_limited).max()))
        back = basis @ np.linalg.pinv(jacobian[active], 1e-10) if active.any() else basis[:, :0]
        for _ in range(25):
            wanted = (1 - length) * offsets[active]
            trial = _landed(edges, point + length * move, back, active, wanted)
            level = surface.value(trial)
            slack = 1e-9 + 1e-13 * abs(height) if arrived else -1e-4 * length * gain
            if level >= height - slack or arrived:
                break
            length /= 3
        moved = level >= height - slack
        if moved:
            point, height = trial, level
        signs = np.where(edges.sides(point)[0] < 0, -1.0, 1.0)
        if length == 1:
            signs = np.where(active[:count], resting, signs)
        active_set = ActiveSet(signs, multipliers, active, jacobian[active])
        if plan.wary and not arrived and is_fading(gain, basis, step_limited):
            return Ascent(point, height, basis, True, paused=True), active_set
        confirmed, settled = settled and arrived, arrived
        if (
            (arrived and (familiar or confirmed))
            or (not moved and damping >= 1)
            or (plan.known and plan.known(point, height))
        ):
            break
        damping = max(damping / 30, 1e-7) if length == 1 else min(max(damping * 30, 1e-2), 1.0)
    return Ascent(point, height, basis, bool(arrived)), active_set


def _linearised(
    edges: Constraints, point: Vector, basis: Matrix, signs: Vector, multipliers: Vector
) -> tuple[Vector, Vector, Vector, Matrix, Matrix]:
    slope, kinks, walls, weights = edges.lagrangian(point, basis, signs, multipliers)
    offsets = np.concatenate([kinks, walls])
    size = basis.shape[1]
    bend, jacobian = np.zeros((size, size)), np.zeros((size, len(offsets)))
    for index, step in enumerate(difference_step(point, basis, slope)):
        for _ in range(12):
            moved = point + step * basis[:, index]
            ahead, kinks, walls, _ = edges.lagrangian(moved, basis, signs, multipliers)
            if isfinite(ahead.dot(ahead)):
                bend[index] = (slope - ahead) / step
                jacobian[index] = (np.concatenate([kinks, walls]) - offsets) / step
                break
            step /= -10
    return slope, offsets, weights, symmetric(bend), np.nan_to_num(jacobian.T, copy=False)


def _metric(
    bend: Matrix, jacobian: Matrix, strengths: Vector, active: Vector, damping: float
) -> tuple[Matrix, Matrix]:
    """A better basis, and a positive curvature in it.

    An edge of strength w confines a parameter to within 1/w, so one that near sets the scale.
    """
    used = strengths > 0
    scaled = jacobian[used] * strengths[used, None]
    bends, axes = np.linalg.eigh(bend)
    sizes, directions = np.linalg.eigh((axes * abs(bends)) @ axes.T + scaled.T @ scaled)
    turn = directions / np.sqrt(np.maximum(sizes, max(1e-2, 1e-12 * sizes.max())))
    if bends[0] < -1e-6:  # Stiffening across the active edges leaves the curvature along them.
        held = jacobian[active] * strengths[active, None]
        bend = bend + 10 * held.T @ held
    bends, axes = np.linalg.eigh(turn.T @ bend @ turn)
    return turn, (axes * np.maximum(abs(bends), damping)) @ axes.T


def _landed(
    edges: Constraints, point: Vector, back: Matrix, active: Vector, wanted: Vector
) -> Vector:
    """`point` moved until the active rows take the wanted values, and no wall is negative."""
    if not active.any():
        return point
    margin, worst, positions = np.zeros(len(wanted)), np.inf, np.flatnonzero(active)
    for attempt in range(12):
        kinks, walls = edges.sides(point)
        rows = np.concatenate([kinks, walls])[active]
        outside = (positions >= len(kinks)) & (rows < 0)
        miss = float(abs(rows - wanted).max())
        if not isfinite(miss) or (not outside.any() and (miss == 0 or miss > worst / 4)):
            break
        if attempt > 1:
            margin = np.where(outside, 3 * margin - rows, margin)
        point, worst = point - back @ (rows - wanted - margin), miss
    return point
