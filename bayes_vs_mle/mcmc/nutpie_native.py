"""A tape with its frame and warp behind one C function, so that nutpie never calls Python."""

import inspect
import zlib
from functools import cache
from math import isfinite
from typing import Any

import numba
import numpy as np
from numba import carray, types
from numba.extending import register_jitable
from nutpie.compile_pymc import CompiledPyMCModel
from scipy import sparse

from bayes_vs_mle.backend import Tape, can_cache, machine_source, run_tape
from bayes_vs_mle.mcmc.geometry import Preconditioner
from bayes_vs_mle.numerics import BoxTransform, Vector, unfold_one

register_jitable(unfold_one)

_NUMBERS = types.CPointer(types.double)
_ARRAYS = types.CPointer(types.voidptr)
_REJECTED = 1


class Native:
    """A log density in a frame's standard coordinates."""

    def __init__(self, tape: Tape, warp: BoxTransform, frame: Preconditioner) -> None:
        basis, self._tape = sparse.coo_array(frame.basis), tape
        self._lengths = [basis.nnz, len(warp.rows), len(tape.steps), len(tape.cells)]
        self._fixed = [
            np.array(frame.centre),
            np.array(basis.coords, np.uint32),
            np.array(basis.data),
            np.array(warp.rows, float),
            tape.steps,
            np.hstack(tape.outputs).astype(np.uint32),
        ]
        self._log_density, self._record = _entries()

    def chain(self, start: Vector, most_calls: int) -> CompiledPyMCModel:
        """nutpie's model for one chain."""
        size, counts = len(start), np.array([most_calls, *self._lengths], np.int64)
        # In the order in which `_entries` reads them.
        arrays = [counts, np.array([start] * 3), self._tape.cells.copy(), *self._fixed]
        return CompiledPyMCModel(
            compiled_logp_func=self._log_density,
            compiled_expand_func=self._record,
            initial_point_func=lambda _: start.copy(),
            shared_data={str(at): array for at, array in enumerate(arrays)},  # keeps them alive
            shared_var_keys={},
            user_data=np.array([array.ctypes.data for array in arrays], np.uintp),
            n_expanded=size,
            shape_info=(["point"], [slice(0, size)], [(size,)]),
            logp_func=None,
            expand_func=None,
            _n_dim=size,
            _shapes={"point": (size,)},
            _coords={},
            dims={},
        )


@cache
def _entries() -> tuple[Any, Any]:
    """Plain loops, because Numba takes seconds to compile array expressions."""
    # Numba's cache watches this file and a function's closure, but not what it calls elsewhere.
    borrowed = zlib.crc32((machine_source() + inspect.getsource(unfold_one)).encode())
    cached = can_cache(Native.chain)

    @numba.cfunc(types.int64(types.int64, _NUMBERS, _NUMBERS, _NUMBERS, _ARRAYS), cache=cached)
    def log_density(size: int, standard: Any, slope: Any, height: Any, arrays: Any) -> int:
        _ = borrowed
        counts, own = carray(arrays[0], 5, np.int64), carray(arrays[1], (3, size), np.float64)
        start, stretch, pull = own[0], own[1], own[2]
        cells, centre = (
            carray(arrays[2], counts[4], np.float64),
            carray(arrays[3], size, np.float64),
        )
        places = carray(arrays[4], (2, counts[1]), np.uint32)
        entries = carray(arrays[5], counts[1], np.float64)
        outputs = carray(arrays[8], 1 + size, np.uint32)
        counts[0] -= 1
        if counts[0] < 0:
            return _REJECTED
        is_start, volume = True, 0.0
        for at in range(size):
            cells[at], stretch[at], pull[at], slope[at] = centre[at], 1.0, 0.0, 1e-100
            is_start &= standard[at] == start[at]
        for at in range(len(entries)):
            cells[places[0, at]] += entries[at] * standard[places[1, at]]
        for row in carray(arrays[6], (counts[2], 5), np.float64):
            at = int(row[0])
            cells[at], stretch[at], pull[at], more = unfold_one(
                cells[at], row[1], row[2], row[3], row[4] > 0
            )
            volume += more
        run_tape(carray(arrays[7], (counts[3], 5), np.uint32), cells)
        total = height[0] = cells[outputs[0]] + volume
        for at in range(size):
            pull[at] += cells[outputs[1 + at]] * stretch[at]
            total += pull[at]
        for at in range(len(entries)):
            slope[places[1, at]] += entries[at] * pull[places[0, at]]
        for at in range(size if is_start else 0):  # `samplers._Chain` gives the reason.
            slope[at] = -1.0 if start[at] > 0 else 1.0
        return 0 if isfinite(total) else _REJECTED

    @numba.cfunc(types.int64(types.int64, types.int64, _NUMBERS, _NUMBERS, _ARRAYS), cache=cached)
    def record(size: int, _: int, point: Any, kept: Any, arrays: Any) -> int:
        for at in range(size):
            kept[at] = point[at]
        return 0

    return log_density, record
