"""The printed and exported forms, on records that are built directly."""

import csv
import io
import json
import re
import shutil
import subprocess
from dataclasses import replace
from math import inf, nan

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bayes_vs_mle import Comparison, Estimate, Finding, Fit, InputError, Study
from bayes_vs_mle.report.files import write_atomically
from bayes_vs_mle.results.details import Why
from bayes_vs_mle.results.digits import number, rounded
from bayes_vs_mle.results.estimate import METHODS
from bayes_vs_mle.results.fit import Diagnostics, Later, Sampling
from bayes_vs_mle.results.record import Record
from bayes_vs_mle.results.replicates import Replicates
from bayes_vs_mle.results.variable import Variable

USUAL = Estimate(0.4, 0.154919, 0.145642, 0.700022, "profile")
HOSTILE = "=<b>[red]a|b_[c](d) & $x$ 5% \\input{*e*}"


def comparison(estimate=USUAL, name="b", findings=(), others=(), **fields):
    variables = (Variable(name, "parameter", (), ()), *others)
    estimates = {label: estimate for v in variables if not v.long for label in v.labels}
    long = Later.of({label: estimate for v in variables if v.long for label in v.labels})
    fits = [
        Fit(
            m,
            0.95,
            variables,
            estimates,
            tuple(f for f in findings if f.method == m),
            nan,
            None,
            long,
        )
        for m in METHODS
    ]
    seen = dict.fromkeys(estimates, Diagnostics(2400, 1800, 1.002, 0.004))
    draws = np.zeros((4, 1000, len(estimates)))
    sampling = Sampling("NUTS", tuple(estimates), draws, 0, seen, Later(dict), Later(dict))
    fits[2] = replace(fits[2], sampling=sampling)
    details = map(Later.of, (Why({}), {}, None, ()))
    return Comparison(Record(*fits, 0.95, 0, *details, **fields))


def study(label="b"):
    rng = np.random.default_rng(0)
    values = rng.normal(1, 0.1, (400, 1, 1))
    values[:7] = nan
    # The intervals' width is the same every time, but for rounding.
    estimates = np.concatenate([values, 0 * values + 0.1, values - 0.196, values + 0.196], axis=-1)
    arrays = dict.fromkeys(("mle", "wald", "map", "posterior"), estimates)
    truths, ranks = np.ones((400, 1)), np.zeros((400, 1))
    counts = {"mle: no_maximum": 7}
    return Study(Replicates("fixed", 0.95, 0, (label,), truths, arrays, ranks, counts, np.ones(1)))


def test_digits_follow_the_uncertainty():
    text = rounded(Estimate(60000.002, 0.000707107))
    assert (text.value, text.error) == ("60000.00200", "0.00071")
    assert number(3e-15, 6.3e-16) == "3.00e-15"
    assert (number(0, 43), number(0.3, 43)) == ("0", "0.3")
    assert number(-1e-9, 0.5) == "0.00"
    assert rounded(Estimate(2, nan, 1.0256, 40)).low == "1.03"


@given(st.floats(allow_nan=False, min_value=-1e300, max_value=1e300), st.floats(1e-300, 1e300))
def test_rounding_loses_little_of_the_uncertainty(value, uncertainty):
    assert float(number(value, uncertainty)) == pytest.approx(value, 2e-15, 0.051 * uncertainty)


@pytest.mark.parametrize("name", ["b", "a_rather_long_name_for_a_slope[of something]", "速度" * 9])
@pytest.mark.parametrize("scale", [1e-30, 1, 1e35])
@pytest.mark.parametrize("offset", [0, -1e11])
def test_text_fits_80_columns_with_every_number_whole(name, scale, offset):
    numbers = [scale * x for x in (offset + 0.4, 0.155, offset + 0.146, offset + 0.7)]
    estimate = Estimate(*numbers, "equal-tailed")
    text = str(comparison(estimate, name))
    assert max(map(len, text.splitlines())) <= 80
    assert name in text
    assert all(part in text for part in vars(rounded(estimate)).values())
    assert all(part in text for part in ("2,400", "1,800", "1.002"))


def test_frame_is_unrounded_and_takes_long_arrays_on_request():
    fitted = Variable("fitted", "derived", ("row",), ((0, 1, 2),), long=True)
    result = comparison(others=[fitted], exact={("mle", "b"): Estimate(0.4)})
    table = result.table()
    assert list(table.index) == [(method, "b") for method in METHODS]
    assert table.loc[("mle", "b"), ["error", "exact_value"]].tolist() == [0.154919, 0.4]
    assert table.loc[("posterior", "b"), "ess_tail"] == 1800
    assert result.table(long=True).loc[("map", "fitted[2]"), "value"] == 0.4
    assert "fitted" not in str(result)


def test_exact_answers_stand_beside_the_computed_ones():
    assert re.search(r"MLE +0.40 +0.42 ", str(comparison(exact={("mle", "b"): Estimate(0.42)})))
    with_interval = comparison(exact={("mle", "b"): Estimate(0.42, nan, 0.1, 0.8)})
    assert re.search(r"MLE .*\n +exact +0.42 +\[0.10, 0.80\]", str(with_interval))


