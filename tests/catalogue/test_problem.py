"""Declaring a problem, replacing its inputs, and refusing bad ones."""

import subprocess
import sys

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytest

from bayes_vs_mle.catalogue.problem import CHAPTERS, Problem
from bayes_vs_mle.errors import InputError
from bayes_vs_mle.models import get_problem, list_problems


def coin(tosses=(1, 0, 1), strength=2):
    with pm.Model() as model:
        pm.Bernoulli("toss", pm.Beta("p", strength, strength), observed=tosses)
    return model


def test_a_name_and_a_function_make_a_problem():
    problem = Problem("coin", coin)
    changed = problem.with_inputs(strength=0.5).with_table(pd.DataFrame({"Tosses": [1, 1]}))
    assert (problem.title, problem.exact(), problem.slider) == ("coin", {}, None)
    assert problem.inputs["tosses"].tolist() == [1, 0, 1]
    assert changed.inputs["tosses"].tolist() == [1, 1]
    assert set(changed.changed_inputs) == {"tosses", "strength"}
    assert changed.model() is not changed.model()


def test_faulty_definitions_are_named():
    with pytest.raises(InputError, match="give 'data' a default"):
        Problem("p", lambda data: None)
    with pytest.raises(InputError, match=r"must return a pm\.Model"):
        Problem("p", lambda: None).model()


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("bus", {}, "unknown problem 'bus'.*bus-wait"),
        ("bus-wait", {"wait": 1}, "no input 'wait'.*waits"),
        ("bus-wait", {"waits": [1, -2]}, r"non-negative; got -2 at waits\[1\]"),
        ("bus-wait", {"waits": []}, "waits is empty"),
        ("bus-wait", {"waits": "soon"}, "list of numbers"),
        ("bus-wait", {"waits": np.ones((9, 9))}, "list of numbers"),
        ("bus-wait", {"waits": np.ma.array([1, 2], mask=[0, 1])}, "nothing missing"),
        ("bus-wait", {"columns": {"waits": "t"}}, "no data"),
        ("black-hole-fraction", {"k": 11}, "k cannot exceed n"),
        ("black-hole-fraction", {"k": 2.5}, "whole number"),
        ("black-hole-fraction", {"k": [1, 2]}, "one number"),
        ("black-hole-fraction", {"prior": "mine"}, "one of flat, jeffreys"),
        ("weighted-mean", {"values": [1, 2, 3]}, "values has 3, errors has 2"),
        ("weighted-mean", {"errors": 0}, "positive"),
        ("lasso", {"X": [[1, 2], [3, np.nan]], "y": [1, 2]}, r"nan at X\[1, 1\]"),
        ("lasso", {"alpha": 1, "prior_scale": 1}, "not both"),
        ("cyclones", {"count": [3e9]}, "at most 2,147,483,647"),
        ("separation", {"y": [0, 1, 2, 1]}, "at most 1"),
        ("multivariate-mean", {"covariance": [[1, 2], [2, 1]]}, "positive definite"),
    ],
)
def test_bad_input_gets_one_line_with_the_cause(name, inputs, message):
    with pytest.raises(InputError, match=message) as refusal:
        get_problem(name, **inputs)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("waits", [3, "3", [3], pd.Series([3]), pd.DataFrame({"t": [3]})])
def test_every_container_gives_the_same_input(waits):
    assert get_problem("bus-wait", waits=waits).inputs["waits"].tolist() == [3.0]


def test_inputs_are_copied():
    waits = np.array([1.0, 2.0])
    problem = get_problem("bus-wait", waits=waits)
    waits[0] = 9
    assert problem.inputs["waits"][0] == 1


@pytest.mark.parametrize("name", ["ridge", "lasso"])
def test_penalty_and_prior_scale_are_one_setting(name):
    by_alpha = get_problem(name, alpha=0.7)
    by_scale = by_alpha.with_inputs(prior_scale=by_alpha.inputs["prior_scale"])
    assert by_scale.inputs["alpha"] == pytest.approx(0.7)
    assert list(by_scale.changed_inputs) == ["prior_scale"]
    assert by_scale.with_inputs(alpha=2).inputs["alpha"] == 2


