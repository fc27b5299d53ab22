"""The work of each subcommand: check the paths, solve, print, and then write the files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from bayes_vs_mle import study
from bayes_vs_mle.analysis.hypothesis import parse_claim
from bayes_vs_mle.catalogue.problem import Problem
from bayes_vs_mle.cli import values
from bayes_vs_mle.cli.description import description
from bayes_vs_mle.cli.messages import tell
from bayes_vs_mle.cli.options import Machines, Output, Solving, Source
from bayes_vs_mle.cli.output import check_paths, print_result, print_sections, quiet_stdout
from bayes_vs_mle.cli.pages import annotated, command_line, series_exhibits
from bayes_vs_mle.cli.replicates import Plan, resumable
from bayes_vs_mle.cli.targets import data_kinds, load_target, model_file
from bayes_vs_mle.comparison import Comparison, compare, load
from bayes_vs_mle.errors import InputError
from bayes_vs_mle.report import study_tables
from bayes_vs_mle.report.side_by_side import comparison_printout
from bayes_vs_mle.results.lesson import Exhibit
from bayes_vs_mle.solve import Target


@dataclass(frozen=True)
class Extras:
    """What `run` adds to the comparison."""

    hypothesis: Sequence[str]
    bootstrap: Literal["parametric", "resample", "jackknife"] | None
    repeats: int | None


def describe(source: Source) -> None:
    print_sections(description(_checked_target(source)))


def run(
    source: Source,
    solving: Solving,
    output: Output,
    machines: Machines,
    extras: Extras,
    save: Path | None,
) -> None:
    arguments = solving.arguments()
    for claim in extras.hypothesis:
        parse_claim(claim)
    target = _checked_target(
        source, report=output.report, save=save, checkpoint=machines.checkpoint
    )
    added: dict[str, Any] = {}
    repeated = None
    with quiet_stdout(), resumable(machines) as where:
        comparison = compare(target, **arguments)
        if claims := [comparison.hypothesis(claim) for claim in extras.hypothesis]:
            added["hypotheses"] = list(map(study_tables.hypothesis_printout, claims))
        if kind := extras.bootstrap:
            own: dict[str, Any] = where | {"checkpoint": f"{where['checkpoint']}.bootstrap"}
            spread = study.bootstrap(target, kind, **arguments, **own)
            added["bootstrap"] = study_tables.bootstrap_printout(spread, kind, solving.level)
        if extras.repeats:
            repeated = study.repeat(target, repeats=extras.repeats, **arguments, **where)
            added["study"] = repeated.printout()
        printout = comparison_printout(comparison.record, output.format != "csv", output.effects)
    print_result(output.format, printout, added)
    exhibits = [
        Exhibit(f"The claim that {each.claim}", "", each.claim.rsplit(" ", 2)[0], each)
        for each in claims
    ]
    command = command_line("run", source, solving, **vars(extras))
    _write(annotated(comparison, command, exhibits), output.report, save, repeated)


def repeat(
    source: Source, solving: Solving, output: Output, machines: Machines, plan: Plan
) -> None:
    arguments = solving.arguments()
    target = _checked_target(source, report=output.report, checkpoint=machines.checkpoint)
    with quiet_stdout(), resumable(machines) as where:
        result = plan.carry_out(target, **arguments, **where)
    print_result(output.format, result.printout())
    if isinstance(result, study.Study):
        if output.report:
            tell(f"Wrote {result.report(output.report)}")
        return
    exhibits = series_exhibits(result)
    command = command_line("repeat", source, solving, **vars(plan))
    _write_beside_comparison(target, solving, output, command, exhibits)


def sweep(source: Source, solving: Solving, output: Output, along: str | None, score: bool) -> None:
    arguments = solving.arguments()
    target = _checked_target(source, report=output.report)
    slider = target.slider if isinstance(target, Problem) else None
    if not (axis := slider if along is None else values.axis("--along", along)):
        raise InputError("say which input to vary, with --along INPUT=V1,V2")
    if not isinstance(target, Problem) and (kind := data_kinds(target).get(axis[0])):
        for value in axis[1]:
            kind.convert(axis[0], value)
    with quiet_stdout():
        result = study.sweep(target, *axis, score=score, **arguments)
    print_result(output.format, result.printout())
    label = next(iter(result.steps[0].estimates["map"]))
    exhibit = Exhibit(f"The answers along {result.name}", "", label, result)
    command = command_line("sweep", source, solving, along=along, score=score or None)
    _write_beside_comparison(target, solving, output, command, [exhibit])


def show(file: Path, output: Output) -> None:
    check_paths({"--report": output.report}, [file])
    comparison = load(file)
    print_result(output.format, comparison_printout(comparison.record, True, output.effects))
    _write(comparison, output.report)


def _checked_target(source: Source, **written: Path | None) -> Target:
    file = model_file(source.target)
    options = {f"--{name}": path for name, path in written.items()}
    check_paths(options, [source.data, file[0] if file else None])
    with quiet_stdout():
        return load_target(source)


def _write_beside_comparison(
    target: Target, solving: Solving, output: Output, command: str, exhibits: Sequence[Exhibit]
) -> None:
    """A series or a sweep is shown on the page of the model that it varies."""
    if output.report:
        with quiet_stdout():
            comparison = compare(target, **solving.arguments())
        _write(annotated(comparison, command, exhibits), output.report)


def _write(
    comparison: Comparison,
    report: Path | None,
    save: Path | None = None,
    repeated: study.Study | None = None,
) -> None:
    with quiet_stdout():
        if save:
            comparison.save(save)
            tell(f"Wrote {save}")
        if report:
            comparison.report(report, study=repeated)
            tell(f"Wrote {report}")
