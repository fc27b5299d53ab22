"""Contracts with SciPy's and PyTensor's internals, and the routes taken when they break."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.special
from pytensor import config

from bayes_vs_mle.backend.scipy_special import compiled_special

NAMES = ("erfcx", "psi", "i0e", "i1e")


@pytest.mark.parametrize("name", NAMES)
def test_scipy_still_exports_its_special_functions(name):
    assert compiled_special(name)(2.5, 0) == getattr(scipy.special, name)(2.5)


def test_pytensors_compile_folder_can_still_be_replaced():
    assert config._config_var_dict["base_compiledir"].val == config.base_compiledir


def test_a_tape_runs_without_scipys_capsules():
    script = """
import numpy as np, pymc
from scipy.special import cython_special
cython_special.__pyx_capi__ = {}
from bayes_vs_mle.backend.machine import Code, run_tape
from bayes_vs_mle.backend.scipy_special import compiled_special
assert compiled_special("psi") is None
codes, cells = (Code.Erfcx, Code.Psi, Code.I0e, Code.I1e), np.full(5, 2.5)
run_tape(np.array([[code, at, 4, 0, 0] for at, code in enumerate(codes)], np.uint32), cells)
print(*cells[:4])
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    expected = [getattr(scipy.special, name)(2.5) for name in NAMES]
    np.testing.assert_allclose(list(map(float, output.stdout.split())), expected, rtol=1e-14)
