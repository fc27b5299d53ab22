"""Potentials that say whether they belong to the prior or to the likelihood."""

from typing import Any, Literal

Side = Literal["prior", "likelihood"]

_MARK = "bayes_vs_mle_side"


def prior_term(name: str, expr: Any, **kwargs: Any) -> Any:
    """Add a `pm.Potential` that counts as prior: the MLE leaves it out."""
    return _marked_potential(name, expr, "prior", kwargs)


def likelihood_term(name: str, expr: Any, **kwargs: Any) -> Any:
    """Add a `pm.Potential` that counts as likelihood: all three methods use it."""
    return _marked_potential(name, expr, "likelihood", kwargs)


def marked_side(potential: Any) -> Side | None:
    """The side that a Potential was given, or None for a plain one."""
    return getattr(potential.tag, _MARK, None)


def mark(potential: Any, side: Side) -> None:
    setattr(potential.tag, _MARK, side)


def _marked_potential(name: str, expr: Any, side: Side, kwargs: dict[str, Any]) -> Any:
    import pymc as pm
    import pytensor.tensor as pt

    # A Potential names its expression in place; the copy keeps the caller's variable unmarked.
    potential = pm.Potential(
        name, pt.as_tensor(expr, allow_xtensor_conversion=True).copy(), **kwargs
    )
    mark(potential, side)
    return potential
