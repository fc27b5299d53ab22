"""Figures and pages: every kind draws, names stay text, and the sentences follow the numbers."""

import io
import re
from dataclasses import replace
from html.parser import HTMLParser
from urllib.parse import unquote
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pymc as pm
import pytest
from matplotlib.figure import Figure
from scipy import stats

import bayes_vs_mle as bvm
from bayes_vs_mle import exhibits
from bayes_vs_mle.catalogue.gallery import build_gallery
from bayes_vs_mle.inputs import Column, Number
from bayes_vs_mle.report import page
from bayes_vs_mle.report.figures import marks
from bayes_vs_mle.report.figures.style import KEYS
from bayes_vs_mle.report.verdict import verdict

HOSTILE = ["<script>alert(1)</script>", r"$x$ \frac{$", "a_b%", '"><img src=x>&amp;']
KINDS = [
    "marginals",
    "data",
    "prior",
    "surface",
    "corner",
    "why",
    "forest",
    "diagnostics",
    "predictive",
]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source, self.tags, self.text = path.read_text("utf-8"), [], ""
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def named(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]

    @property
    def pictures(self):
        sources = [image["src"].removeprefix("data:image/svg+xml,") for image in self.named("img")]
        return [ElementTree.fromstring(unquote(source)) for source in sources]


def drawn(figure):
    assert isinstance(figure, Figure)
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    assert all(axes.has_data() for axes in figure.axes)
    return figure


def build(values, scale):
    with pm.Model(coords={"group": HOSTILE}) as model:
        mean = pm.Normal("$m$", 0, pm.Data("scale", scale), dims="group")
        pm.Normal("<y>$", mean, 1, observed=pm.Data("values", values))
    return model


PROBLEM = bvm.Problem(
    "hostile",
    build,
    title="<b>Title</b>",
    story="A story of the defaults.",
    credit="A credit for the defaults.",
    accepts={"values": Column([4.0, 0.5, -1, 2]), "scale": Number(1, positive=True)},
    prior_note="Normal(0, {scale:g}).",
    slide="scale",
    slide_over=(1, 3),
    exhibits=[
        exhibits.Paths("<i>Paths</i>"),
        exhibits.AlongSlider("Along", label="$m$[a_b%]", references={"$r$": lambda scale: scale}),
        exhibits.AlongSlider("Absent", label="nothing"),
    ],
    exercises=[("<q>?", "<a>.")],
)


@pytest.fixture(scope="module")
def result():
    return bvm.compare(PROBLEM)


@pytest.fixture(scope="module")
def study():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("$m$"), 1, observed=[0.3])
    return bvm.repeat(model, truth="prior", repeats=20)


@pytest.fixture(scope="module")
def written(result, tmp_path_factory):
    return Page(result.report(tmp_path_factory.mktemp("page") / "page.html"))


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_figure_draws_and_leaves_matplotlib_alone(result, kind):
    before = dict(matplotlib.rcParams.copy())
    drawn(result.plot(kind, list(result.mle)[:2]))
    assert dict(matplotlib.rcParams.copy()) == before


def test_the_default_figure_draws_the_likelihood_and_the_normal_approximation(result):
    label = f"$m$[{HOSTILE[0]}]"
    (axes,) = result.plot(labels=label).axes
    for method, centre, width in (("mle", 4, 1), ("map", 2, 0.5**0.5)):
        lines = [line for line in axes.lines if line.get_color() == KEYS[method].colour]
        x, y = lines[0].get_data()
        np.testing.assert_allclose(y, np.exp(-(((x - centre) / width) ** 2) / 2), atol=1e-3)


@pytest.mark.parametrize("kind", ["ladder", "distributions", "coverage", "ranks"])
def test_every_kind_of_study_figure_draws(study, kind):
    drawn(study.plot(kind))


def test_sweeps_series_and_resampled_errors_draw():
    problem = bvm.get_problem("weighted-mean", size=6)
    cheap = {"repeats": 10, "methods": ["mle"], "profile": False}
    drawn(bvm.error_curve(problem, [2, 8], **cheap).plot())
    drawn(bvm.coverage_curve(problem, "mu", [0, 1], **cheap).plot())
    drawn(bvm.sweep(problem, "size", [2, 4]).plot())
    drawn(bvm.compare(problem).plot_errors({"jackknife": bvm.bootstrap(problem, "jackknife")}))


def test_unknown_kinds_and_labels_are_named(result):
    with pytest.raises(bvm.InputError, match="marginals, data"):
        result.plot("pie")
    with pytest.raises(bvm.InputError, match="no 'z' to plot"):
        result.plot(labels="z")


