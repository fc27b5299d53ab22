"""Find the model in a user's Python file."""

import inspect
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import pymc as pm

from bayes_vs_mle.bambi_models import is_bambi
from bayes_vs_mle.catalogue.problem import Problem
from bayes_vs_mle.cli.messages import USER_MODULE
from bayes_vs_mle.errors import InputError


def find_in_file(path: Path, name: str | None) -> tuple[str, Any]:
    """The name and value of the file's model, Problem or function."""
    members = vars(_executed(path))
    candidates = _candidates(members)
    if name is None and len(candidates) == 1:
        name = candidates[0]
    if name is None and candidates:
        raise InputError(
            f"{path.name} defines {', '.join(candidates)}; choose one, as {path}:{candidates[0]}"
        )
    if name is None:
        raise InputError(
            f"{path.name} defines no pm.Model, Problem or function that builds one; name a model "
            "at the top level, as in `with pm.Model() as model:`"
        )
    if name not in members:
        known = ", ".join(candidates) or "no model"
        raise InputError(f"{path.name} has nothing named {name!r}; it defines {known}")
    return name, members[name]


def _executed(path: Path) -> ModuleType:
    try:
        code = compile(path.read_bytes(), path, "exec")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except SyntaxError as error:
        raise InputError(f"{path.name}, line {error.lineno or 1}: {error.msg}") from error
    module = sys.modules[USER_MODULE] = ModuleType(USER_MODULE)
    module.__file__ = str(path.resolve())
    # Workers cannot import the file, so its functions must travel with the model.
    cloudpickle.register_pickle_by_value(module)
    # As under `python file.py`, it may import its neighbours.
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    try:
        exec(code, vars(module))
    except SystemExit as error:
        raise InputError(
            f"{path.name} exits when it is loaded; put that part under if __name__ == '__main__'"
        ) from error
    return module


def _candidates(members: dict[str, Any]) -> list[str]:
    """Problems, else models, else functions: one of each kind is usually made from the next."""
    public = {name: value for name, value in members.items() if not name.startswith("_")}
    functions = {
        name: value
        for name, value in public.items()
        if inspect.isfunction(value) and value.__module__ == USER_MODULE
    }
    builders = {"Model", "Problem", "get_problem"}
    kinds = (
        {name: value for name, value in public.items() if isinstance(value, Problem)},
        {name: value for name, value in public.items() if is_bambi(value)},
        {name: value for name, value in public.items() if isinstance(value, pm.Model)},
        {name: f for name, f in functions.items() if builders.intersection(f.__code__.co_names)},
    )
    found = next(filter(None, kinds), functions)
    return list({id(value): name for name, value in found.items()}.values())
