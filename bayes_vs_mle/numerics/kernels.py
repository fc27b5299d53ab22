"""Loops that Numba compiles once and keeps on disk."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np


def can_cache(function: Any) -> bool:
    """Whether Numba has a folder to keep `function` in."""
    try:
        numba.njit(cache=True)(function)
    except RuntimeError:
        return False
    return True


def kernel(function: Callable[..., Any]) -> Any:
    """Its `py_func` is the same loop in Python, which on short arrays spares starting Numba."""
    return numba.njit(cache=can_cache(function), error_model="numpy")(function)


def unsigned(indices: np.ndarray) -> np.ndarray:
    """A loop need not test these for a negative index, which makes it up to twice as quick."""
    return indices.astype(np.uint32)
