"""Seeded random PyMC models: priors, an expression of them and of covariates, and a likelihood."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import scipy.sparse
from pymc.distributions.transforms import ordered
from pytensor.graph.replace import graph_replace

import bayes_vs_mle as bvm

# On both sides of the sizes at which counts are looked up, QR is used and rows are merged.
ROWS = (1, 2, 3, 7, 7, 12, 12, 40, 99, 101, 299, 301, 999, 1001, 1001)
PYTHON = pytensor.compile.Mode("py", "fast_compile")
GROUPS = 3
RING = 1 - np.eye(GROUPS)


def positive(x):
    return 0.2 + pt.softplus(x)


def chance(x):
    return 0.02 + 0.96 * pt.sigmoid(x)


def two_by_two(a, b):
    return pt.stack([[2 + a**2, pt.tanh(b)], [pt.tanh(b), 1.5]])


# Each takes the builder and a name.
SCALARS = {
    "Normal": lambda m, n: pm.Normal(n, 0.3, 1),
    "StudentT": lambda m, n: pm.StudentT(n, nu=9, mu=0, sigma=0.7),
    "Laplace": lambda m, n: pm.Laplace(n, 0.1, 0.5),
    "Logistic": lambda m, n: pm.Logistic(n, 0, 0.5),
    "HalfNormal": lambda m, n: pm.HalfNormal(n, 1),
    "Gamma": lambda m, n: pm.Gamma(n, 3, 3),
    "LogNormal": lambda m, n: pm.LogNormal(n, 0, 0.4),
    "Beta": lambda m, n: pm.Beta(n, 2, 3),
    "Uniform": lambda m, n: pm.Uniform(n, m.held(-1.0), m.held(2.0)),
    "Triangular": lambda m, n: pm.Triangular(n, -1, 2, 0.5),
    "Pareto": lambda m, n: pm.Pareto(n, 6, 0.5),
    "VonMises": lambda m, n: pm.VonMises(n, 0.2, 3),
    "open above": lambda m, n: pm.TruncatedNormal(n, 0.5, 1, lower=0, upper=m.held(np.inf)),
    "moving bounds": lambda m, n: pm.Uniform(n, (low := m.scalar()), low + 1.5),
    "moving and open": lambda m, n: pm.TruncatedNormal(
        n, (low := m.scalar()), 1, lower=low - 0.5, upper=m.held(np.inf)
    ),
    "Truncated": lambda m, n: pm.Truncated(n, pm.Logistic.dist(0, 1), lower=-1, upper=2),
    "Mixture": lambda m, n: pm.NormalMixture(n, [0.4, 0.6], [-1, 1], 0.5),
    "Binomial": lambda m, n: pm.Binomial(n, 3, 0.4),
    "Bernoulli": lambda m, n: pm.Bernoulli(n, 0.4),
}
VECTORS = {
    "Normal": lambda m, n: pm.Normal(n, 0, 1, shape=GROUPS),
    "Exponential": lambda m, n: pm.Exponential(n, [1, 2, 3]),
    "Dirichlet": lambda m, n: pm.Dirichlet(n, [2, 3, 4]),
    "ZeroSumNormal": lambda m, n: pm.ZeroSumNormal(n, shape=GROUPS),
    "ordered": lambda m, n: pm.Normal(n, [-3, 0, 3], 0.4, transform=ordered),
    "mixed bounds": lambda m, n: pm.TruncatedNormal(
        n, (c := m.scalar()), 1, lower=c - np.array([1, np.inf, np.inf]), upper=c + np.array([1, 1, np.inf])
    ),
    "effects": lambda m, n: pm.Normal(n, m.scalar(), pm.HalfNormal(m.name()), shape=GROUPS),
    "effects, any scale": lambda m, n: pm.Normal(n, 0, pm.Normal(m.name(), 1, 0.3), shape=GROUPS),
    "positive effects": lambda m, n: pm.Gamma(n, 4, 2 + pm.Gamma(m.name(), 3, 3), shape=GROUPS),
    "correlated": lambda m, n: pm.MvNormal(
        n, np.zeros(GROUPS), np.eye(GROUPS) + pm.Uniform(m.name(), -0.45, 0.9) * RING
    ),
    "LKJ": lambda m, n: pm.MvNormal(
        n,
        np.zeros(GROUPS),
        chol=pm.LKJCholeskyCov(m.name(), n=GROUPS, eta=3, sd_dist=pm.Gamma.dist(5, 5))[0],
    ),
    "walk": lambda m, n: pm.GaussianRandomWalk(
        n, 0, pm.Gamma(m.name(), 3, 6), init_dist=pm.Normal.dist(), shape=GROUPS
    ),
    "AR": lambda m, n: pm.AR(
        n, pm.Uniform(m.name(), -1, 1, shape=1), 0.5, init_dist=pm.Normal.dist(), shape=GROUPS
    ),
}  # fmt: skip

# Each takes the builder, and asks it for operands that have one entry, or one for each row.
OPERATIONS = {
    "add": lambda m: m.term() + m.term(),
    "subtract": lambda m: m.term() - m.term(),
    "multiply": lambda m: m.term() * m.term(),
    "slope": lambda m: m.scalar() * m.column(),
    "divide": lambda m: m.term() / (1 + m.term() ** 2),
    "power": lambda m: positive(m.term()) ** pt.tanh(m.term()),
    "many": lambda m: pt.add(*[m.term() / 8] * 4, *[m.scalar() / 8] * 4),
    "smooth": lambda m: m.pick(
        [pt.sin, pt.cos, pt.tanh, pt.arctan, pt.erf, pt.erfc, pt.sigmoid, pt.softplus, pt.arcsinh]
    )(m.term()),
    "of positives": lambda m: m.pick(
        [pt.log, pt.log1p, pt.sqrt, pt.gammaln, pt.digamma, pt.reciprocal, pt.erfcx, pt.log2, pt.i0]
    )(positive(pt.tanh(m.term()))),
    "of small ones": lambda m: m.pick([pt.exp, pt.expm1, pt.tan, pt.arcsin, pt.erfinv, pt.cosh])(
        0.9 * pt.tanh(m.term())
    ),
    "log1mexp": lambda m: pt.log1mexp(-positive(m.term())),
    "logaddexp": lambda m: pt.logaddexp(m.term(), m.term()),
    "arctan2": lambda m: pt.arctan2(m.term(), positive(m.term())),
    "abs": lambda m: abs(m.term() - 0.37),
    "extreme": lambda m: m.pick([pt.maximum, pt.minimum])(m.term(), m.term() + 0.13),
    "clip": lambda m: pt.clip(m.term(), m.term() - 0.31, m.term() + 0.11),
    "round": lambda m: m.pick([pt.floor, pt.ceil, pt.round, pt.sign, pt.trunc])(m.term() + 0.013),
    "remainder": lambda m: m.pick([pt.mod, pt.floor_divide])(m.term() + 0.013, 0.7),
    "cast": lambda m: (m.term() + 0.013).astype(m.pick(["int64", "int8", "bool"])) * m.scalar(),
    "narrow": lambda m: ((m.term() > 0.13).astype("int8") * np.int8(50) * np.int8(2)) / 50.0,
    "switch": lambda m: pt.switch(m.test(), m.term(), m.term()),
    "same on both sides": lambda m: pt.switch(
        m.test(), -pt.log(positive(m.term())), -pt.log(positive(m.term()))
    ),
    "one slope a side": lambda m: (z := m.term() - 0.13) * pt.switch(z > 0, 0.3, m.scalar()),
    "ifelse": lambda m: pytensor.ifelse(m.scalar() > 0.13, m.rows(), m.rows()),
    "infinite data": lambda m: pt.switch(
        m.pick([pt.isinf, pt.isneginf, lambda x: pt.eq(pt.exp(x), 0)])(x := m.with_infinities()),
        m.term(),
        m.scalar() * pt.maximum(x, -1),
    ),
    "zero exposure": lambda m: pt.exp(pt.tanh(m.term()) + m.with_infinities() / 3),
    "complex": lambda m: m.pick([pt.abs, pt.real, pt.imag, pt.angle])(
        1 / (1 + 1j * m.pick([m.term, m.column])())
    ) * m.scalar(),
    "group": lambda m: m.vector()[m.index()],
    "design": lambda m: m.design((GROUPS,)) @ m.vector(),
    "three axes": lambda m: (m.design((2, GROUPS)) @ m.vector()).sum(1),
    "sparse": lambda m: pytensor.sparse.structured_dot(m.sparse(), m.vector()[:, None])[:, 0],
    "boolean dot": lambda m: pt.dot(m.design((GROUPS,)) > 0, m.vector() > 0.13) * m.scalar(),
    "reduce": lambda m: m.pick([pt.sum, pt.prod, pt.max, pt.min, pt.mean, pt.median, pt.std])(
        m.vector()
    ),
    "along rows": lambda m: m.pick([pt.sum, pt.max, pt.logsumexp])(
        m.rows()[:, None] * m.vector(), axis=1
    ),
    "cumulate": lambda m: m.pick([pt.cumsum, pt.cumprod])(m.vector())[m.index()],
    "count": lambda m: pt.cumsum(m.vector() > 0.13)[m.index()] * m.scalar(),
    "rearrange": lambda m: m.pick(
        [pt.sort, pt.special.softmax, lambda v: v[::-1], lambda v: pt.roll(v, 1), pt.argsort]
    )(m.vector())[m.index()] * 1.0,
    "join": lambda m: pt.concatenate([m.vector(), pt.stack([m.scalar(), 0.5])])[m.index() - 3],
    "mask": lambda m: m.vector()[np.array([True, False, True])].sum(),
    "set": lambda m: m.vector()[m.pick([1, slice(1, None), [0, 2]])].set(m.scalar())[m.index()],
    "increment": lambda m: pt.zeros(GROUPS)[m.index()].inc(m.rows() / m.size)[m.index()],
    "set in integers": lambda m: pt.arange(GROUPS)[m.pick([1, [0, 2]])].set(
        3 * m.scalar() + 0.013
    )[m.index()] * m.scalar(),
    "index by value": lambda m: m.vector()[pt.argmax(m.vector())],
    "centre": lambda m: (x := m.rows()) - x.mean(),
    "solve": lambda m: pt.linalg.solve(two_by_two(m.scalar(), m.scalar()), m.vector()[:2]).sum(),
    "factor": lambda m: m.pick([pt.linalg.cholesky, pt.linalg.inv, pt.linalg.det])(
        two_by_two(m.scalar(), m.scalar())
    ).sum(),
    "kron": lambda m: pt.linalg.kron(pt.diag(m.vector()), pt.eye(2)).sum(0)[m.index()],
    "black box": lambda m: black_box(m.scalar().astype("float64")),
    "named": lambda m: pm.Deterministic(m.name(), m.term()),
}  # fmt: skip

# Each takes the builder and a predictor with one entry for each row, and gives (class, arguments).
LIKELIHOODS = {
    "Normal": lambda m, x: (pm.Normal, x, m.scale()),
    "linear": lambda m, x: (pm.Normal, m.linear(), m.scale() * m.pick([1, 1 + m.column() ** 2])),
    "linear again": lambda m, x: (pm.Normal, m.linear(), m.scale()),
    "StudentT": lambda m, x: (student, 2 + m.scale(), x, m.scale()),
    "Laplace": lambda m, x: (pm.Laplace, x, m.scale()),
    "AsymmetricLaplace": lambda m, x: (pm.AsymmetricLaplace, m.scale(), x, m.scale()),
    "Cauchy": lambda m, x: (pm.Cauchy, x, m.scale()),
    "Gumbel": lambda m, x: (pm.Gumbel, x, m.scale()),
    "SkewNormal": lambda m, x: (pm.SkewNormal, m.scalar(), x, m.scale()),
    "ExGaussian": lambda m, x: (ex_gaussian, x, m.scale(), m.scale()),
    "VonMises": lambda m, x: (pm.VonMises, pt.tanh(x), m.scale()),
    "Uniform": lambda m, x: (pm.Uniform, x - 3, x + 3 + m.scale()),
    "LogNormal": lambda m, x: (pm.LogNormal, pt.tanh(x), m.scale()),
    "Gamma": lambda m, x: (pm.Gamma, 1 + m.scale(), positive(x)),
    "Weibull": lambda m, x: (pm.Weibull, 1 + m.scale(), positive(x)),
    "Wald": lambda m, x: (pm.Wald, positive(x), m.scale()),
    "Pareto": lambda m, x: (pm.Pareto, 1 + m.scale(), positive(x)),
    "Beta": lambda m, x: (pm.Beta, 1 + positive(x), 1 + m.scale()),
    "Bernoulli": lambda m, x: (pm.Bernoulli, pt.sigmoid(x)),
    "probit": lambda m, x: (pm.Bernoulli, pm.math.invprobit(pt.tanh(x))),
    "Binomial": lambda m, x: (pm.Binomial, 6, chance(x)),
    "BetaBinomial": lambda m, x: (pm.BetaBinomial, positive(x), m.scale(), 6),
    "Poisson": lambda m, x: (pm.Poisson, pt.exp(2 * pt.tanh(x))),
    "Poisson, offset": lambda m, x: (pm.Poisson, pt.exp(m.scalar() + m.with_infinities())),
    "Poisson, any mean": lambda m, x: (pm.Poisson, 1.1 + pt.tanh(x) * pm.Normal(m.name(), 0.8, 0.1)),
    "NegativeBinomial": lambda m, x: (pm.NegativeBinomial, positive(x), m.scale()),
    "Geometric": lambda m, x: (pm.Geometric, chance(x)),
    "ZeroInflatedPoisson": lambda m, x: (pm.ZeroInflatedPoisson, chance(x), m.scale()),
    "HurdleGamma": lambda m, x: (pm.HurdleGamma, chance(x), 1 + m.scale(), m.scale()),
    "Categorical": lambda m, x: (pm.Categorical, pt.special.softmax(x[:, None] * m.vector(), axis=1)),
    "Multinomial": lambda m, x: (pm.Multinomial, 5, pt.special.softmax(x[:, None] * m.vector(), axis=1)),
    "OrderedProbit": lambda m, x: (pm.OrderedProbit, pt.tanh(x), pt.stack([-0.5, m.scale()])),
    "NormalMixture": lambda m, x: (pm.NormalMixture, [0.3, 0.7], pt.stack([x, -x], 1), m.scale()),
    "Censored": lambda m, x: (pm.Censored, pm.Normal.dist(x, m.scale()), -0.5, m.limits()),
    "TruncatedNormal": lambda m, x: (truncated, pt.tanh(x), m.scale(), m.limits()),
    "MvNormal": lambda m, x: (pm.MvNormal, pt.stack([x, -x], 1), two_by_two(m.scalar(), m.scalar())),
    "plate": lambda m, x: (pm.Normal, x[:, None] + m.vector(), m.scale()),
    "GaussianRandomWalk": lambda m, x: (walk, m.scalar(), m.scale(), m.size + 1),
    "CAR": lambda m, x: (car, m.vector(), m.pick([RING, scipy.sparse.csr_matrix(RING)]), chance(m.scalar())),
}  # fmt: skip


@pytensor.wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])
def black_box(x):
    return np.asarray(np.sin(x))


def student(nu, mu, sigma):
    return pm.StudentT.dist(nu, mu=mu, sigma=sigma)


def ex_gaussian(mu, sigma, nu):
    return pm.ExGaussian.dist(mu, sigma, nu=nu)


def truncated(mu, sigma, upper):
    return pm.TruncatedNormal.dist(mu, sigma, lower=-1, upper=upper)


def walk(drift, sigma, length):
    return pm.GaussianRandomWalk.dist(drift, sigma, init_dist=pm.Normal.dist(), shape=length)


def car(mu, neighbours, alpha):
    return pm.CAR.dist(mu, neighbours, alpha, 2.0)


class RandomModel:
    """`truth` holds the values that the data were drawn at, and `recipe` what was chosen."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.size, self.repeats = self.pick(ROWS), self.rng.random() < 0.5
        self.recipe, self.truth = [f"{self.size} rows"], {}
        self._known, self._names, self._depth = {"scalar": [], "vector": []}, 0, 0
        with pm.Model() as self.model:
            self._observe()
            if self.rng.random() < 0.25:
                self._add_potential()
            if self.rng.random() < 0.15:
                pm.Normal("forecast", self.scalar(), self.scale())
            self._values([])

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def choose(self, table):
        self.recipe.append(self.pick(list(table)))
        return table[self.recipe[-1]]

    def name(self):
        self._names += 1
        return f"v{self._names}"

    def held(self, value):
        return pm.Data(self.name(), value) if self.rng.random() < 0.6 else pt.as_tensor(value)

    def _parameter(self, kind, table):
        known = self._known[kind]
        if len(known) < 1 + (kind == "scalar") or (len(known) < 3 and self.rng.random() < 0.2):
            known.append(self.choose(table)(self, self.name()))
            return (
                known[-1] * np.float64(1).astype(pytensor.config.floatX)
                if "int" in known[-1].dtype
                else known[-1]
            )
        return self.pick(known).astype(pytensor.config.floatX)

    def scalar(self):
        return self._parameter("scalar", SCALARS)

    def vector(self):
        return self._parameter("vector", VECTORS)

    def scale(self):
        """Mostly positive, but some priors let it leave its range."""
        kind = self.rng.integers(5)
        if kind == 0:
            return pm.Normal(self.name(), 1, 0.25)
        return pm.Gamma(self.name(), 5, 5) if kind == 1 else positive(self.scalar())

    def _numbers(self, shape=()):
        values = self.rng.normal(size=(4 if self.repeats else self.size, *shape))
        return values[np.arange(self.size) % len(values)]

    def column(self):
        kind = self.pick(["float64"] * 4 + ["float32", "int64", "int8", "bool"])
        values = self._numbers()
        return self.held(values > 0 if kind == "bool" else (1.5 * values).astype(kind))

    def with_infinities(self):
        return self.held(np.where(np.arange(self.size) % 4 == 1, -np.inf, self._numbers()))

    def limits(self):
        return self.held(np.where(np.arange(self.size) % 2, np.inf, 1.0))

    def design(self, shape):
        return self.held(self._numbers(shape))

    def sparse(self):
        dense = np.maximum(self._numbers((GROUPS,)), 0).astype(pytensor.config.floatX)
        return pytensor.sparse.as_sparse_variable(scipy.sparse.csr_matrix(dense))

    def index(self):
        return self.held(np.arange(self.size) % GROUPS)

    def test(self):
        return self.pick([pt.lt, pt.ge])(self.pick([self.term, self.column])(), 0.13)

    def term(self):
        if self._depth and self.rng.random() < (0.45 if self._depth < 3 else 1):
            return self.scalar() * self.column() if self.rng.random() < 0.4 else self.scalar()
        self._depth += 1
        result = self.choose(OPERATIONS)(self)
        self._depth -= 1
        return result

    def rows(self):
        return pt.broadcast_to(self.term(), (self.size,)).astype(pytensor.config.floatX)

    def linear(self):
        parts = [
            lambda: self.column() * self.scalar(),
            lambda: -self.vector()[self.index()] / 2,
            lambda: pm.Deterministic(self.name(), self.design((GROUPS,)) @ self.vector()),
            lambda: (self.scalar() - self.column()) * self.column().astype("float64"),
            lambda: pt.exp(self.scalar()) * self.column()[::-1],
        ]
        return self.pick(parts)() + self.pick(parts)() + self.pick([self.scalar, self.column])()

    def _values(self, graphs):
        """`graphs` at the truth, to which a draw of each new variable is added first."""
        for rv in self.model.free_RVs:
            if rv not in self.truth:
                self.truth[rv] = self._drawn(rv)
        return [self._drawn(graph) for graph in graphs]

    def _drawn(self, graph):
        known = {rv: rv.type.make_constant(value) for rv, value in self.truth.items()}
        return pm.draw(graph_replace(graph, known, strict=False), random_seed=self.rng, mode=PYTHON)

    def _observe(self):
        kind, *arguments = self.choose(LIKELIHOODS)(self, self.rows() + self.scalar())
        dist = getattr(kind, "dist", kind)(*arguments)
        (data,) = self._values([arguments[0] + 0.3 if kind is car else dist])
        if data.size > 2 and self.size < 50 and kind is not car and self.rng.random() < 0.25:
            self.recipe.append("missing")
            hidden = np.arange(data.size).reshape(data.shape) % 17 == 1
            self.model.register_rv(dist, "y", observed=np.ma.masked_array(data, hidden))
            self.truth[self.model["y_unobserved"]] = data[hidden]
        else:
            self.model.register_rv(dist, "y", observed=self.held(data) if data.size > 1 else data)

    def _add_potential(self):
        x = self.scalar()
        margin = x - self._values([x])[0] + 0.3
        allowed = self.pick([margin > 0, pt.maximum(margin, 0) > 0, pt.ceil(margin) > 0])
        term = self.pick([pt.switch(allowed, -(x**2), -np.inf), pt.log(allowed), -abs(x), 1.5])
        self.recipe.append("Potential")
        self.pick([bvm.prior_term, bvm.likelihood_term])("term", term)
