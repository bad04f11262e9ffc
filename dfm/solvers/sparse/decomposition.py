"""Subgradient dual decomposition of the sparse face model (the thesis's Table 7.1)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dfm.solvers.sparse import subproblems
from dfm.solvers.sparse.subproblems import Floats, Indices

STEP = 0.5  # of the step that would close the gap between the dual and the best primal value


class Clique(NamedTuple):
    nodes: Indices
    mean: Floats  # (node, 2)
    precision: Floats  # of (x, y, x, y, ...)


class Shape(NamedTuple):
    """The terms of the energy that concern the points' places."""

    trees: Indices  # (tree, edge, 2): parent and child, each parent before its children
    means: Floats  # (tree, edge, 2): of the child less the parent
    precisions: Floats  # (tree, edge, 2, 2)
    cliques: Sequence[Clique]
    lines: Indices  # (line, 3)
    line_weight: float


class Decomposition:
    """It keeps its multipliers and every labelling that it has seen, while the points move."""

    def __init__(self, shape: Shape, unary: Floats) -> None:
        self.shape, self.unary = shape, unary
        groups = [*shape.trees, *(clique.nodes for clique in shape.cliques), *shape.lines]
        self._member = np.array([np.isin(np.arange(len(unary)), nodes) for nodes in groups])
        self._slave, self._node = np.nonzero(self._member)
        self._share = 1 / self._member.sum(axis=0)
        self._unaries = self._member[..., None] * (unary * self._share[:, None])
        self._costs = np.empty((*shape.trees.shape[:2], *[unary.shape[1]] * 2))
        self.seen = unary.argmin(axis=1)[None]

    def solve(self, points: Floats, iterations: int) -> Indices:
        """The best labelling so far, for candidates at these `points` (node, label, 2)."""
        shape, trees = self.shape, len(self.shape.trees)
        for terms in zip(shape.trees, shape.means, shape.precisions, self._costs, strict=True):
            subproblems.fill_pair_costs(points, *terms)
        energies = self.energy(points, self.seen)
        for n in range(iterations):
            labels, dual = self._solve_subproblems(points, self.seen[energies.argmin()])
            chosen, votes = labels[self._slave, self._node], np.zeros_like(self.unary)
            np.add.at(votes, (self._node, chosen), self._share[self._node])
            proposals = np.vstack([labels[:trees], votes.argmax(axis=1)])
            self.seen = np.vstack([self.seen, proposals])
            energies = np.append(energies, self.energy(points, proposals))

            gradient = -votes[self._node]
            gradient[np.arange(len(chosen)), chosen] += 1
            size = (gradient * gradient).sum()
            if size < 1e-9:  # the subproblems agree
                break
            # Cliques are only solved locally, so the dual value may pass the primal one.
            gap = max(energies.min() - dual, 1.0)
            self._unaries[self._slave, self._node] += (
                STEP * gap / size / np.sqrt(1 + n / 4) * gradient
            )
        return np.asarray(self.seen[energies.argmin()])

    def energy(self, points: Floats, labellings: Indices) -> Floats:
        """Eq. 7.1, for each labelling."""
        shape, nodes = self.shape, np.arange(len(self.unary))
        placed, total = points[nodes, labellings], self.unary[nodes, labellings].sum(axis=1)
        apart = placed[:, shape.trees[..., 1]] - placed[:, shape.trees[..., 0]] - shape.means
        total += np.einsum("ntei,teij,ntej->n", apart, shape.precisions, apart)
        for clique in shape.cliques:
            off = (placed[:, clique.nodes] - clique.mean).reshape(len(placed), -1)
            total += np.einsum("ni,ij,nj->n", off, clique.precision, off)
        first, middle, last = (placed[:, shape.lines[:, n]].T for n in range(3))
        return np.asarray(
            total + shape.line_weight * subproblems.bends(first, middle, last).sum(axis=0)
        )

    def _solve_subproblems(self, points: Floats, start: Indices) -> tuple[Indices, float]:
        shape, labels = self.shape, np.tile(start, (len(self._member), 1))
        each, message, dual = (
            zip(self._unaries, labels, strict=True),
            np.empty(points.shape[1]),
            0.0,
        )
        for edges, costs, (unary, own) in zip(shape.trees, self._costs, each, strict=False):
            dual += subproblems.solve_tree(edges, costs, unary.copy(), message, own)
        for clique, (unary, own) in zip(shape.cliques, each, strict=False):
            dual += subproblems.solve_clique(*clique, points, unary, own)
        for nodes, (unary, own) in zip(shape.lines, each, strict=True):
            dual += subproblems.solve_line(nodes, shape.line_weight, points, unary, own)
        return labels, dual
