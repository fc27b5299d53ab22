"""The forward and backward passes over a chain of discrete variables.

A cube holds each link's log weights, as (link, this state, the next state).
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, depth_first_order

from bayes_vs_mle.numerics import Matrix, Vector, kernel


def path_order(neighbours: sparse.csr_array) -> Vector | None:
    """The nodes of a graph, path after path; None unless it is made of paths."""
    size, (count, labels) = neighbours.shape[0], connected_components(neighbours, directed=False)
    degrees = np.diff(neighbours.indptr) - (neighbours.diagonal() != 0)
    if degrees.max() > 2 or degrees.sum() != 2 * (size - count):
        return None
    ends = np.flatnonzero(degrees < 2)
    firsts = ends[np.unique(labels[ends], return_index=True)[1]]
    root = sparse.csr_array((np.ones(count, bool), (np.zeros(count, int), firsts)), (1, size))
    joined = sparse.block_array([[neighbours, root.T], [root, None]], format="csr")
    return depth_first_order(joined, size, return_predecessors=False)[1:]


@kernel
def forward(cube: np.ndarray, highest: bool) -> Matrix:
    """For each place and state, the log weight of all paths that end there, or of the `highest`."""
    links, count = cube.shape[0], cube.shape[1]
    logs = np.zeros((links + 1, count))
    for link in range(links):
        for after in range(count):
            top, total = -np.inf, 0.0
            for before in range(count):
                top = max(top, logs[link, before] + cube[link, before, after])
            if not highest and top > -np.inf:
                for before in range(count):
                    total += np.exp(logs[link, before] + cube[link, before, after] - top)
                top += np.log(total)
            logs[link + 1, after] = top
    return logs


@kernel
def backward(cube: np.ndarray, logs: Matrix) -> np.ndarray:
    """The probability of each link's pairs of states. The last place is in its first state."""
    links, count = cube.shape[0], cube.shape[1]
    pairs, shares = np.zeros(cube.shape), np.zeros(logs.shape)
    shares[links, 0] = 1.0
    for link in range(links - 1, -1, -1):
        for after in range(count):
            for before in range(count if shares[link + 1, after] > 0 else 0):
                odds = logs[link, before] + cube[link, before, after] - logs[link + 1, after]
                pairs[link, before, after] = shares[link + 1, after] * np.exp(odds)
                shares[link, before] += pairs[link, before, after]
    return pairs


@kernel
def traced(cube: np.ndarray, logs: Matrix, noise: Matrix) -> Vector:
    """The best state at each place, from the last backwards. Gumbel `noise` makes it a draw."""
    states = np.zeros(len(logs), np.int64)
    for link in range(len(cube) - 1, -1, -1):
        top = -np.inf
        for state in range(cube.shape[1]):
            value = logs[link, state] + cube[link, state, states[link + 1]] + noise[link, state]
            if value > top:
                top = value
                states[link] = state
    return states[:-1]
