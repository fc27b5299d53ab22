"""The model as mathematics, and the record of how to run it again."""

from xml.etree import ElementTree

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import bayes_vs_mle as bvm
from bayes_vs_mle.report.origin import origin_of
from bayes_vs_mle.terms import marked_side
from bayes_vs_mle.typeset.formula import equations


def spelled(node):
    """MathML as plain text. Parsing it also shows that it is well formed."""
    parts = [spelled(child) for child in node]
    if infix := {"mfrac": "/", "msup": "^", "msub": "_"}.get(node.tag):
        return infix.join(f"{{{part}}}" if len(part) > 1 else part for part in parts)
    return (node.text or "") + "".join(parts)


def lines(model):
    found = equations(model, {each: marked_side(each) for each in model.potentials})
    return [" ".join(spelled(ElementTree.fromstring(each)).split()) for each in found]


def test_a_regression_reads_as_it_was_written():
    with pm.Model() as model:
        a, b, sigma = pm.Flat("a"), pm.Normal("beta_1", 0, 2.5), pm.HalfFlat("sigma")
        bvm.prior_term("scale", -pt.log(sigma))
        pm.Normal("y", a + b * pm.Data("x", [1.0, 2.0]), sigma, observed=[1, 2])
    assert lines(model) == [
        "a∼Flat()",
        "β_1∼Normal(0,2.5)",
        "σ∼HalfFlat()",
        "log prior+=−log(σ) (scale)",
        "y∼Normal(a+β_1⋅x,σ) (observed)",
    ]


EXPRESSIONS = {
    "a−(b−1)": lambda a, b, v: a - (b - 1),
    "(a+b)⋅b": lambda a, b, v: (a + b) * b,
    "{(a⋅b)}^2": lambda a, b, v: (a * b) ** 2,
    "a/{b+1}": lambda a, b, v: a / (b + 1),
    "a⋅(−3)": lambda a, b, v: a * -3,
    "v_1+∑v_{1:}": lambda a, b, v: v[1] + v[1:].sum(),
    "where(a>b,|a|,2×{10}^{−9})": lambda a, b, v: pt.switch(a > b, abs(a), 2e-9),
    "[6×3 values]⋅v": lambda a, b, v: np.arange(18.0).reshape(6, 3) @ v,
    "f(a,b)": lambda a, b, v: sum(a**k * b for k in range(200)),
    "f(b)": lambda a, b, v: pytensor.wrap_py([pt.dscalar], [pt.dscalar])(np.exp)(b),
}


@pytest.mark.parametrize(("text", "expression"), EXPRESSIONS.items(), ids=range(len(EXPRESSIONS)))
def test_expressions_keep_their_meaning_or_are_abbreviated(text, expression):
    with pm.Model() as model:
        pm.Deterministic("d", expression(pm.Flat("a"), pm.Flat("b"), pm.Flat("v", shape=3)))
    assert lines(model)[-1] == f"d={text}"


def test_parameters_that_pymc_converts_are_named():
    with pm.Model() as model:
        pm.Exponential("a", 4)
        pm.Exponential("b", scale=4)
        pm.Gamma("c", 2, 0.1)
        pm.HalfNormal("d", 3)
        pm.Truncated("e", pm.Gamma.dist(2, 5), 1, 3)
    expected = ["Exponential(rate=4)", "Exponential(scale=4)", "Gamma(shape=2,rate=0.1)"]
    truncated = "TruncatedGamma(shape=2,rate=5,1,3)"
    assert [line[2:] for line in lines(model)] == [*expected, "HalfNormal(3)", truncated]


def test_names_stay_text():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("<script>&"), observed=1)
    assert lines(model)[1].startswith("y∼Normal(<script>&,1)")
    assert "<script>" not in "".join(equations(model, {}))


def test_origin_gives_the_call_and_the_command():
    origin = origin_of(bvm.get_problem("bus-wait", waits=[1, 2.5]), {"seed": 3, "profile": False})
    assert origin.command == "bayes-vs-mle run bus-wait --set waits=1.0,2.5 --seed 3 --profile none"
    assert origin.python == (
        "bvm.compare(bvm.get_problem('bus-wait', waits=[1.0, 2.5]), seed=3, profile=False)"
    )
    assert origin.versions["pymc"] == pm.__version__


def test_origin_holds_no_folder_and_no_long_array(tmp_path):
    (tmp_path / "waits.csv").write_text("wait\n1\n2\n")
    origin = origin_of(bvm.get_problem("bus-wait", data=tmp_path / "waits.csv"), {})
    assert "--data waits.csv --column waits=wait" in origin.command
    assert tmp_path.name not in origin.command + origin.python
    origin = origin_of(bvm.get_problem("bus-wait", waits=np.arange(1, 500)), {})
    assert (origin.command, "waits=waits" in origin.python) == ("", True)
