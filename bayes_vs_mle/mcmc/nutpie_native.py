"""Adapter: a tape with its transforms behind one C function, so that nutpie never calls Python.

It fills in nutpie's `CompiledPyMCModel`, which is not public. If `accepts_native` finds that
changed, the same tape is called from Python.
"""

import inspect
import zlib
from functools import cache
from math import exp, isfinite
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import carray, types
from numba.extending import register_jitable
from scipy import sparse

from bayes_vs_mle.backend import Tape, run_tape
from bayes_vs_mle.mcmc.preconditioner import Preconditioner
from bayes_vs_mle.mcmc.stretch import Stretch
from bayes_vs_mle.numerics import BoxTransform, Vector, can_cache, constrain_one
from bayes_vs_mle.runtime import log_fallback

register_jitable(constrain_one)

_NUMBERS = types.CPointer(types.double)
_ARRAYS = types.CPointer(types.voidptr)
_REJECTED = 1
GRADIENT_OFFSET = 1e-100  # nutpie aborts on a gradient of zero; this leaves the draws exact.


class NativeDensity:
    """A log density in a preconditioner's standard coordinates."""

    def __init__(
        self, tape: Tape, box: BoxTransform, preconditioner: Preconditioner, stretch: Stretch | None
    ) -> None:
        rates = sparse.coo_array(stretch.rates if stretch else (1, 1))
        basis, self._tape = sparse.coo_array(preconditioner.basis), tape
        self._lengths = [basis.nnz, len(box.rows), len(tape.steps), len(tape.cells), rates.nnz]
        self._fixed = [
            np.array(preconditioner.centre),
            np.array(basis.coords, np.uint32),
            np.array(basis.data),
            np.array(box.rows, float),
            tape.steps,
            np.hstack(tape.outputs).astype(np.uint32),
            np.array(stretch.pivot if stretch else preconditioner.centre),
            np.array(rates.coords, np.uint32),
            np.array(rates.data, float),
        ]
        _entries()  # Forked chains then inherit the compiled code.

    def model(self, start: Vector, most_calls: int) -> Any:
        """nutpie's model for one chain. The arrays are in the order that `_entries` reads them."""
        counts, scratch = np.array([most_calls, *self._lengths], np.int64), np.zeros(4 * len(start))
        arrays = [counts, scratch, self._tape.cells.copy(), *self._fixed]
        return _nutpie_model(start, arrays, *_entries())


@cache
def accepts_native() -> bool:
    """The contract: nutpie's model takes these fields, and needs no others."""
    try:
        return _nutpie_model(np.zeros(1), [], None, None).n_dim == 1
    except (ImportError, TypeError, AttributeError) as error:
        log_fallback("nutpie's compiled model", error)
        return False


def _nutpie_model(start: Vector, arrays: list[Vector], log_density: Any, record: Any) -> Any:
    from nutpie.compile_pymc import CompiledPyMCModel

    size = len(start)
    return CompiledPyMCModel(
        compiled_logp_func=log_density, compiled_expand_func=record, logp_func=None,
        expand_func=None, initial_point_func=lambda _: start.copy(), shared_var_keys={},
        shared_data={str(at): array for at, array in enumerate(arrays)},  # keeps them alive
        user_data=np.array([array.ctypes.data for array in arrays], np.uintp),
        n_expanded=size, shape_info=(["point"], [slice(0, size)], [(size,)]),
        _n_dim=size, _shapes={"point": (size,)}, _coords={}, dims={},
    )  # fmt: skip


@cache
def _entries() -> tuple[Any, Any]:
    """Plain loops, because Numba takes seconds to compile array expressions."""
    # Numba's cache watches this file and a function's closure, but not what it calls elsewhere.
    called = run_tape.py_func, constrain_one
    borrowed = zlib.crc32(b"".join(Path(inspect.getfile(f)).read_bytes() for f in called))
    cached = can_cache(NativeDensity.model)

    @numba.cfunc(types.int64(types.int64, _NUMBERS, _NUMBERS, _NUMBERS, _ARRAYS), cache=cached)
    def log_density(size: int, standard: Any, gradient: Any, value: Any, arrays: Any) -> int:
        _ = borrowed
        counts, own = carray(arrays[0], 6, np.int64), carray(arrays[1], (4, size), np.float64)
        slopes, inner, offsets, factors = own[0], own[1], own[2], own[3]
        pivot, rates = (
            carray(arrays[9], size, np.float64),
            carray(arrays[11], counts[5], np.float64),
        )
        stretched = carray(arrays[10], (2, counts[5]), np.uint32)
        cells = carray(arrays[2], counts[4], np.float64)
        centre = carray(arrays[3], size, np.float64)
        places = carray(arrays[4], (2, counts[1]), np.uint32)
        entries = carray(arrays[5], counts[1], np.float64)
        outputs = carray(arrays[8], 1 + size, np.uint32)
        counts[0] -= 1
        if counts[0] < 0:
            return _REJECTED
        log_jacobian = 0.0
        for at in range(size):
            cells[at], slopes[at], inner[at], gradient[at] = centre[at], 1.0, 0.0, GRADIENT_OFFSET
        for at in range(len(entries)):
            cells[places[0, at]] += entries[at] * standard[places[1, at]]
        for at in range(size if len(rates) else 0):
            offsets[at], factors[at] = cells[at] - pivot[at], 0.0
        for at in range(len(rates)):
            factors[stretched[0, at]] += rates[at] * offsets[stretched[1, at]]
        for at in range(size if len(rates) else 0):
            log_jacobian += factors[at]
            factors[at] = exp(factors[at])
            cells[at] = pivot[at] + offsets[at] * factors[at]
        for row in carray(arrays[6], (counts[2], 5), np.float64):
            at = int(row[0])
            found = constrain_one(cells[at], row[1], row[2], row[3], row[4] > 0)
            cells[at], slopes[at], inner[at], more = found
            log_jacobian += more
        run_tape(carray(arrays[7], (counts[3], 5), np.uint32), cells)
        total = value[0] = cells[outputs[0]] + log_jacobian
        for at in range(size):
            inner[at] += cells[outputs[1 + at]] * slopes[at]
            total += inner[at]
        for at in range(size if len(rates) else 0):
            inner[at] *= factors[at]
        for at in range(len(rates)):
            effect = stretched[0, at]
            inner[stretched[1, at]] += rates[at] * (inner[effect] * offsets[effect] + 1)
        for at in range(len(entries)):
            gradient[places[1, at]] += entries[at] * inner[places[0, at]]
        return 0 if isfinite(total) else _REJECTED

    @numba.cfunc(types.int64(types.int64, types.int64, _NUMBERS, _NUMBERS, _ARRAYS), cache=cached)
    def record(size: int, _: int, point: Any, kept: Any, arrays: Any) -> int:
        for at in range(size):
            kept[at] = point[at]
        return 0

    return log_density, record
