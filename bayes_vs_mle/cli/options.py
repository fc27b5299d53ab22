"""The groups of options that several subcommands share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from bayes_vs_mle.cli import values


def repeatable(name: str, metavar: str, help: str) -> Any:
    return Option(name, metavar=metavar, help=f"{help} May be repeated.")


@dataclass(frozen=True)
class Source:
    """Which model, on which data."""

    target: Annotated[
        str, Argument(metavar="TARGET", help="A name from `list`, or file.py[:name].")
    ]
    data: Annotated[Path | None, Option(metavar="FILE", help="A .csv or .xlsx table.")] = None
    column: Annotated[
        list[str] | None, repeatable("--column", "INPUT=HEADER", "The column for an input.")
    ] = None
    decimal: Annotated[Literal[".", ","] | None, Option(help="The table's decimal mark.")] = None
    set: Annotated[
        list[str] | None, repeatable("--set", "NAME=VALUE", "Replace an input: k=4, waits=1,2.5.")
    ] = None


@dataclass(frozen=True)
class Solving:
    """The keywords of `compare`."""

    level: Annotated[float, Option(help="The level of every interval.")] = 0.95
    seed: Annotated[int, Option(help="One seed gives one result.")] = 0
    latent: Annotated[
        str | None, Option(metavar="NAMES|none", help="The variables to integrate out.")
    ] = None
    potential: Annotated[
        list[str] | None,
        repeatable("--potential", "NAME=SIDE", "Mark a Potential as prior or likelihood."),
    ] = None
    start: Annotated[list[str] | None, repeatable("--start", "NAME=VALUE", "A start.")] = None
    profile: Annotated[
        str | None, Option(metavar="NAMES|all|none", help="Which MLE intervals are profiles.")
    ] = None
    interval: Annotated[
        Literal["equal-tailed", "hdi"], Option(help="The posterior's kind of interval.")
    ] = "equal-tailed"
    ess: Annotated[
        int | None, Option(help="The effective sample size to reach; 1,000 by default.")
    ] = None
    integration: Annotated[
        Literal["auto", "laplace"], Option(help="How continuous latent variables are integrated.")
    ] = "auto"
    reml: Annotated[bool, Option("--reml", help="Restricted maximum likelihood.")] = False

    def arguments(self) -> dict[str, Any]:
        found: dict[str, Any] = {"level": self.level, "seed": self.seed}
        if self.latent is not None:
            found["latent"] = [] if self.latent == "none" else values.names(self.latent)
        if self.potential:
            found["potentials"] = values.pairs("--potential", self.potential)
        if self.start:
            found["start"] = values.settings("--start", self.start)
        if self.profile is not None:
            choices = {"all": True, "none": False}
            found["profile"] = choices.get(self.profile, values.names(self.profile))
        if self.interval != Solving.interval:
            found["interval"] = self.interval
        if self.ess is not None:
            found["ess"] = self.ess
        if self.integration != Solving.integration:
            found["integration"] = self.integration
        if self.reml:
            found["reml"] = True
        return found


@dataclass(frozen=True)
class Machines:
    """Where replicates run, and where they are kept."""

    workers: Annotated[
        int | None, Option(min=1, help="Local processes for replicates; by default all cores.")
    ] = None
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run replicates on this Dask scheduler.")
    ] = None
    checkpoint: Annotated[
        Path | None, Option(metavar="FILE", help="Keep finished replicates here, and go on.")
    ] = None


@dataclass(frozen=True)
class Output:
    """What is printed and written."""

    format: Annotated[
        Literal["table", "csv", "json", "markdown", "latex"], Option(help="What to print.")
    ] = "table"
    report: Annotated[Path | None, Option(metavar="FILE", help="Write an HTML page.")] = None
    effects: Annotated[bool, Option("--effects", help="List every random effect.")] = False


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Offer the fields of a subcommand's dataclass arguments as options of its own."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @wraps(command)
    def gathered(**given: Any) -> None:
        built = {
            name: group(**{member: given.pop(member) for member in members[name]})
            for name, group in groups.items()
        }
        command(**built, **given)

    flat = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for name in own
        for parameter in members.get(name, {name: own[name]}).values()
    ]
    gathered.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return gathered
