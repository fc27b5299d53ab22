"""Adapter: SciPy's special functions, for compiled code to call.

It reads the capsules of `scipy.special.cython_special`, whose names SciPy does not promise to keep.
If one is missing or gives the wrong value, the public function is called through Python instead.
"""

import ctypes
from contextlib import suppress
from functools import cache
from typing import Any

import llvmlite.binding
import numba
import numpy as np
import scipy.special
from numba.extending import get_cython_function_address

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double, ctypes.c_int)
_TEST_VALUE = 0.75


def linked_special(name: str) -> Any:
    """A function of one real number, linked by name so that cached code can find it."""
    symbol = f"bayes_vs_mle_{name}"
    pointer = compiled_special(name) or _through_python(name)
    llvmlite.binding.add_symbol(symbol, ctypes.cast(pointer, ctypes.c_void_p).value)
    return numba.types.ExternalFunction(symbol, numba.double(numba.double, numba.intc))


def compiled_special(name: str) -> Any:
    """A pointer to SciPy's C function, or None."""
    with suppress(ImportError, AttributeError, ValueError):
        from scipy.special import cython_special

        for key, capsule in cython_special.__pyx_capi__.items():
            is_named = key.removeprefix("__pyx_fuse_").lstrip("0123456789") == name
            if is_named and '"double (double,' in repr(capsule):
                pointer = _SIGNATURE(get_cython_function_address(cython_special.__name__, key))
                if np.isclose(pointer(_TEST_VALUE, 0), getattr(scipy.special, name)(_TEST_VALUE)):
                    return pointer
    return None


@cache  # The callback must outlive the code that calls it.
def _through_python(name: str) -> Any:
    return _SIGNATURE(lambda x, _: getattr(scipy.special, name)(x))
