"""Write down the call and the command that give a comparison again."""

import platform
import shlex
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import version
from pathlib import PurePath
from typing import Any

import numpy as np

from bayes_vs_mle.catalogue.problem import Problem
from bayes_vs_mle.models import get_problem, list_problems
from bayes_vs_mle.results.origin import Origin

_LIBRARIES = ("bayes-vs-mle", "pymc", "pytensor", "nutpie", "arviz", "numpy", "scipy")
_MOST_WRITTEN = 30


def origin_of(problem: Problem | None, arguments: Mapping[str, Any]) -> Origin:
    """`arguments` are the keywords given to `compare`. Long arrays appear as their names."""
    given = {name: value for name, value in arguments.items() if value is not None}
    given.setdefault("seed", 0)
    target, command = "model" if problem is None else "problem", ""
    if problem is not None:
        inputs = {k: v for k, v in problem.changed_inputs.items() if k not in problem.data_columns}
        table = _table(problem)
        keywords = _keywords({**table, **inputs})
        if problem.name in list_problems() and get_problem(problem.name).build is problem.build:
            target = f"bvm.get_problem({', '.join([repr(problem.name), *keywords])})"
            command = _command(problem.name, table, inputs, given)
        elif table:
            target += f".with_table({', '.join([keywords[0].partition('=')[2], *keywords[1:]])})"
        elif inputs:
            target += f".with_inputs({', '.join(keywords)})"
    return Origin(f"bvm.compare({', '.join([target, *_keywords(given)])})", command, _versions())


@cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}}


class _Name(str):
    """Stands for data that are too long to write out."""

    def __repr__(self) -> str:
        return str(self)


def _table(problem: Problem) -> dict[str, Any]:
    if not problem.data_columns:
        return {}
    columns = {k: v[0] if len(v) == 1 else list(v) for k, v in problem.data_columns.items()}
    data = PurePath(problem.data_file).name if problem.data_file else _Name("data")
    return {"data": data, "columns": columns}


def _literal(name: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _literal(key, each) for key, each in value.items()}
    if isinstance(value, list | tuple) and len(value) <= _MOST_WRITTEN:
        return [_literal(getattr(each, "name", name), each) for each in value]
    if isinstance(value, np.ndarray | np.generic) and value.size <= _MOST_WRITTEN:
        return value.tolist()
    return value if isinstance(value, str | int | float) else _Name(name)


def _keywords(values: Mapping[str, Any]) -> list[str]:
    return [f"{name}={_literal(name, value)!r}" for name, value in values.items()]


def _words(name: str, value: Any) -> str:
    """A value as the command takes it."""
    literal = _literal(name, value)
    if isinstance(literal, _Name):
        raise LookupError(name)
    if isinstance(literal, list) and not any(isinstance(each, list) for each in literal):
        return ",".join(_words(name, each) for each in literal)
    return str(literal)


def _options(
    table: Mapping[str, Any], inputs: Mapping[str, Any], given: Mapping[str, Any]
) -> Iterator[str]:
    repeated = {"inputs": "set", "columns": "column", "start": "start", "potentials": "potential"}
    for name, value in {**table, "inputs": inputs, **given}.items():
        if name in repeated:
            for key, each in value.items():
                yield from (f"--{repeated[name]}", f"{key}={_words(key, each)}")
        elif name in ("latent", "profile") and (isinstance(value, bool) or not len(value)):
            yield from (f"--{name}", "all" if value else "none")
        elif name == "reml":
            yield from ["--reml"] * bool(value)
        else:
            yield from (f"--{name}", _words(name, value))


def _command(
    name: str, table: Mapping[str, Any], inputs: Mapping[str, Any], given: Mapping[str, Any]
) -> str:
    try:
        return shlex.join(["bayes-vs-mle", "run", name, *_options(table, inputs, given)])
    except LookupError:
        return ""
