"""Random models against PyMC's compiled log density and its draws, by every route that we have.

RANDOM_MODELS=100:2000 runs that range of seeds in place of the quick slice.
"""

import os

import numpy as np
import pymc as pm
import pytensor
import pytest
from pytensor.graph.replace import graph_replace
from random_models import PYTHON, RandomModel
from scipy import stats

from bayes_vs_mle.backend.tape import record
from bayes_vs_mle.model.reading import read_density
from bayes_vs_mle.model.verification import verify, verify_start
from bayes_vs_mle.runtime.failures import NumericalError, quietly

SEEDS = range(*map(int, os.environ.get("RANDOM_MODELS", "0:12").split(":")))
STEP = 1e-6


@pytest.fixture(params=SEEDS)
def case(request):
    precision = "float32" if request.param % 10 == 9 else "float64"
    with quietly(), pytensor.config.change_flags(floatX=precision):
        try:
            made = RandomModel(request.param)
            made.pymc = PyMC(made.model)
            made.centre = made.pymc.unconstrained(made.truth)
            usable = np.isfinite(made.pymc.logp(made.centre))
        except Exception as error:
            pytest.skip(f"PyMC cannot build or evaluate this model: {error!r:.80}")
        if not usable:
            pytest.skip("the values that were drawn are impossible")
        print(made.recipe)
        made.tolerance = 1e-6 if precision == "float64" else 1e-3
        yield made


class PyMC:
    """The model as `pm.sample` sees it: functions of one unconstrained vector."""

    def __init__(self, model):
        self.model, inputs = model, model.value_vars
        options = {"mode": PYTHON, "on_unused_input": "ignore"}
        stable = {**options, "mode": PYTHON.including("canonicalize", "stabilize")}
        self._logp = pm.compile(inputs, model.logp(), **stable)
        self._values = pm.compile(inputs, model.replace_rvs_by_values(model.free_RVs), **options)

    def unconstrained(self, values):
        model, graphs = self.model, []
        for rv in model.free_RVs:
            transform = model.rvs_to_transforms[rv]
            graphs.append(transform.forward(rv, *rv.owner.inputs) if transform else rv.copy())
        parts = pm.draw(given(graphs, values), mode=PYTHON)
        self._parts = parts = parts if isinstance(parts, list) else [parts]
        self.continuous = np.hstack([np.full(p.size, p.dtype.kind == "f") for p in parts])
        return np.hstack([part.ravel() for part in parts]).astype(float)

    def _split(self, vector):
        pieces = np.split(vector, np.cumsum([part.size for part in self._parts])[:-1])
        return [
            piece.reshape(part.shape).astype(variable.dtype)
            for piece, part, variable in zip(
                pieces, self._parts, self.model.value_vars, strict=True
            )
        ]

    def logp(self, vector):
        return finite(self._logp(*self._split(vector)))

    def values(self, vector):
        names = [rv.name for rv in self.model.free_RVs]
        return dict(zip(names, self._values(*self._split(vector)), strict=True))


def given(graphs, values):
    constants = {rv: rv.type.make_constant(np.asarray(v, rv.dtype)) for rv, v in values.items()}
    return graph_replace(graphs, constants, strict=False)


def finite(value):
    return float(value) if np.isfinite(value) else -np.inf


def value_of(function, point):
    try:
        return finite(function(point)[0])
    except NumericalError:
        return -np.inf


def probes(case):
    """The truth, and points around it that often leave the support."""
    rng, continuous = np.random.default_rng(0), case.pymc.continuous
    for spread in (0.003, 0.05, 0.3, 0.3, 1.0, 1.0):
        step = spread * rng.normal(size=len(continuous))
        yield case.centre + np.where(continuous, step, np.round(step))


def log_volume(case, density, vector):
    """Of our coordinates, for a unit volume of PyMC's."""
    length, moving = STEP * 1e6 * case.tolerance * 5, case.pymc.continuous
    columns = [
        np.subtract(*(density.point(case.pymc.values(vector + s * unit)) for s in (1, -1)))[moving]
        for unit in length * np.eye(len(vector))[moving]
    ]
    return np.linalg.slogdet(np.array(columns) / (2 * length))[1] if columns else 0.0


