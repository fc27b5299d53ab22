"""The one place that decides how a model's latent variables are integrated out."""

import numpy as np

from bayes_vs_mle.graph import MOST_LINKS, TooDenseError
from bayes_vs_mle.marginal.enumeration import Enumeration
from bayes_vs_mle.marginal.integrator import Integrator, IntractableError
from bayes_vs_mle.marginal.laplace import Laplace
from bayes_vs_mle.marginal.model_errors import ModelErrors
from bayes_vs_mle.marginal.modes import Modes
from bayes_vs_mle.marginal.quadrature import Quadrature
from bayes_vs_mle.marginal.whole import Whole
from bayes_vs_mle.model import Density, ObjectiveName
from bayes_vs_mle.numerics import MOST_ENTRIES, TooLargeError


def choose_integrator(density: Density, name: ObjectiveName, errors: ModelErrors) -> Integrator:
    """Raises `IntractableError` where none applies."""
    try:
        return _chosen(density, name, errors)
    except TooDenseError:
        raise IntractableError(f"they have more than {MOST_LINKS:,} links") from None
    except TooLargeError:
        reason = f"their Cholesky factor would have more than {MOST_ENTRIES:,} entries"
        raise IntractableError(reason) from None


def _chosen(density: Density, name: ObjectiveName, errors: ModelErrors) -> Integrator:
    if (is_discrete := density.integer[density.latent]).all():
        return Enumeration(Whole(density, name, errors))
    if is_discrete.any():
        raise IntractableError("some of them are discrete and others continuous")
    if density.has_latent_kinks(name):
        raise IntractableError("the density has kinks, where the Laplace approximation fails")
    whole = Whole(density, name, errors)
    if not whole.joint.has_second_derivatives:
        raise IntractableError("PyTensor has no second derivative for this model")
    start, basis = density.start[density.latent], whole.joint.basis
    laplace = Laplace(
        whole, Modes.of(whole.joint), start if basis is None else np.zeros(len(start))
    )
    is_fixed = density.roles.integration == "laplace"
    return Quadrature(laplace, is_fixed=is_fixed) if Quadrature.suits(laplace) else laplace
