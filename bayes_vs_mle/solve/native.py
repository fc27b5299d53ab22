"""A compiled density with its frame and warp as one C function, so nutpie never calls Python."""

from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import islice
from math import isfinite
from typing import Any

import numba
import numpy as np
from numba import carray, types
from numba.extending import register_jitable
from nutpie.compile_pymc import CompiledPyMCModel
from scipy import sparse

from bayes_vs_mle.density.program import Compiled
from bayes_vs_mle.solve.geometry import Frame
from bayes_vs_mle.solve.surface import Vector
from bayes_vs_mle.solve.warp import Warp, unfold_one

register_jitable(unfold_one)

_NUMBERS = types.CPointer(types.double)
_SLOTS = types.CPointer(types.voidptr)
_OWN_ARRAYS = 7
_REJECTED = 1

type Layout = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Native:
    """A log density in a frame's standard coordinates."""

    arrays: list[np.ndarray]
    entry: Any

    @classmethod
    def of(cls, density: Compiled, warp: Warp, frame: Frame) -> "Native":
        basis = sparse.coo_array(frame.basis)
        arrays = [
            np.zeros(1, np.int64),  # Each chain brings its own budget and start.
            np.zeros(len(frame.centre)),
            np.array(frame.centre),
            np.array(basis.coords, np.uint32),
            basis.data,
            np.array(warp.rows, float).reshape(-1, 5),
            np.zeros((3, len(frame.centre))),
            *density.arrays,
        ]
        return cls(arrays, _entry(density.function, tuple((a.dtype.name, a.ndim) for a in arrays)))

    def chain(self, start: Vector, most_calls: int) -> CompiledPyMCModel:
        """nutpie's model for one chain."""
        arrays = [np.array([most_calls], np.int64), np.array(start), *self.arrays[2:]]
        lengths = np.array([n for array in arrays for n in array.shape], np.int64)
        size, held = len(start), [*arrays, lengths]
        return CompiledPyMCModel(
            compiled_logp_func=self.entry,
            compiled_expand_func=_recorder(),
            initial_point_func=lambda _: start.copy(),
            shared_data={str(at): array for at, array in enumerate(held)},  # keeps them alive
            shared_var_keys={},
            user_data=np.array([array.ctypes.data for array in held], np.uintp),
            n_expanded=size,
            shape_info=(["point"], [slice(0, size)], [(size,)]),
            logp_func=None,
            expand_func=None,
            _n_dim=size,
            _shapes={"point": (size,)},
            _coords={},
            dims={},
        )


def _readers(function: Any, layout: Layout) -> tuple[Any, Any]:
    """Given a table of addresses, one function finds our own arrays and one calls the model."""
    total = sum(ndim for _, ndim in layout)
    lengths = iter(f"lengths[{at}], " for at in range(total))
    arrays = [
        f"carray(slots[{at}], ({''.join(islice(lengths, ndim))}), np.{dtype})"
        for at, (dtype, ndim) in enumerate(layout)
    ]
    body = f"\n    lengths = carray(slots[{len(layout)}], {total}, np.int64)\n    return "
    names: dict[str, Any] = {"carray": carray, "np": np, "function": function}
    exec(f"def own(slots):{body}{', '.join(arrays[:_OWN_ARRAYS])}", names)
    exec(f"def model(x, slots):{body}function(x, {', '.join(arrays[_OWN_ARRAYS:])})", names)
    return numba.njit(names["own"], inline="always"), numba.njit(names["model"], inline="always")


@lru_cache(maxsize=8)
def _entry(function: Any, layout: Layout) -> Any:
    """Plain loops, because Numba takes seconds to compile array expressions."""
    own, model = _readers(function, layout)

    @numba.cfunc(types.int64(types.int64, _NUMBERS, _NUMBERS, _NUMBERS, _SLOTS))
    def log_density(size: int, standard: Any, slope: Any, height: Any, slots: Any) -> int:
        calls_left, start, centre, places, entries, rows, scratch = own(slots)
        calls_left[0] -= 1
        if calls_left[0] < 0:
            return _REJECTED
        point, stretch, pull = scratch[0], scratch[1], scratch[2]
        is_start, volume = True, 0.0
        for at in range(size):
            point[at], stretch[at], pull[at], slope[at] = centre[at], 1.0, 0.0, 1e-100
            is_start &= standard[at] == start[at]
        for at in range(len(entries)):
            point[places[0, at]] += entries[at] * standard[places[1, at]]
        for row in rows:
            at = int(row[0])
            point[at], stretch[at], pull[at], more = unfold_one(
                point[at], row[1], row[2], row[3], row[4] > 0
            )
            volume += more
        try:
            level, gradient = model(point, slots)
        except Exception:
            return _REJECTED
        total = height[0] = level[()] + volume
        for at in range(size):
            pull[at] += gradient[at] * stretch[at]
            total += pull[at]
        for at in range(len(entries)):
            slope[places[1, at]] += entries[at] * pull[places[0, at]]
        for at in range(size if is_start else 0):  # `samplers._Chain` gives the reason.
            slope[at] = -1.0 if start[at] > 0 else 1.0
        return 0 if isfinite(total) else _REJECTED

    return log_density


@cache
def _recorder() -> Any:
    @numba.cfunc(types.int64(types.int64, types.int64, _NUMBERS, _NUMBERS, _SLOTS))
    def record(size: int, _: int, point: Any, kept: Any, slots: Any) -> int:
        for at in range(size):
            kept[at] = point[at]
        return 0

    return record
