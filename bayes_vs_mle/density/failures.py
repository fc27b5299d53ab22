"""Tell arithmetic that fails at a wild value from an error in the model's own code."""

import logging
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_tb

import numpy as np
from pymc.logprob.utils import ParameterValueError
from scipy.integrate import IntegrationWarning, ODEintWarning

from bayes_vs_mle.errors import InputError

logger = logging.getLogger("bayes_vs_mle")

_LIBRARIES = {
    "arviz_stats", "bayes_vs_mle", "joblib", "llvmlite", "numba", "numpy", "nutpie", "pandas",
    "pyarrow", "pymc", "pytensor", "scipy", "xarray",
}  # fmt: skip
# Python's math module and SciPy report these under no type of their own.
_OUT_OF_DOMAIN = re.compile(
    "math domain error|expected (a|an|argument) .*(input|range|value).*, got|infs or NaNs|"
    "cannot convert float NaN"
)
_MARK = "raised_by_model"


class NumericalError(ArithmeticError):
    """The model has no value at this point, which is as good as a density of zero."""


class GraphError(InputError):
    """An index or an assertion in the model's graph fails at a value that the prior allows."""


def is_numerical(error: Exception) -> bool:
    """Whether `error`, raised while a model was evaluated, comes from overflow, a singular matrix
    or an argument outside a function's domain."""
    if isinstance(error, np.linalg.LinAlgError | ArithmeticError | ParameterValueError):
        return True
    return isinstance(error, ValueError) and (
        bool(_OUT_OF_DOMAIN.search(str(error))) or not passed_user_code(error)
    )


def passed_user_code(error: BaseException) -> bool:
    """Whether a function of the user's lies between where `error` was raised and caught."""
    for frame, _ in walk_tb(error.__traceback__):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in _LIBRARIES and package not in sys.stdlib_module_names:
            return True
        if frame.f_code.co_qualname == "FromFunctionOp.perform":  # A compiled one has no frame.
            return True
    return False


def from_model(error: Exception, where: str) -> Exception:
    """What to raise for an `error` that is not numerical. The user's own stays itself, and any
    that is neither theirs nor their graph's is left unmarked, as ours."""
    if passed_user_code(error):
        error.add_note(f"The model's own code raised this{where}.")
    elif isinstance(error, IndexError | AssertionError):
        cause, error = error, GraphError(f"the model fails{where}: {summary(error)}")
        error.__cause__ = cause
    else:
        return error
    setattr(error, _MARK, True)
    return error


def is_from_model(error: BaseException) -> bool:
    return hasattr(error, _MARK)


def summary(error: BaseException) -> str:
    """The type of `error` and the first line of its message."""
    line = str(error).strip().partition("\n")[0][:200]
    return f"{type(error).__name__}: {line}" if line else type(error).__name__


@contextmanager
def quietly() -> Iterator[None]:
    """Searches try wild values on purpose, so what numerical routines say of them is no news."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        for category in (RuntimeWarning, IntegrationWarning, ODEintWarning):
            warnings.simplefilter("ignore", category)
        warnings.filterwarnings("ignore", module=r"(scipy|numpy|numba|pytensor)\b")
        yield
