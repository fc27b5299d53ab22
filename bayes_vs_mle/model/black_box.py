"""PyMC models for the samplers that take a model and not a function."""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from bayes_vs_mle.errors import InputError
from bayes_vs_mle.model.density import Density


def black_box_model(value: Callable[[np.ndarray], float], size: int) -> pm.Model:
    """A model of one vector, "point", whose log density is `value`."""
    wrapped = pytensor.wrap_py(itypes=[pt.dvector], otypes=[pt.dscalar])(
        lambda point: np.asarray(value(point))
    )
    with pm.Model(model=None) as model:
        pm.Potential("density", wrapped(pm.Flat("point", shape=size)))
    return model


def model_with_data(density: Density) -> pm.Model:
    """A copy of the user's model that holds the density's data."""
    original = density.blueprint.model
    # PyMC cannot copy a model that has initial values, and the sampler is given its own.
    bare = object.__new__(type(original))
    vars(bare).update(vars(original), rvs_to_initial_values=dict.fromkeys(original.free_RVs))
    model = bare.copy()
    for variable in original.data_vars:
        if variable in density.data:
            model[variable.name].set_value(density.data[variable])
    try:
        return pm.observe(model, density.observed) if density.observed else model
    except ValueError as error:
        raise InputError(f"PyMC cannot put new data in this model: {error}") from error
