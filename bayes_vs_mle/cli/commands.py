"""The subcommands and their own options; `jobs` does the work."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from bayes_vs_mle.cli.options import Machines, Output, Solving, Source, repeatable, with_groups
from bayes_vs_mle.models import describe_problems

app = Typer(
    help="Solve one PyMC model by maximum likelihood, MAP and sampling, and see why they differ.",
    epilog="bayes-vs-mle --version prints the version.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command("list")
def list_() -> None:
    """List the catalogue's problems."""
    summaries = describe_problems()
    width = max(map(len, summaries))
    for name, summary in summaries.items():
        print(f"{name:{width}}  {summary}")


@app.command()
@with_groups
def describe(source: Source) -> None:
    """Describe a problem and the inputs that it takes."""
    from bayes_vs_mle.cli import jobs

    jobs.describe(source)


@app.command()
@with_groups
def run(
    source: Source,
    solving: Solving,
    output: Output,
    *,
    save: Annotated[
        Path | None, Option(metavar="FILE", help="Keep the comparison as netCDF, for `show`.")
    ] = None,
    hypothesis: Annotated[
        list[str] | None, repeatable("--hypothesis", "CLAIM", "Weigh a claim such as 'b < 0.1'.")
    ] = None,
    bootstrap: Annotated[
        Literal["parametric", "resample", "jackknife"] | None,
        Option(help="Add the MLE's error by this kind of resampling."),
    ] = None,
    repeats: Annotated[
        int | None, Option(min=1, help="Also repeat the experiment this many times.")
    ] = None,
    machines: Machines,
) -> None:
    """Solve a model three ways and compare the answers."""
    from bayes_vs_mle.cli import jobs

    extras = jobs.Extras(hypothesis or (), bootstrap, repeats)
    jobs.run(source, solving, output, machines, extras, save)


@app.command()
@with_groups
def repeat(
    source: Source,
    *,
    truth: Annotated[
        list[str] | None,
        repeatable("--truth", "NAME=VALUE|prior", "A true value; by default the fitted one."),
    ] = None,
    repeats: Annotated[int, Option(min=1, help="The number of replicates.")] = 1000,
    sizes: Annotated[
        str | None, Option(metavar="N1,N2", help="Repeat at each of these sample sizes.")
    ] = None,
    along: Annotated[
        str | None, Option(metavar="LABEL=V1,V2", help="Repeat at each of these true values.")
    ] = None,
    solving: Solving,
    output: Output,
    machines: Machines,
) -> None:
    """Repeat the experiment: bias, error and coverage."""
    from bayes_vs_mle.cli import jobs
    from bayes_vs_mle.cli.replicates import Plan

    jobs.repeat(source, solving, output, machines, Plan(truth, repeats, sizes, along))


@app.command()
@with_groups
def sweep(
    source: Source,
    *,
    along: Annotated[
        str | None,
        Option(metavar="INPUT=V1,V2", help="The input to vary; by default the problem's slider."),
    ] = None,
    score: Annotated[
        bool, Option("--score", help="Judge each value by cross-validation and LOO.")
    ] = False,
    solving: Solving,
    output: Output,
) -> None:
    """Follow the three answers along one input."""
    from bayes_vs_mle.cli import jobs

    jobs.sweep(source, solving, output, along, score)


@app.command()
@with_groups
def show(
    file: Annotated[Path, Argument(metavar="FILE", help="A file from `run --save`.")],
    output: Output,
) -> None:
    """Print a saved comparison, or write its page."""
    from bayes_vs_mle.cli import jobs

    jobs.show(file, output)


@app.command()
def gallery(
    names: Annotated[
        list[str] | None, Argument(metavar="[NAME]...", help="These problems only.")
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to fill.")] = Path("reports"),
) -> None:
    """Write every problem's page, and an index."""
    from bayes_vs_mle.catalogue.gallery import build_gallery

    build_gallery(out, names or None)
    print(f"Wrote the gallery to {out}")
