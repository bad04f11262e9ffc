"""The subproblems of the sparse face model: trees, point distribution cliques and straight lines.

Each takes `unary` (node, label) and `points` (node, label, 2), and writes its nodes' `labels`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.jit import kernel, step

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
MOST_SWEEPS = 20


@kernel
def fill_pair_costs(
    points: Floats, edges: Indices, means: Floats, precisions: Floats, costs: Floats
) -> None:
    """Eq. 7.3, as (edge, the child's label, the parent's label)."""
    for e in range(len(edges)):
        parent, child, p = points[edges[e, 0]], points[edges[e, 1]], precisions[e]
        xx, xy, yy = p[0, 0], 2 * p[0, 1], p[1, 1]
        for b in range(len(child)):
            to_x, to_y = child[b, 0] - means[e, 0], child[b, 1] - means[e, 1]
            for a in range(len(parent)):
                x, y = to_x - parent[a, 0], to_y - parent[a, 1]
                costs[e, b, a] = xx * x * x + xy * x * y + yy * y * y


@kernel
def solve_tree(
    edges: Indices, costs: Floats, beliefs: Floats, message: Floats, labels: Indices
) -> float:
    """Exactly, by min-sum. `beliefs` begin as the unary costs, and are used up."""
    count = beliefs.shape[1]
    for e in range(len(edges) - 1, -1, -1):
        for a in range(count):
            message[a] = np.inf
        for b in range(count):
            belief, row = beliefs[edges[e, 1], b], costs[e, b]
            for a in range(count):
                total = belief + row[a]
                message[a] = total if total < message[a] else message[a]
        for a in range(count):
            beliefs[edges[e, 0], a] += message[a]

    root = edges[0, 0]
    labels[root] = beliefs[root].argmin()
    for e in range(len(edges)):
        child, chosen = edges[e, 1], labels[edges[e, 0]]
        for b in range(count):
            message[b] = beliefs[child, b] + costs[e, b, chosen]
        labels[child] = message.argmin()
    return float(beliefs[root, labels[root]])


def bends(first: Floats, middle: Floats, last: Floats) -> Any:
    """The squared distance of the middle point (2, ...) from the line through the others."""
    x, y = last[0] - first[0], last[1] - first[1]
    area = x * (middle[1] - first[1]) - y * (middle[0] - first[0])
    return area * area / np.maximum(x * x + y * y, 1.0)


bend = step(bends)


@kernel
def solve_line(
    nodes: Indices, weight: float, points: Floats, unary: Floats, labels: Indices
) -> float:
    """Exactly: every triplet is tried that its unary costs alone do not rule out."""
    first, middle, last = nodes[0], nodes[1], nodes[2]
    a, b, c = unary[first].argmin(), unary[middle].argmin(), unary[last].argmin()
    labels[first], labels[middle], labels[last], least_middle = a, b, c, unary[middle, b]
    best = unary[first, a] + unary[last, c] + least_middle
    best += weight * bend(points[first, a], points[middle, b], points[last, c])
    for a in range(unary.shape[1]):
        for c in range(unary.shape[1]):
            ends = unary[first, a] + unary[last, c]
            if ends + least_middle < best:
                for b in range(unary.shape[1]):
                    total = ends + unary[middle, b]
                    total += weight * bend(points[first, a], points[middle, b], points[last, c])
                    if total < best:
                        best, labels[first], labels[middle], labels[last] = total, a, b, c
    return float(best)


@kernel
def solve_clique(
    nodes: Indices, mean: Floats, precision: Floats, points: Floats, unary: Floats, labels: Indices
) -> float:
    """Eq. 7.22: a local minimum, by iterated conditional modes from the given `labels`."""
    total = 0.0
    for _ in range(MOST_SWEEPS):
        changed, total = False, 0.0
        for n in range(len(nodes)):
            node, pull_x, pull_y = nodes[n], 0.0, 0.0
            for k in range(2 * len(nodes)):
                if k // 2 != n:
                    other = (
                        points[nodes[k // 2], labels[nodes[k // 2]], k % 2] - mean[k // 2, k % 2]
                    )
                    pull_x += precision[2 * n, k] * other
                    pull_y += precision[2 * n + 1, k] * other
            best, share, before = np.inf, 0.0, labels[node]
            for a in range(unary.shape[1]):
                x, y = points[node, a, 0] - mean[n, 0], points[node, a, 1] - mean[n, 1]
                own = unary[node, a] + 2 * precision[2 * n, 2 * n + 1] * x * y
                own += precision[2 * n, 2 * n] * x * x + precision[2 * n + 1, 2 * n + 1] * y * y
                shared = pull_x * x + pull_y * y
                if own + 2 * shared < best:
                    best, share, labels[node] = own + 2 * shared, own + shared, a
            changed, total = changed or labels[node] != before, total + share
        if not changed:
            break
    return total
