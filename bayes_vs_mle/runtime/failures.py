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
    "arviz", "arviz_base", "arviz_stats", "bayes_vs_mle", "cachetools", "cloudpickle", "filelock",
    "joblib", "llvmlite", "multipledispatch", "numba", "numpy", "nutpie", "pandas", "pyarrow",
    "pymc", "pytensor", "rich", "scipy", "threadpoolctl", "xarray",
}  # fmt: skip
_EVALUATORS = {"bayes_vs_mle.graph.interpreter", "bayes_vs_mle.backend.expressions"}
# Python's math module, SciPy and LAPACK report these under no type of their own.
_OUT_OF_DOMAIN = re.compile(
    "math domain error$|expected a (positive|nonnegative|finite) input|expected argument value |"
    "expected a number (in range from|between) -1 |cannot convert float NaN|"
    "array must not contain infs or NaNs|.*illegal value in .*argument"
)
_MARK = "raised_by_model"


class NumericalError(ArithmeticError):
    """The model has no value at this point, which is as good as a density of zero.

    It has no cause where the priors rule the point out in any case.
    """


class GraphError(InputError):
    """An index, a shape or an assertion in the model's graph fails where the prior allows it."""


def is_numerical(error: Exception) -> bool:
    """Whether `error`, raised while a model was evaluated, comes from overflow, a singular matrix
    or an argument outside a function's domain."""
    if isinstance(error, np.linalg.LinAlgError | ArithmeticError | ParameterValueError):
        return True
    return isinstance(error, ValueError) and bool(_OUT_OF_DOMAIN.match(str(error)))


def passed_user_code(error: BaseException) -> bool:
    """Whether a function of the user's lies between where `error` was raised and caught."""
    for frame, _ in walk_tb(error.__traceback__):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in _LIBRARIES and package not in sys.stdlib_module_names:
            return True
        if frame.f_code.co_qualname == "FromFunctionOp.perform":  # A compiled one has no frame.
            return True
    return False


def passed_evaluator(error: BaseException) -> bool:
    """Whether `error` was raised while a graph was evaluated."""
    frames = walk_tb(error.__traceback__)
    return any(frame.f_globals.get("__name__") in _EVALUATORS for frame, _ in frames)


def from_model(error: Exception, where: str) -> Exception:
    """What to raise for an `error` that is not numerical. The user's own stays itself, and any
    that is neither theirs nor their graph's is left unmarked, as ours."""
    if passed_user_code(error):
        error.add_note(f"The model's own code raised this{where}.")
    elif isinstance(error, IndexError | AssertionError | ValueError) and passed_evaluator(error):
        cause, error = error, GraphError(f"the model fails{where}: {summary(error)}")
        error.__cause__ = cause
    else:
        return error
    setattr(error, _MARK, True)
    return error


def is_from_model(error: BaseException) -> bool:
    return hasattr(error, _MARK)


def may_be_ours(error: Exception) -> bool:
    """Whether a fault in this library could have raised `error`."""
    if isinstance(error, GraphError):
        return True
    theirs = isinstance(error, InputError | MemoryError | OSError)
    return not (theirs or is_from_model(error) or passed_user_code(error))


def summary(error: BaseException) -> str:
    """The type of `error` and the first line of its message."""
    line = str(error).strip().partition("\n")[0][:200]
    return f"{type(error).__name__}: {line}" if line else type(error).__name__


def log_fallback(step: str, error: Exception) -> None:
    logger.info("Giving up %s after %s", step, summary(error), exc_info=error)


@contextmanager
def quietly() -> Iterator[None]:
    """Silence numerical routines, which warn of the infinities that densities are full of."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        for category in (RuntimeWarning, IntegrationWarning, ODEintWarning):
            warnings.simplefilter("ignore", category)
        warnings.filterwarnings("ignore", module=r"(scipy|numpy|numba|pytensor)\b")
        yield


@contextmanager
def silently() -> Iterator[None]:
    """Searches try wild values on purpose, so nothing that is said of those is news."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        yield
