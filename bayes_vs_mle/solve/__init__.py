"""The three methods on one model, each checked against PyMC's own density."""

from bayes_vs_mle.solve.options import Arguments, Options, Target, read_target
from bayes_vs_mle.solve.solver import Solver