def test_names_stay_text(written):
    assert len(written.named("script")) == 1
    assert not written.named("b") + written.named("q") + written.named("a")
    in_figures = " ".join(text for picture in written.pictures for text in picture.itertext())
    for name in HOSTILE:
        assert name in written.text
    for name in ("<script>", r"$x$ \frac{$", "a_b%", "<y>$"):
        assert name in in_figures


def test_the_page_is_small_self_contained_and_described(written):
    assert len(written.source.encode()) < 1_500_000
    addresses = [a[key] for _, a in written.tags for key in ("src", "href") if key in a]
    assert all(address.startswith("data:") for address in addresses)
    assert not re.search(r"@import|url\(\s*['\"]?(http|//)", written.source)
    assert all(image["alt"] for image in written.named("img"))


def test_the_page_keeps_its_order_and_says_what_it_left_out(written):
    order = [section["id"] for section in written.named("section") if "id" in section]
    assert (
        " ".join(order) == "verdict data model answers prior why slider exercises checks reproduce"
    )
    assert "“Absent” is left out: the model has no 'nothing'." in written.text


def test_a_loaded_comparison_writes_the_same_page(result, written, tmp_path):
    loaded = bvm.load(result.save(tmp_path / "saved.nc"))
    assert Page(loaded.report(tmp_path / "loaded.html")).source == written.source


def test_a_failure_leaves_the_old_page_whole(result, tmp_path, monkeypatch):
    path = tmp_path / "page.html"
    path.write_text("old")

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(page, "comparison_page", lambda *_: "new")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(bvm.InputError, match="No space left"):
        result.report(path)
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("page.html", "old")]


def test_a_study_has_its_own_page(study, tmp_path):
    text = Page(study.report(tmp_path / "study.html")).text
    assert "20 simulated experiments, each with a truth drawn from the prior." in text


def test_words_about_the_defaults_go_when_the_inputs_change():
    assert PROBLEM.texts.story
    other_prior = PROBLEM.with_inputs(scale=2).texts
    assert (other_prior.story, other_prior.exercises) == ("", ())
    assert (other_prior.credit, other_prior.priors) == (PROBLEM.credit, "Normal(0, 2).")
    assert not PROBLEM.with_inputs(values=[1, 2, 3, 4]).texts.credit


def test_the_verdict_follows_the_numbers(result):
    headline, pull = verdict(result.record)[:2]
    assert headline == "The three methods disagree."
    widths = float(re.search(rf"{re.escape(HOSTILE[0])}\] \(([\d.]+) posterior", pull)[1])
    assert widths == pytest.approx(2 / 0.5**0.5, rel=0.1)
    agreed = bvm.compare(bvm.get_problem("weighted-mean")).record
    assert verdict(agreed)[0] == "The three methods agree."


def test_an_infinite_estimate_is_an_open_arrow_and_never_a_point():
    axes = Figure().add_subplot(xlim=(0, 5))
    marks.interval(axes, 0, bvm.Estimate(np.inf, np.nan, 1, np.inf), KEYS["mle"])
    bar, arrow = axes.lines
    assert list(bar.get_xdata()) == [1, 5]
    assert (arrow.get_marker(), arrow.get_markerfacecolor()) == (">", "white")


def test_a_heavy_tail_neither_spills_over_its_bound_nor_flattens_the_peak():
    draws = stats.pareto(1).rvs(4000, random_state=0)
    grid, heights = marks.smoothed(draws, (0, 12))
    assert grid.min() >= 1
    assert np.interp([2, 4], grid, heights) == pytest.approx([1 / 4, 1 / 16], rel=0.25)


def test_a_model_with_no_posterior_still_gets_a_page(tmp_path):
    with pm.Model() as model:
        pm.Uniform("wait", 0, pm.HalfFlat("tau"), observed=[1.0])
    result = bvm.compare(model)
    assert "The posterior does not exist" in Page(result.report(tmp_path / "page.html")).text
    with pytest.raises(bvm.InputError, match="nothing for a figure"):
        result.plot("diagnostics")


def test_large_data_go_without_the_slider():
    problem = bvm.get_problem("weighted-mean", size=6000)
    lesson = bvm.compare(replace(problem, exhibits=())).record.lesson.value
    assert lesson.slider is None
    assert "left out" in lesson.omitted[0]


def test_the_gallery_indexes_its_pages(tmp_path):
    index = Page(build_gallery(tmp_path / "out", ["robust-line"]))
    assert [link["href"] for link in index.named("a")] == ["robust-line.html"]
    assert "(robust-line.html)" in (tmp_path / "out" / "README.md").read_text("utf-8")
    assert "Three costs, three lines" in Page(tmp_path / "out" / "robust-line.html").text
