"""The boundaries that import-linter cannot see."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "bayes_vs_mle"


def files_that_use(name):
    return {
        path.relative_to(PACKAGE).parent.name
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute) and node.attr == name
    }


def test_only_the_model_package_reads_a_blueprint():
    assert files_that_use("blueprint") == {"model"}


def test_the_map_of_the_modules_is_complete():
    page = (PACKAGE.parent / "docs" / "how-it-works.md").read_text(encoding="utf-8")
    folders = [path.parent.name for path in PACKAGE.glob("*/__init__.py")]
    assert [name for name in folders if f"`{name}/`" not in page] == []