def test_latent_entries_are_summarised_in_print_and_kept_in_exports():
    result = comparison(others=[Variable("u", "latent", ("g",), (tuple(range(3000)),))])
    assert "u has 3,000 latent entries" in str(result)
    assert len(str(result).splitlines()) < 20
    assert "posterior,u[2999]," in result.export("csv")


@pytest.mark.parametrize("form", ["table", "csv", "json", "markdown", "latex", "html"])
def test_findings_show_in_every_form(form):
    result = comparison(findings=[Finding("multimodal", ("b",), "Two peaks.", "map")])
    assert "multimodal" in (result._repr_html_() if form == "html" else result.export(form))


def test_a_finding_shared_by_mle_and_map_is_said_once():
    findings = [
        Finding("at_boundary", ("b",), f"The {method.upper()} of b is on the edge.", method)
        for method in ("mle", "map")
    ]
    text = str(comparison(findings=findings))
    assert text.count("on the edge") == 1
    assert "at_boundary (MLE, MAP)" in text


def test_json_is_strict():
    text = comparison(Estimate(inf, nan, 0.3, inf, "profile")).export("json")
    row = json.loads(text, parse_constant=pytest.fail)["table"][0]
    assert (row["value"], row["error"], row["low"]) == ("Infinity", None, 0.3)


@pytest.mark.parametrize("result", [comparison(name=HOSTILE), study(HOSTILE)], ids=["one", "many"])
def test_a_users_label_stays_text(result):
    assert HOSTILE in str(result)
    assert "<b>" not in result._repr_html_()
    assert list(csv.reader(io.StringIO(result.export("csv"))))[1][1] == f"'{HOSTILE}"
    tokens = MarkdownIt().enable("table").parse(result.export("markdown"))
    inline = [[(c.type, c.content) for c in token.children] for token in tokens if token.children]
    assert [("text", HOSTILE)] in inline
    latex = result.export("latex")
    assert r"\& \$x\$ 5\% \textbackslash{}input\{" in latex
    assert "\\input" not in latex


def test_negative_numbers_stay_numbers_and_labels_cannot_drive_a_terminal():
    result = comparison(Estimate(-3e-15, 1e-15, -inf, -1e-15, "wald"), "a\x1b[2Jb")
    assert ",-3e-15," in result.export("csv")
    assert r"$-3.0\times10^{-15}$" in result.export("latex")
    assert "\x1b" not in str(result)


def test_study_shows_errors_failures_and_wald_intervals():
    text = str(study())
    assert re.search(r"MLE +\S+ ± 0.005 .* 0.392 +9\d.\d ± 1.\d +7\n +MLE, Wald", text)
    assert "no_maximum (MLE): in 7 of 400" in text
    assert max(map(len, text.splitlines())) <= 80


def test_export_writes_a_file_and_refuses_an_unknown_format(tmp_path):
    path = tmp_path / "table.tex"
    assert comparison().export("latex", path) == path.read_text(encoding="utf-8")
    with pytest.raises(InputError, match="format must be one of"):
        comparison().export("xml")


def test_written_file_has_the_usual_permissions(tmp_path):
    (tmp_path / "usual").touch()
    written = write_atomically(tmp_path / "new", "")
    assert written.stat().st_mode == (tmp_path / "usual").stat().st_mode


@pytest.mark.parametrize(("name", "cause"), [("", "is a folder"), ("no/page", "does not exist")])
def test_impossible_destinations_are_refused(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        write_atomically(tmp_path / name, "")


def test_latex_sets_symbols_as_mathematics_and_keeps_other_characters():
    latex = comparison(name="ϕ₀≥β̂ 速--").export("latex")
    assert r"$\phi$\textsubscript{0}$\geq$$\hat{\mbox{$\beta$}}$ \bvmchar{速}{901F}-{}-" in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")
@pytest.mark.parametrize("options", ["10pt", "12pt"])
def test_latex_compiles_and_stays_within_the_page(tmp_path, options):
    codes = [*range(0x21, 0x460), *range(0x1E00, 0x2320), *range(0xFB00, 0xFB07), 0x1F600, 0x1D6FD]
    finding = Finding("multimodal", (), " ".join(f"a{chr(code)}" for code in codes), "map")
    many = Variable("u", "parameter", ("g",), (tuple(range(30)),))
    huge = Estimate(-1.234567e35, 1.2e24, -1.3e35, -1.1e35, "equal-tailed")
    results = [
        comparison(name="ϕ₀ ≥ x̄ café Ωm² 速度"),
        comparison(name=HOSTILE, findings=[finding]),
        comparison(huge, "W" * 90, [Finding("multimodal", (), "W" * 90, "map")]),
        comparison(others=[many]),
        study(),
        study("a_rather_long_name_for_a_slope[of something]"),
    ]
    body = "\n".join(result.export("latex") for result in results)
    document = rf"\documentclass[{options}]{{article}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "table.tex").write_text(document, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "table.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    log = (tmp_path / "table.log").read_text(encoding="latin-1")
    assert re.findall(r"^(?:!|Overfull|Missing character).*", log, re.M) == []
    assert done.returncode == 0
