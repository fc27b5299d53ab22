"""The command, run in this process except where start-up is what is tested."""

import io
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayes_vs_mle as bvm
from bayes_vs_mle.analysis import repeat
from bayes_vs_mle.cli import main
from bayes_vs_mle.cli.options import Source
from bayes_vs_mle.cli.targets import load_target

HEAD = "import pymc as pm\n"
FILES = {
    "plain.py": HEAD
    + """print("loading")
with pm.Model(coords={"row": ["a", "b"]}) as model:
    mu = pm.Flat("mu")
    pm.Potential("pull", -mu**2 / 200)
    y = pm.Data("y", [1.0, 2.0], dims="row")
    pm.Normal("seen", mu, pm.Data("noise", 1.0), observed=y, dims="row")
""",
    "function.py": HEAD
    + """def helper(): return 2
def build(y, groups=1):
    with pm.Model() as model:
        pm.Normal("seen", pm.Flat("mu", shape=groups).sum(), helper(), observed=y)
    return model
""",
    "problem.py": "import bayes_vs_mle as bvm\ndef make(): return bvm.get_problem('bus-wait')",
    "two.py": HEAD + "first, second = pm.Model(), pm.Model()",
    "raises.py": "x = 1\nraise ValueError('two\\nlines')",
    "late.py": "def build(a=1):\n    return {}['key']",
    "syntax.py": "def f(:",
    "exits.py": "raise SystemExit(0)",
    "nothing.py": "x = 1",
    "no_data.py": HEAD + "with pm.Model() as m: pm.Normal('a')",
    "no_parameters.py": HEAD + "with pm.Model() as m: pm.Normal('a', observed=1)",
    "values.txt": "id;reading\n1;9,0\n2;10,0\n3;11,0\n",
    "ambiguous.csv": "id;wait\n1;1.234\n",
    "empty.csv": "",
    "nan.csv": "dose,y\n1,2\nNaN,3\n3,4\n4,4\n",
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line among `FILES`, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("COLUMNS", "80")
    for name, text in FILES.items():
        Path(name).write_text(text)
    return lambda line: (main(shlex.split(line)), *capsys.readouterr())


def test_help_and_list_import_nothing_heavy():
    script = (
        "import sys; from bayes_vs_mle.cli import main; main(['--help']); main(['list']); "
        "assert not {'numpy', 'pandas', 'pymc', 'rich'} & sys.modules.keys()"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert all(name in output for name in bvm.list_problems())


def test_the_module_runs_as_the_command():
    done = subprocess.run([sys.executable, "-m", "bayes_vs_mle", "rnu"], capture_output=True)
    assert (done.returncode, done.stdout) == (2, b"")
    assert done.stderr.startswith(b"error: No such command")


def test_run_prints_the_table_and_the_reasons(run):
    status, out, err = run("run black-hole-fraction --hypothesis 'b < 0.1'")
    assert (status, err) == (0, "")
    assert re.search(r"MLE +0.40 +0.15 +\[0.15, 0.70\] +profile", out)
    assert "Why the answers differ" in out
    assert "Wald p-value: 0.0264" in out
    assert max(map(len, out.splitlines())) <= 80


def test_a_plain_model_takes_data_and_is_saved_and_shown(run, tmp_path):
    status, out, _ = run(
        f"run {tmp_path}/plain.py --data {tmp_path}/values.txt --column y=reading --set noise=2 "
        "--potential pull=prior --level 0.9 --bootstrap jackknife --repeats 5 --format json "
        "--save fit.nc --report fit.html"
    )
    result = json.loads(out)
    assert (status, result["level"], result["study"]["repeats"]) == (0, 0.9, 5)
    mle = result["table"][0]
    assert (mle["value"], mle["error"]) == pytest.approx((10, 2 / 3**0.5))
    assert result["bootstrap"]["table"][0]["error"] == pytest.approx(1 / 3**0.5)
    page = Path("fit.html").read_text(encoding="utf-8")
    assert "bayes-vs-mle run plain.py --data values.txt --column y=reading" in page
    assert tmp_path.name not in page
    shown = pd.read_csv(io.StringIO(run("show fit.nc --format csv")[1]))
    assert shown["value"].tolist() == pytest.approx([row["value"] for row in result["table"]])


def test_advice_names_the_commands_options(run):
    assert "--potential pull=prior" in " ".join(run("run plain.py")[1].split())


@pytest.mark.usefixtures("run")
def test_settings_reach_a_functions_arguments_or_what_it_returns():
    source = Source("function.py", Path("values.txt"), ["y=reading"], set=["groups=3"])
    model = load_target(source).model()
    assert model["mu"].type.shape == (3,)
    np.testing.assert_array_equal(model.rvs_to_values[model["seen"]].data, [9, 10, 11])
    assert load_target(Source("problem.py", set=["waits=2,3"])).inputs["waits"].tolist() == [2, 3]


def test_describe_lists_the_inputs(run):
    out = run("describe black-hole-fraction --set k=7")[1]
    assert re.search(r"- k: .*Now 7\.", " ".join(out.split()))


def test_sweep_follows_an_input(run):
    out = run("sweep function.py --set y=1 --along y=3,5 --format csv")[1]
    table = pd.read_csv(io.StringIO(out), index_col=["method", "y"])
    assert table.loc["mle", "value"].to_dict() == pytest.approx({3: 3, 5: 5})


@pytest.mark.parametrize(
    ("options", "expected"),
    [("--sizes 4,16", "Cramér–Rao"), ("--along mu=0,1 --format markdown", "| mu at mu = 1 | MLE")],
)
def test_repeat_along_an_axis(run, options, expected):
    status, out, _ = run(f"repeat weighted-mean --repeats 3 {options}")
    assert (status, expected in out) == (0, True)


def test_an_interrupted_study_says_how_to_go_on(run, monkeypatch, tmp_path):
    line = "repeat weighted-mean --truth mu=1 --repeats 4 --workers 1 --format json"
    solve, calls = repeat.run_batch, []

    def interrupted_once(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return solve(*arguments)

    monkeypatch.setattr(repeat, "run_batch", interrupted_once)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    status, out, err = run(line)
    assert (status, out) == (130, "")
    result = json.loads(run(f"{line} {err[err.index('--checkpoint') :]}")[1])
    assert (result["repeats"], result["truth"], len(calls)) == (4, {"mu": 1}, 5)


BAD = {
    "run black-hole-fraction --set k=11": "k cannot exceed n",
    "run bus-wait --set waits=-1": "non-negative",
    "run bus-wait --set waits=": "waits is empty",
    "run bus-wait --set waits=1,000": "thousands separator",
    "run bus-wait --set waits": "NAME=VALUE",
    "run bus-wait --set wiats=1": "no input 'wiats'",
    "run bus-wait --level 95": "between 0 and 1",
    "run bus-wait --level high": "--level",
    "run bus-wait --format xml": "--format",
    "run bus-wait --colour": "--colour",
    "run bus-wait --data empty.csv": "is empty",
    "run bus-wait --data absent.csv": "cannot read absent.csv",
    "run bus-wait --data ambiguous.csv": "--decimal ','",
    "run bus-wait --data values.txt": "--column waits=HEADER",
    "run bus-wait --column waits=a": "--data",
    "run regression --data nan.csv": "row 3",
    "run buss": "unknown problem 'buss'",
    "run nan.csv": "--data",
    "run": "TARGET",
    "run absent.py": "cannot read absent.py",
    "run two.py": "choose one, as two.py:first",
    "run two.py:third": "nothing named 'third'",
    "run raises.py": "raises.py, line 2: ValueError: two lines",
    "run late.py": "late.py, line 2: KeyError",
    "run syntax.py": "syntax.py, line 1",
    "run exits.py": "exits when it is loaded",
    "run nothing.py": "defines no pm.Model",
    "run nothing.py:x": "got int",
    "run no_data.py": "no data",
    "run no_parameters.py": "no parameters",
    "run function.py": "--set y=VALUE",
    "run no_data.py --set a=1": "no pm.Data 'a'",
    "run raises.py --report absent/page.html": "does not exist",
    "run raises.py --report raises.py": "would overwrite",
    "run bus-wait --data values.txt --save ./values.txt": "would overwrite",
    "run bus-wait --save same --report same": "both name",
    "repeat bus-wait --repeats 0": "--repeats",
    "repeat bus-wait --sizes 2,x": "whole number",
    "repeat bus-wait --truth prior --sizes 2": "fixed truth",
    "repeat bus-wait --truth mu=1": "truth names 'mu'",
    "sweep no_data.py": "--along",
    "show values.txt": "not a saved comparison",
    "gallery buss": "unknown problem",
}


@pytest.mark.parametrize(("line", "cause"), BAD.items(), ids=BAD)
def test_bad_input_gets_one_line_that_names_the_cause(run, line, cause):
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith("error: ")
    assert cause in err
    assert all(Path(name).read_text() == text for name, text in FILES.items())


def test_a_study_that_fails_says_how_to_go_on(run, monkeypatch, tmp_path):
    line = "repeat weighted-mean --truth mu=1 --repeats 4 --workers 1 --format json"
    solve, calls = repeat.run_batch, []

    def failing_once(*arguments):
        calls.append(arguments)
        return 1 / 0 if len(calls) == 3 else solve(*arguments)

    monkeypatch.setattr(repeat, "run_batch", failing_once)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    status, _, err = run(line)
    assert (status, err.count("\n"), "2 finished replicates" in err) == (1, 1, True)
    result = json.loads(run(f"{line} {err[err.index('--checkpoint') :]}")[1])
    assert (result["repeats"], len(calls)) == (4, 5)


def test_every_output_suits_a_cp1252_stream(run, monkeypatch):
    def printed(line):
        monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
        assert run(line)[0] == 0
        stream.flush()
        return stream.buffer.getvalue()

    source = HEAD + "with pm.Model() as m: pm.Normal('y', pm.Normal('ϕé'), observed=[1.0])"
    Path("greek.py").write_text(source, encoding="utf-8")
    assert r"\u03d5é" in printed("run greek.py --save fit.nc").decode("cp1252")
    for form in ("csv", "markdown"):
        assert "ϕé" in printed(f"show fit.nc --format {form}").decode("utf-8")
    for name in bvm.list_problems():
        assert b"- " in printed(f"describe {name}")
