"""Sparse factors and colourings, against dense linear algebra."""

import numpy as np
import pytest
from scipy import sparse

from bayes_vs_mle.numerics import TooLargeError, cholesky, colouring
from bayes_vs_mle.numerics.normal_equations import DenseEquations
from bayes_vs_mle.numerics.sparse_equations import SparseEquations


def indicators(rng, rows, *levels):
    return sparse.hstack(
        [sparse.eye_array(n, format="csr")[rng.integers(n, size=rows)] for n in levels]
    )


def differences(size):
    return sparse.eye_array(size - 1, size) - sparse.eye_array(size - 1, size, k=1)


def problem(kind, rng):
    if kind == "constrained walk":  # It is singular without its one long row.
        design = sparse.vstack([differences(260), np.ones((1, 260))])
    elif kind == "grid":
        steps, same = differences(15), sparse.eye_array(15)
        design = sparse.vstack(
            [sparse.kron(steps, same), sparse.kron(same, steps), sparse.eye(225)]
        )
    else:
        design = indicators(rng, 400, *{"groups": [50], "crossed": [90, 40, 3]}[kind])
        design = sparse.vstack([design, sparse.eye_array(design.shape[1])])
    design = sparse.csr_array(design).sorted_indices()
    design.eliminate_zeros()
    if kind != "constrained walk":
        design.data *= rng.uniform(0.5, 2, design.nnz)
    rows = design.shape[0]
    beside = 0.2 * (np.arange(rows - 1) < 40) * (np.arange(rows - 1) % 2)
    weights = sparse.diags_array(
        [beside, rng.uniform(1, 2, rows), beside], offsets=[-1, 0, 1]
    ).tocsr()
    weights.eliminate_zeros()
    return design, weights


@pytest.mark.parametrize("equations", [DenseEquations, SparseEquations])
@pytest.mark.parametrize("kind", ["groups", "crossed", "grid", "constrained walk"])
def test_a_factor_matches_dense_algebra(equations, kind):
    rng = np.random.default_rng(0)
    design, weights = problem(kind, rng)
    factor = equations(design, weights).factor(design.data, weights.data)
    a, v = design.toarray(), weights.toarray()
    inverse = np.linalg.inv(a.T @ v @ a)
    assert factor.log_determinant == pytest.approx(-np.linalg.slogdet(inverse)[1], abs=1e-8)
    root = np.transpose([factor.root(unit) for unit in np.eye(len(inverse))])
    np.testing.assert_allclose(root @ root.T, inverse, atol=1e-8)
    vector = rng.normal(size=len(inverse))
    np.testing.assert_allclose(factor.transposed_root(vector), root.T @ vector, atol=1e-8)
    of_weights, of_design = factor.derivatives()
    np.testing.assert_allclose(of_weights, (a @ inverse @ a.T)[weights.nonzero()], atol=1e-8)
    np.testing.assert_allclose(of_design, (2 * v @ a @ inverse)[design.nonzero()], atol=1e-8)
    rows = sparse.vstack([design, sparse.random_array((9, len(inverse)), density=0.1, rng=rng)])
    expected = np.einsum("ri,ri->r", rows @ inverse, rows.toarray())
    np.testing.assert_allclose(factor.variances(sparse.csr_array(rows)), expected, atol=1e-8)


@pytest.mark.parametrize("equations", [DenseEquations, SparseEquations])
def test_an_indefinite_matrix_has_no_factor(equations):
    design, weights = problem("crossed", np.random.default_rng(0))
    assert equations(design, weights).factor(design.data, weights.data - 1.5) is None


def test_a_factor_that_would_fill_memory_is_refused(monkeypatch):
    monkeypatch.setattr(cholesky, "MOST_ENTRIES", 10_000)
    design = sparse.csr_array(indicators(np.random.default_rng(0), 5000, 400, 400))
    with pytest.raises(TooLargeError):
        SparseEquations(design, sparse.eye_array(5000, format="csr"))


@pytest.mark.parametrize("size", [30, 3000])
@pytest.mark.parametrize("symmetric", [False, True])
def test_a_colouring_recovers_every_entry(size, symmetric):
    matrix = sparse.random_array((size, size), density=3 / size, rng=0) + sparse.eye_array(size)
    matrix = sparse.csr_array(matrix + matrix.T * symmetric).sorted_indices()
    found = colouring(matrix != 0, symmetric)
    np.testing.assert_array_equal(found.entries((matrix @ found.seeds.T).T), matrix.data)


def test_an_arrow_needs_two_colours():
    arrow = np.eye(200, dtype=bool)
    arrow[0] = arrow[:, 0] = True
    assert colouring(sparse.csr_array(arrow), symmetric=True).count == 2
