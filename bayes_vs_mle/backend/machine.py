"""Runs a tape: a list of scalar operations on one array of numbers.

Numba compiles this loop once and keeps it on disk. It serves every model, so a new model waits for
no compiler, and on short arrays it is ten times quicker than NumPy.
"""

import math
from enum import IntEnum

import numba
import numpy as np

from bayes_vs_mle.backend.scipy_special import linked_special
from bayes_vs_mle.numerics import can_cache

# Named as PyTensor's scalar operations are, but for the first two. Those after Sqrt are costly.
Code = IntEnum(
    "Code",
    "Copy AddProduct Add Sub Mul TrueDiv Neg Sqr Reciprocal Abs Sign Floor Trunc Maximum Minimum "
    "Switch EQ NEQ LT LE GT GE AND OR Invert IsInf IsNan Sqrt Pow Exp Expm1 Log Log1p Log1mexp "
    "Sigmoid Softplus Sin Cos Tanh ArcTan Erf Erfc Erfcx GammaLn Psi I0e I1e",
)


_erfcx, _psi, _i0e, _i1e = map(linked_special, ("erfcx", "psi", "i0e", "i1e"))


# fmt: off
@numba.njit(error_model="numpy", forceinline=True)
def _apply(code: int, a: float, b: float, c: float) -> float:
    if code == Code.Copy: return a
    if code == Code.AddProduct: return a + b * c
    if code == Code.Add: return a + b
    if code == Code.Sub: return a - b
    if code == Code.Mul: return a * b
    if code == Code.TrueDiv: return a / b
    if code == Code.Neg: return -a
    if code == Code.Sqr: return a * a
    if code == Code.Reciprocal: return 1 / a
    if code == Code.Abs: return abs(a)
    if code == Code.Sign: return np.sign(a)
    if code == Code.Floor: return np.floor(a)
    if code == Code.Trunc: return np.trunc(a)
    if code == Code.Maximum: return a if a > b or a != a else b
    if code == Code.Minimum: return a if a < b or a != a else b
    if code == Code.Switch: return b if a != 0 else c
    if code == Code.EQ: return a == b
    if code == Code.NEQ: return a != b
    if code == Code.LT: return a < b
    if code == Code.LE: return a <= b
    if code == Code.GT: return a > b
    if code == Code.GE: return a >= b
    if code == Code.AND: return (a != 0) & (b != 0)
    if code == Code.OR: return (a != 0) | (b != 0)
    if code == Code.Invert: return a == 0
    if code == Code.IsInf: return math.isinf(a)
    if code == Code.IsNan: return a != a
    if code == Code.Sqrt: return math.sqrt(a)
    if code == Code.Pow: return a**b
    if code == Code.Exp: return math.exp(a)
    if code == Code.Expm1: return math.expm1(a)
    if code == Code.Log: return math.log(a)
    if code == Code.Log1p: return math.log1p(a)
    if code == Code.Log1mexp:
        return math.log1p(-math.exp(a)) if a < -0.7 else math.log(-math.expm1(a))
    if code == Code.Sigmoid: return 1 / (1 + math.exp(-a))
    if code == Code.Softplus: return a if a > 40 else math.log1p(math.exp(a))
    if code == Code.Sin: return math.sin(a)
    if code == Code.Cos: return math.cos(a)
    if code == Code.Tanh: return math.tanh(a)
    if code == Code.ArcTan: return math.atan(a)
    if code == Code.Erf: return math.erf(a)
    if code == Code.Erfc: return math.erfc(a)
    if code == Code.Erfcx: return _erfcx(a, 0)
    if code == Code.GammaLn: return math.lgamma(a)
    if code == Code.Psi: return _psi(a, 0)
    if code == Code.I0e: return _i0e(a, 0)
    if code == Code.I1e: return _i1e(a, 0)
    return math.nan
# fmt: on


@numba.njit(cache=can_cache(_apply.py_func))
def run_tape(steps: np.ndarray, cells: np.ndarray) -> None:
    """Each step is a code, the cell for its result, and the cells of three operands."""
    for at in range(len(steps)):
        a, b, c = cells[steps[at, 2]], cells[steps[at, 3]], cells[steps[at, 4]]
        cells[steps[at, 1]] = _apply(steps[at, 0], a, b, c)
