"""The catalogue. Listing it imports nothing heavy; each problem's module loads on request."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bayes_vs_mle.errors import InputError

if TYPE_CHECKING:
    from bayes_vs_mle.catalogue.problem import Problem
    from bayes_vs_mle.inputs.columns import ColumnMap
    from bayes_vs_mle.tables import TableLike

_COURSE = {
    "weighted-mean": "Known errors: all three methods give one answer",
    "line": "Chi-square is a likelihood: a line through error bars",
    "psf-flux": "A star's flux from an image with a known profile",
    "multivariate-mean": "A vector mean under a known covariance",
    "cyclones": "A Poisson rate: US hurricane landfalls per year",
    "gaussian": "Unknown mean and width: joint mode against marginal",
    "regression": "Least squares with unknown noise: n against n - p",
    "robust-line": "L2, L1 and Huber costs as likelihoods, with outliers",
    "lighthouse": "Cauchy data, on which the sample mean never settles",
    "box": "Sharp edges: the midrange beats the mean",
    "black-hole-fraction": "4 of 10: a fraction from a small sample",
    "faint-source": "Counts over a background: two kinds of upper limit",
    "ridge": "A Gaussian prior is the ridge penalty",
    "lasso": "A Laplace prior: zeros in the MAP, none in the posterior",
    "bus-wait": "One wait for a bus: the MLE sits on the edge",
    "parabola": "Three parameters, two points: no unique MLE",
    "separation": "Logistic regression with an infinite MLE",
    "eight-schools": "A hierarchy whose MLE for the spread is zero",
    "many-parameters": "Nuisance parameters that make the MLE inconsistent",
    "abc": "No likelihood: inference from a simulator alone",
}


def list_problems() -> list[str]:
    """The names of the problems, in the order of a course."""
    return list(_COURSE)


def describe_problems() -> dict[str, str]:
    """A one-line summary of each problem, by name."""
    return dict(_COURSE)


def get_problem(
    name: str,
    /,
    *,
    data: TableLike | None = None,
    columns: ColumnMap | None = None,
    decimal: str | None = None,
    **inputs: Any,
) -> Problem:
    """A problem from the catalogue, with any inputs replaced or read from the table `data`."""
    if not isinstance(name, str) or name not in _COURSE:
        raise InputError(f"unknown problem {name!r}; choose from {', '.join(_COURSE)}")
    if data is None and (columns or decimal):
        raise InputError("columns and decimal describe a table, but no data were given")
    problem: Problem = import_module(f"{__name__}.{name.replace('-', '_')}").PROBLEM
    if data is None:
        return problem.with_inputs(**inputs)
    return problem.with_table(data, columns, decimal=decimal, **inputs)
