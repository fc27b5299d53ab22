"""Define a PyMC model once; solve it by maximum likelihood, MAP and sampling; see why they differ.

Names are imported on first use, so that the command's `--help` need not wait for PyMC.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayes_vs_mle.analysis.rejection import rejection_abc
    from bayes_vs_mle.analysis.repeat import StudyInterrupted
    from bayes_vs_mle.catalogue.problem import Problem
    from bayes_vs_mle.comparison import (
        Comparison,
        compare,
        fit_map,
        fit_mle,
        fit_posterior,
        hypothesis,
        load,
    )
    from bayes_vs_mle.errors import InputError
    from bayes_vs_mle.models import get_problem, list_problems
    from bayes_vs_mle.results.estimate import Estimate, Finding
    from bayes_vs_mle.results.fit import Fit
    from bayes_vs_mle.study import Study, bootstrap, coverage_curve, error_curve, repeat, sweep
    from bayes_vs_mle.terms import likelihood_term, prior_term

_MODULES = {
    "analysis.rejection": ["rejection_abc"],
    "analysis.repeat": ["StudyInterrupted"],
    "comparison": [
        *("Comparison", "compare", "load"),
        *("fit_map", "fit_mle", "fit_posterior", "hypothesis"),
    ],
    "errors": ["InputError"],
    "models": ["get_problem", "list_problems"],
    "catalogue.problem": ["Problem"],
    "results.estimate": ["Estimate", "Finding"],
    "results.fit": ["Fit"],
    "study": ["Study", "bootstrap", "coverage_curve", "error_curve", "repeat", "sweep"],
    "terms": ["likelihood_term", "prior_term"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("bayes-vs-mle")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
