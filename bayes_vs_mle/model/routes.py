"""The ways to compute one density, and the fall from the quickest to the plainest.

The quick route uses our rewrites and backend. "differences" gives up PyTensor's gradient, and
"plain" leaves PyMC's graph to PyTensor alone.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pymc as pm

from bayes_vs_mle.model.density import Density
from bayes_vs_mle.model.reading import read_density
from bayes_vs_mle.model.symbolic import Form
from bayes_vs_mle.model.verification import GradientMismatchError, MismatchError, verify_start
from bayes_vs_mle.results.fit import Attempt
from bayes_vs_mle.runtime import (
    GraphError,
    from_model,
    is_from_model,
    log_fallback,
    may_be_ours,
    summary,
)

type _Listener = Callable[[Density, Exception], None]


@dataclass(frozen=True)
class Routed[Result]:
    """If every route failed, `error` is the last one's, and `attempts` includes it."""

    density: Density
    attempts: tuple[Attempt, ...]
    result: Result | None = None
    error: Exception | None = None


def by_any_route[Result](
    density: Density, job: Callable[[Density], Result], notify: _Listener = lambda *_: None
) -> Routed[Result]:
    """Run `job` by ever plainer routes until one works, and `notify` of each before it is tried.
    An error that is not ours is raised."""
    while True:
        try:
            return Routed(density, density.attempts, job(density))
        except Exception as error:
            form = density.form
            if not may_be_ours(error) or (form.plain and isinstance(error, GraphError)):
                raise
            # On the plain route, only the gradient is left to blame for a crash.
            crashed = form.plain and not isinstance(error, MismatchError)
            blames_gradient = crashed or isinstance(error, GradientMismatchError)
            route, failure = "differences" if blames_gradient else "plain", _given_up(form, error)
            if getattr(form, route):
                return Routed(density, (*density.attempts, failure), error=error)
            notify(density := density.in_form(failure, **{route: True}), error)


def verified_density(model: pm.Model, **options: Any) -> Density:
    """The model's density by the quickest route that agrees with PyMC at the start, or else by
    the plainest. `options` are those of `read_density`."""
    try:
        density = read_density(model, **options)
    except Exception as error:
        if not may_be_ours(error):
            raise
        failure = _given_up(Form(), error)
        try:
            density = read_density(model, plain=True, **options).in_form(failure)
        except Exception as again:
            if not may_be_ours(again):
                raise
            if not is_from_model(again := from_model(again, " at its start")):
                again.add_note("bayes-vs-mle failed to read this model; please report it.")
            raise again
    return by_any_route(density, verify_start).density


def _given_up(form: Form, error: Exception) -> Attempt:
    step = f"the {'plain' if form.plain else 'quick'} route{' with differences' * form.differences}"
    log_fallback(step, error)
    return Attempt(step, f"given up after {summary(error)}")
