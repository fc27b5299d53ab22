"""Turn a graph into a quick function: a `Program` in NumPy, or a `Tape` for Numba."""

from bayes_vs_mle.backend.caches import ensure_compile_folder
from bayes_vs_mle.backend.machine import run_tape
from bayes_vs_mle.backend.program import Program
from bayes_vs_mle.backend.tape import Tape, record
