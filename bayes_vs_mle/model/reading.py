"""Build a model's density, and refuse data that the model cannot have produced."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs

from bayes_vs_mle.backend import ensure_compile_folder
from bayes_vs_mle.errors import InputError
from bayes_vs_mle.model.blueprint import Blueprint
from bayes_vs_mle.model.density import Density
from bayes_vs_mle.model.initial import initial_values
from bayes_vs_mle.model.logps import Logps
from bayes_vs_mle.model.lowering import tensor_model
from bayes_vs_mle.model.roles import Integration, read_roles, with_latent
from bayes_vs_mle.model.symbolic import Form
from bayes_vs_mle.runtime import NumericalError, is_numerical, passed_evaluator, summary


def read_density(
    model: pm.Model,
    *,
    start: Mapping[str, Any] | None = None,
    latent: Sequence[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    integration: Integration = "auto",
    plain: bool = False,
) -> Density:
    """`model` is left as it is. The options are those of `compare`."""
    ensure_compile_folder()
    model = tensor_model(model)
    declared = replace(read_roles(model, potentials), integration=integration)
    source = Logps(model, declared.simulated)
    data = source.read_data()
    for jitter in (False, True):  # PyMC's own start can make a matrix singular.
        try:
            initial = initial_values(model, data, start, jitter)
            roles = with_latent(declared, source, data, initial, latent)
            blueprint = Blueprint(source, roles, data, initial, Form(plain=plain))
            density = Density(blueprint, data, initial)
            inside = (density.lower <= density.initial) & (density.initial <= density.upper)
            for rv, part in blueprint.symbolic.slices.items():
                if rv.name in (start or {}) and not inside[part].all():
                    raise InputError(f"the start for {rv.name!r} lies outside its support")
            check_data(density)
            return density
        except Exception as error:
            if isinstance(error, InputError) or not is_numerical(error):
                raise
            failure = error
    cause = (isinstance(failure, NumericalError) and failure.__context__) or failure
    if not (plain and passed_evaluator(cause)):  # The fault may be ours.
        raise failure
    message = f"the model cannot be evaluated at its start ({summary(cause)}); pass start={{...}}"
    raise InputError(message) from failure


def check_data(density: Density) -> None:
    """Raise if the data or a fixed argument rule out every value of the parameters."""
    blueprint = density.blueprint
    with np.errstate(all="ignore"):
        usable = np.isfinite(density.value("map")(density.start))
        verdicts = density.bound(blueprint.checks)()
    if not usable and (damage := stray_values(density, np.isnan)):
        raise InputError(damage)
    for name, valid in zip(blueprint.objectives.data_checks, verdicts, strict=True):
        if not valid:
            raise InputError(
                stray_values(density)
                or f"{name!r} is impossible for all parameter values: its data lie outside the "
                "distribution's support, or a fixed argument is invalid"
            )


def stray_values(density: Density, is_bad: Callable[[Any], Any] = lambda x: ~np.isfinite(x)) -> str:
    """Names an array with stray values that enters a term which is zero at the start."""
    logps = {}
    with np.errstate(all="ignore"), suppress(NumericalError):
        logps = {} if density.roles.simulated else density.reference(density.start).logps
    for variable in (v for v, logp in logps.items() if not np.isfinite(logp).all()):
        for root in graph_inputs([density.blueprint.symbolic.source.graphs[variable]]):
            value = root.data if isinstance(root, Constant) else density.data.get(root)
            if isinstance(value, np.ndarray) and value.size > 1 and is_bad(value).any():
                source = f"the data {root.name!r}" if root.name else "an array"
                return f"NaN or infinity in {source}, used by {variable.name!r}"
    return ""
