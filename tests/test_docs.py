"""The documentation's examples run, and its references are complete."""

import re
from pathlib import Path

import matplotlib
import nbformat
import pytest
from nbclient import NotebookClient
from typer.main import get_command

import bayes_vs_mle as bvm
from bayes_vs_mle.cli.commands import app

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
WITH_EXAMPLES = [page for page in PAGES if EXAMPLE.search(page.read_text(encoding="utf-8"))]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for example in EXAMPLE.finditer(text):
        # The blank lines make a traceback point at the page's own line.
        source = "\n" * text.count("\n", 0, example.start(1)) + example[1]
        exec(compile(source, page, "exec"), namespace)


def test_the_notebook_runs_and_shows_tables(tmp_path):
    notebook = nbformat.read(DOCS / "teaching.ipynb", as_version=4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("bvm-table" in output.get("data", {}).get("text/html", "") for output in outputs)


def test_every_public_name_is_documented():
    text = (DOCS / "api.md").read_text(encoding="utf-8")
    members = [*dir(bvm.Comparison), *dir(bvm.Study)]
    names = [*bvm.__all__, *(f".{name}" for name in members if not name.startswith("_"))]
    assert [name for name in names if f"`{name}" not in text] == []


def test_every_option_is_documented():
    text = (DOCS / "commands.md").read_text(encoding="utf-8")
    for name, command in get_command(app).commands.items():
        options = [each for p in command.params for each in p.opts if each.startswith("--")]
        assert [word for word in (name, *options) if f"`{word}" not in text] == []