def assert_slope(function, point, direction, slope):
    """Unless a kink or a jump is so near that two step lengths disagree."""
    long, short = (
        (function(point + h * direction) - function(point - h * direction)) / (2 * h)
        for h in (10 * STEP, STEP)
    )
    scale = 1e-4 * (1 + np.max(np.abs(short))) + 1e-8 * np.max(np.abs(function(point)))
    if np.all(np.isfinite(slope)) and np.all(abs(long - short) < scale):
        np.testing.assert_allclose(slope, short, 0, 10 * scale)


def assert_agrees(case, density):
    objectives, rng = density.blueprint.objectives, np.random.default_rng(0)
    program = objectives.smooth("posterior")
    value, smooth = density.bound(objectives.value("posterior")), density.bound(program)
    tape = record(program, density.data, density.size, np.inf)
    constraints = density.constraints("posterior")
    # PyMC measures a simplex's volume in other units.
    offset = None if "Dirichlet" in case.recipe else 0.0
    for vector in probes(case):
        expected, point = case.pymc.logp(vector), density.point(case.pymc.values(vector))
        if not np.all((density.lower <= point) & (point <= density.upper)):
            assert expected == -np.inf
            continue
        ours = value_of(value, point)
        assert np.isfinite(ours) == np.isfinite(expected)
        for other in filter(None, (smooth, tape)):
            assert value_of(other, point) == pytest.approx(ours, 1e-9)
        for objective in ("mle", "map", "posterior"):
            verify(density, objective, [point])
        if expected == -np.inf:
            continue
        gap = ours + log_volume(case, density, vector) - expected
        offset = gap if offset is None else offset
        assert abs(gap - offset) < case.tolerance * (100 + abs(expected))
        if len(program.outputs) == 1:
            continue
        gradient = smooth(point)[1]
        direction = rng.normal(size=density.size) * ~density.integer
        assert_slope(lambda x: value_of(value, x), point, direction, gradient @ direction)
        if not np.isfinite(gradient).all():
            continue
        slack = 1e-8 * (1 + abs(gradient).max())
        if tape:
            np.testing.assert_allclose(tape(point)[1], gradient, 0, slack)
        if constraints:
            kinks, margins = density.bound(constraints.sides)(point)
            assert np.all(margins >= 0)
            frozen = density.bound(constraints.lagrangian)(point, np.sign(kinks), 0 * margins)[0]
            assert_slope(lambda x: value_of(value, x), point, direction, frozen @ direction)


def start_of(case):
    return {rv.name: value for rv, value in case.truth.items()}


def test_density_gradient_and_support(case):
    density = read_density(case.model, start=start_of(case))
    verify_start(density)
    assert_agrees(case, density)
    assert_agrees(case, density.in_form(plain=True))
    if density.latent.any():
        assert_agrees(case, density.in_form(centred=True))
    ones = {name: np.ones(shape) for name, shape in density.pointwise_shapes().items()}
    assert_agrees(case, density.with_weights(ones))

    covariates = [
        v for v in case.model.data_vars if v in density.data and v.ndim and "float" in v.dtype
    ]
    new = {v.name: v.get_value()[::-1] for v in covariates}
    swapped = density.with_data(new)
    pm.set_data(new, model=case.model)
    if swapped.allows_data():
        assert_agrees(case, swapped)


def test_simulated_data(case):
    if "CAR" in case.recipe:
        pytest.skip("PyMC cannot draw from a CAR")
    model, count = case.model, 300
    density = read_density(model, start=start_of(case))
    latent = density.roles.latent
    fixed = {rv: value for rv, value in case.truth.items() if rv not in latent}
    expected = pm.draw(given(model.observed_RVs[0], fixed), count, random_seed=1, mode=PYTHON)
    rng = np.random.default_rng(2)
    found = [y for _ in range(count) for y in density.simulate(density.start, rng).values()]
    for statistic in (lambda y: y[0], lambda y: y[-1] - y[0], np.sum):
        samples = [[statistic(np.ravel(y).astype(float)) for y in ys] for ys in (expected, found)]
        assert stats.ks_2samp(*np.round(samples, 4)).pvalue > 1e-5