def test_default_errors_never_attach_to_new_data():
    assert get_problem("line", x=range(16), y=np.sin(range(16))).inputs["errors"] is None


TABLE = pd.DataFrame({"Dose": [1, 2, 3], "Age": [5, 3, 4], "Y": [0, 1, 1], "SE": [1, 2, -1]})


def test_columns_are_found_by_choice_then_by_name():
    problem = get_problem("line", data=TABLE, columns={"x": "dose"}, errors=2)
    assert problem.data_columns == {"x": ("Dose",), "y": ("Y",)}
    assert problem.inputs["errors"].tolist() == [2, 2, 2]
    assert list(get_problem("regression", data=TABLE).inputs["X"]) == ["Dose", "Age", "SE"]
    chosen = get_problem("regression", data=TABLE, columns={"X": "age, dose"})
    assert list(chosen.inputs["X"]) == ["Age", "Dose"]


def test_counts_are_totals_of_their_columns():
    problem = get_problem("black-hole-fraction", data=TABLE, columns={"k": "Y", "n": "Age"})
    assert (problem.inputs["k"], problem.inputs["n"]) == (2, 12)


def test_a_second_table_replaces_all_of_the_first():
    first = get_problem("line", data=TABLE[:2], columns={"x": "Dose"})
    second = first.with_table(pd.DataFrame({"x": [4, 5], "y": [6, 7]}))
    assert first.inputs["errors"].tolist() == [1, 2]
    assert second.inputs["errors"] is None


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({}, "no column for 'x' among 'Dose'"),
        ({"x": "weight"}, "no column 'weight'"),
        ({"z": "Dose"}, "'z' is not read from the table"),
        ({"x": "Dose,Age"}, "takes one column"),
        ({"x": "Dose"}, "errors must be positive; got -1 in the DataFrame, row 2, column 'SE'"),
    ],
)
def test_column_mistakes_are_named(columns, message):
    with pytest.raises(InputError, match=message):
        get_problem("line", data=TABLE, columns=columns)


def test_resizing_extends_one_seeded_sample():
    problem = get_problem("gaussian", values=[1e6, 1e6 + 2])
    small, large = (problem.resized(size).inputs["values"] for size in (5, 400))
    assert np.array_equal(small, large[:5])
    assert large.mean() == pytest.approx(1e6 + 1, abs=0.25)
    with pytest.raises(InputError, match="another number of observations"):
        get_problem("lasso").resized(10)


@pytest.mark.parametrize("name", list_problems())
def test_each_problem_is_complete_and_travels_between_processes(name):
    problem = cloudpickle.loads(cloudpickle.dumps(get_problem(name)))
    assert problem.name == name
    assert all([problem.question, problem.story, problem.lesson, problem.credit, problem.priors])
    assert 2 <= len(problem.exercises) <= 3
    model = problem.model()
    assert not problem.focus or problem.focus in model.named_vars
    seen = {rv.name: model.rvs_to_values[rv].eval(mode="FAST_COMPILE") for rv in model.observed_RVs}
    for label, estimator in problem.rivals.values():
        assert label in model.named_vars
        assert np.isfinite(estimator(seen))
    if problem.slider:
        slid, values = problem.slider
        for value in values:
            assert problem.with_inputs(**{slid: value}).inputs[slid] == value


def test_the_course_follows_the_chapters():
    order = [CHAPTERS.index(get_problem(name).chapter) for name in list_problems()]
    assert order == sorted(order)


def test_listing_imports_nothing_heavy():
    script = (
        "import sys; from bayes_vs_mle.models import describe_problems; describe_problems(); "
        "assert not {'numpy', 'pandas', 'pymc'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
