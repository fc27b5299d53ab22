"""A model with its story, its replaceable inputs and its exact answers."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from os import PathLike, fspath
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from bayes_vs_mle.errors import InputError, check_level
from bayes_vs_mle.exhibits import Request
from bayes_vs_mle.inputs.columns import ColumnMap, read_inputs
from bayes_vs_mle.inputs.kinds import Input, Number, align_rows, infer_kind
from bayes_vs_mle.results.estimate import Estimate, FindingCode, Method
from bayes_vs_mle.results.lesson import Texts
from bayes_vs_mle.tables import TableLike
from bayes_vs_mle.tables.files import MAX_ROWS

if TYPE_CHECKING:
    import pymc as pm

Chapter = Literal["They agree", "The prior matters", "The MLE fails", "No likelihood"]
CHAPTERS: tuple[Chapter, ...] = (
    "They agree",
    "The prior matters",
    "The MLE fails",
    "No likelihood",
)

Answers = dict[tuple[Method, str], Estimate]
Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """A function that builds a PyMC model, and what a reader should know about it.

    `build`, `prepare`, `answers`, `sized` and a callable `prior_note` or `slide_over` each receive
    the inputs that their signature names. `story`, `credit`, `exercises` and `expected_findings`
    describe the default inputs.

    Attributes:
        accepts: The kind of each input. Arguments of `build` with a default need no entry.
        prepare: Checks the inputs against each other and returns those that follow from the rest.
        answers: Returns the exact answers; may also take `level`. No solver sees them.
        sized: Returns data with `size` observations, resembling the current ones; may also take
            `rng`. It gives the problem an input named `size`.
        prior_note: The priors in words: a format string over the inputs, or a function.
        latent: Variables to integrate out, where the default rule would miss them.
        start: Starting values for the solvers.
        rivals: Estimator name -> (label, function of the arrays by observed variable's name).
        simulator: (truth, rng) -> new data by name, for a likelihood that is a Potential.
        slide, slide_over: The input that a teacher would vary, and its values; see `slider`.
        focus: The label that the page leads with; by default, where the answers differ most.
        exhibits: The figures that carry the lesson, from `bayes_vs_mle.exhibits`.
        data_file, data_columns: Where `with_table` found the data.
    """

    name: str
    build: Callable[..., pm.Model]
    _: KW_ONLY
    title: str = ""
    question: str = ""
    story: str = ""
    lesson: str = ""
    credit: str = ""
    chapter: Chapter | None = None
    exercises: Sequence[tuple[str, str]] = ()
    accepts: Mapping[str, Input] = field(default_factory=dict)
    prepare: Callable[..., Mapping[str, Any] | None] | None = None
    answers: Callable[..., Answers] | None = None
    sized: Callable[..., Mapping[str, Any]] | None = None
    prior_note: str | Callable[..., str] = ""
    expected_findings: Sequence[FindingCode] = ()
    latent: Sequence[str] | None = None
    start: Mapping[str, Any] | None = None
    rivals: Mapping[str, tuple[str, Callable[[Arrays], float]]] = field(default_factory=dict)
    simulator: Callable[[Arrays, np.random.Generator], Arrays] | None = None
    slide: str | None = None
    slide_over: Sequence[float] | Callable[..., Sequence[float]] = ()
    focus: str = ""
    exhibits: Sequence[Request] = ()
    changed_inputs: Mapping[str, Any] = field(default_factory=dict)
    data_file: str | None = None
    data_columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    _values: dict[str, Any] = field(init=False)

    def __post_init__(self) -> None:
        if not callable(self.build):
            raise InputError(f"{self.name}: build must be a function that returns a pm.Model")
        settle = object.__setattr__
        settle(self, "title", self.title or self.name)
        settle(self, "story", inspect.cleandoc(self.story))
        settle(self, "accepts", self._kinds())
        settle(self, "changed_inputs", self._converted(self.changed_inputs))
        settle(self, "_values", self._resolve())

    def __repr__(self) -> str:
        return f"<Problem {self.name!r} with inputs {', '.join(self.accepts) or 'none'}>"

    @property
    def inputs(self) -> Mapping[str, Any]:
        """Every input's current value, with defaults and derived values filled in."""
        return MappingProxyType(self._values)

    @property
    def has_own_data(self) -> bool:
        """Whether the user replaced any of the default data."""
        return any(self.accepts[name].is_data for name in self.changed_inputs)

    @property
    def priors(self) -> str:
        """The priors in words, with their current numbers."""
        if callable(self.prior_note):
            return self.apply(self.prior_note)
        return self.prior_note.format_map(self._values)

    @property
    def slider(self) -> tuple[str, tuple[float, ...]] | None:
        """The input that a teacher would vary, and values of it that suit the current data."""
        if self.slide is None:
            return None
        over = self.slide_over
        return self.slide, tuple(_call(over, self._values) if callable(over) else over)

    @property
    def texts(self) -> Texts:
        """The words for a report, without those that the current inputs would make untrue."""
        texts = Texts(
            title=self.title,
            question=self.question,
            credit="" if self.has_own_data else self.credit,
            priors=self.priors,
            focus=self.focus,
            changed=tuple(self.changed_inputs),
        )
        if self.changed_inputs:
            return texts
        return replace(
            texts,
            story=self.story,
            lesson=self.lesson,
            chapter=self.chapter or "",
            exercises=tuple((question, answer) for question, answer in self.exercises),
        )

    def apply(self, function: Callable[..., Any], /, **extra: Any) -> Any:
        """Call `function` with those of the inputs and of `extra` that its signature names."""
        return _call(function, {**self._values, **extra})

    def model(self) -> pm.Model:
        """Build a fresh model from the current inputs."""
        import pymc as pm

        from bayes_vs_mle.bambi_models import as_pymc

        model = _call(self.build, self._values)
        if not isinstance(model := as_pymc(model), pm.Model):
            raise InputError(
                f"{self.name}: build must return a pm.Model; got {type(model).__name__}"
            )
        return model

    def exact(self, level: float = 0.95) -> Answers:
        """Known answers by (method, label), with NaN in the fields that are not known."""
        level = check_level(level)
        return self.apply(self.answers, level=level) if self.answers else {}

    def with_inputs(self, /, **inputs: Any) -> Problem:
        """This problem with some inputs replaced. None restores an input's default."""
        changed = {**self.changed_inputs, **inputs}
        for name, kind in self.accepts.items():
            pair = [name, kind.instead_of or ""]
            given = [each for each in pair if inputs.get(each) is not None]
            if len(given) == 2:
                raise InputError(f"set {name} or {kind.instead_of}, not both")
            if given and kind.instead_of:
                changed.pop(pair[given == [name]], None)
        read = {name: at for name, at in self.data_columns.items() if name not in inputs}
        file = self.data_file if read else None
        return replace(self, changed_inputs=changed, data_file=file, data_columns=read)

    def with_table(
        self,
        table: TableLike,
        /,
        columns: ColumnMap | None = None,
        *,
        decimal: str | None = None,
        **inputs: Any,
    ) -> Problem:
        """This problem on the data of a DataFrame or a file, and with any other `inputs`.

        `columns` maps inputs to headers where the names differ. `decimal` is "." or ",", for a
        file that could be read either way.
        """
        columns = columns or {}
        kept = [name for name in self.changed_inputs if self._outlasts_data(name)]
        given = {*inputs, *(name for name in kept if name not in columns)}
        values, headers = read_inputs(self.accepts, table, columns, given, decimal)
        stale = dict.fromkeys(name for name in self.changed_inputs if name not in kept)
        return replace(
            self.with_inputs(**{**stale, **values, **inputs}),
            data_file=fspath(table) if isinstance(table, str | PathLike) else None,
            data_columns=headers,
        )

    def resized(self, size: int) -> Problem:
        """This problem on `size` simulated observations; the same ones at every call."""
        if self.sized is None:
            raise InputError(f"{self.name} cannot be given another number of observations")
        return self.with_inputs(size=size)

    def _outlasts_data(self, name: str) -> bool:
        """Whether a changed input still applies when a table brings new data."""
        if not self.accepts[name].is_data:
            return not (self.sized and name == "size")
        return name not in self.data_columns and np.size(self.changed_inputs[name]) == 1

    def _kinds(self) -> dict[str, Input]:
        kinds = dict(self.accepts)
        for name, parameter in inspect.signature(self.build).parameters.items():
            if name in kinds or parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
                continue
            if parameter.default is parameter.empty:
                raise InputError(f"{self.name}: give {name!r} a default or an entry in accepts")
            kinds[name] = infer_kind(parameter.default)
        if self.sized:
            about = "Replace the data with this many simulated observations like them"
            kinds["size"] = Number(None, about, whole=True, least=1, most=MAX_ROWS)
        return kinds

    def _converted(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        for name in inputs:
            if name not in self.accepts:
                known = ", ".join(self.accepts) or "none"
                raise InputError(f"{self.name} has no input {name!r}; its inputs are: {known}")
        return {
            name: self.accepts[name].convert(name, value)
            for name, value in inputs.items()
            if value is not None
        }

    def _resolve(self) -> dict[str, Any]:
        replaced = any(
            self.accepts[name].is_data and not self.accepts[name].optional
            for name in self.changed_inputs
        )
        defaults = {
            name: kind.default
            for name, kind in self.accepts.items()
            if name not in self.changed_inputs and not (kind.optional and replaced)
        }
        values = dict.fromkeys(self.accepts) | self._converted(defaults) | dict(self.changed_inputs)
        self._complete(values)
        if self.sized and values["size"] is not None:
            # The priors stay as the original data set them, so that only the sample changes.
            arguments = {**values, "rng": np.random.default_rng(0)}
            values |= self._converted(_call(self.sized, arguments))
            self._complete(values)
        return values

    def _complete(self, values: dict[str, Any]) -> None:
        align_rows(self.accepts, values)
        if self.prepare:
            values |= self._converted(_call(self.prepare, values) or {})


def _call(function: Callable[..., Any], available: Mapping[str, Any]) -> Any:
    """Call `function` with those of the available values that its signature asks for."""
    parameters = inspect.signature(function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return function(**available)
    return function(**{name: available[name] for name in parameters if name in available})
