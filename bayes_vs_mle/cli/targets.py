"""Turn a subcommand's target, `--set` and `--data` into a model or a problem."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import ancestors

from bayes_vs_mle.bambi_models import as_pymc
from bayes_vs_mle.catalogue.problem import Problem
from bayes_vs_mle.cli import values
from bayes_vs_mle.cli.options import Source
from bayes_vs_mle.cli.user_file import find_in_file
from bayes_vs_mle.errors import InputError
from bayes_vs_mle.inputs.columns import read_inputs
from bayes_vs_mle.inputs.kinds import Array, Column, Columns, Input, align_rows, infer_kind
from bayes_vs_mle.models import get_problem
from bayes_vs_mle.solve import Target


@dataclass(frozen=True)
class _Changes:
    inputs: Mapping[str, Any]
    data: Path | None
    columns: Mapping[str, str]
    decimal: str | None

    def applied_to(self, problem: Problem) -> Problem:
        if self.data is None:
            return problem.with_inputs(**self.inputs)
        return problem.with_table(self.data, self.columns, decimal=self.decimal, **self.inputs)


def model_file(target: str) -> tuple[Path, str | None] | None:
    """The two parts of `file.py[:name]`; None for any other target."""
    match = re.fullmatch(r"(.+\.py)(?::(\w+))?", target)
    return (Path(match[1]).expanduser(), match[2]) if match else None


def load_target(source: Source) -> Target:
    columns = values.pairs("--column", source.column)
    changes = _Changes(values.settings("--set", source.set), source.data, columns, source.decimal)
    if source.data is None and (columns or source.decimal):
        raise InputError("--column and --decimal describe a table; give it with --data")
    if (file := model_file(source.target)) is None:
        if Path(source.target).suffix:
            raise InputError(
                f"{source.target} is neither a problem's name nor a .py file; give a table with "
                "--data, and open a saved comparison with `show`"
            )
        return changes.applied_to(get_problem(source.target))
    name, found = find_in_file(*file)
    if callable(found) and not isinstance(found, pm.Model | type):
        found, changes = _called(name, found, changes)
    if isinstance(found, Problem):
        return changes.applied_to(found)
    if not isinstance(found := as_pymc(found), pm.Model):
        kind = type(found).__name__
        raise InputError(f"{name} must give a pm.Model, a bambi.Model or a Problem; got {kind}")
    _replace_data(found, changes)
    return found


def data_kinds(model: pm.Model) -> dict[str, Input]:
    """A model's `pm.Data` as inputs. A table must supply those as long as the observations."""
    arrays = {
        name: variable.get_value()
        for name, variable in model.named_vars.items()
        if isinstance(variable, SharedVariable)
    }
    observed = ancestors([model.rvs_to_values[variable] for variable in model.observed_RVs])
    rows = {arrays[each.name].shape[:1] for each in observed if each.name in arrays}
    kinds: dict[str, Input] = {}
    for name, array in arrays.items():
        by_row = array.ndim in (1, 2) and (array.shape[:1] in rows or not rows)
        kind = (Column, Columns)[array.ndim - 1] if by_row else Array
        kinds[name] = kind(array, whole=array.dtype.kind in "iub")
    return kinds


def _called(name: str, function: Callable[..., Any], changes: _Changes) -> tuple[Any, _Changes]:
    """Give a function the changes that name its arguments; the rest are for what it returns."""
    parameters = inspect.signature(function).parameters
    own = {key: value for key, value in changes.inputs.items() if key in parameters}
    kinds: dict[str, Input] = {}
    for key, parameter in parameters.items():
        variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if variadic or parameter.default is not parameter.empty:
            continue
        if key in own:
            kinds[key] = infer_kind(own[key])
        elif changes.data is None:
            raise InputError(f"{name} needs {key!r}; give --set {key}=VALUE or --data FILE")
        else:
            kinds[key] = (
                Columns() if "DataFrame" in str(parameter.annotation) else Column(integral=True)
            )
    problem = Problem(name, function, accepts=kinds)
    reads = any(kind.is_data for key, kind in problem.accepts.items() if key not in own)
    problem = replace(changes, inputs=own, data=changes.data if reads else None).applied_to(problem)
    others = {key: value for key, value in changes.inputs.items() if key not in own}
    rest = replace(changes, inputs=others, data=None if reads else changes.data)
    built = as_pymc(problem.apply(function))
    if not (isinstance(built, pm.Model) and parameters):
        return built, rest
    # As a Problem, it can be built again at other arguments, and lists them if one is mistyped.
    for_data = rest.data or (others and others.keys() <= data_kinds(built).keys())
    return built if for_data else problem, rest


def _replace_data(model: pm.Model, changes: _Changes) -> None:
    kinds, new = data_kinds(model), dict(changes.inputs)
    for name in new.keys() - kinds.keys():
        raise InputError(f"the model has no pm.Data {name!r}; it has {', '.join(kinds) or 'none'}")
    if changes.data is not None:
        if not kinds:
            raise InputError("the model has no pm.Data for --data to replace; wrap its data in one")
        new |= read_inputs(kinds, changes.data, changes.columns, new, changes.decimal)[0]
    new = {name: kinds[name].convert(name, value) for name, value in new.items()}
    if model.observed_RVs:
        align_rows(kinds, {name: new.get(name, kind.default) for name, kind in kinds.items()})
    for name, value in new.items():
        array, old = np.asarray(value), kinds[name].default
        dims = model.named_vars_to_dims.get(name) or ()
        resized = {
            dim: range(length)
            for dim, length in zip(dims, array.shape, strict=False)
            if dim and model.coords.get(dim) is not None and len(model.coords[dim]) != length
        }
        model.set_data(name, array.astype(old.dtype), coords=resized)
