"""Subgradient dual decomposition of the sparse face model (the thesis's Table 7.1)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dfm.solvers.sparse import subproblems
from dfm.solvers.sparse.assignment import Assignment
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

    def __init__(self, shape: Shape, unary: Floats, places: Indices) -> None:
        """`places` (node, label) numbers where each candidate lies. No two nodes get the same."""
        self.shape, self.unary = shape, unary
        self._assignment = Assignment(places)
        nodes, labels = unary.shape
        groups = [*shape.trees, *(clique.nodes for clique in shape.cliques), *shape.lines]
        groups.append(np.arange(nodes))  # the assignment
        # (subproblem, node): whether the node is part of it
        self._member = np.array([np.isin(np.arange(nodes), group) for group in groups])
        self._subproblem, self._node = np.nonzero(self._member)
        self._share = 1 / self._member.sum(axis=0)
        shared = unary * self._share[:, None]
        self._unaries = self._member[..., None] * shared
        self._costs = np.empty((*shape.trees.shape[:2], labels, labels))
        self.seen = self._assignment.solve(unary)[None]

    def solve(self, points: Floats, iterations: int) -> Indices:
        """The best labelling so far, for candidates at these `points` (node, label, 2)."""
        shape = self.shape
        for tree, edges in enumerate(shape.trees):
            subproblems.fill_pair_costs(
                points,
                edges=edges,
                means=shape.means[tree],
                precisions=shape.precisions[tree],
                costs=self._costs[tree],
            )
        energies = self.energy(points, self.seen)
        for n in range(iterations):
            labels, dual = self._solve_subproblems(points, start=self.seen[energies.argmin()])
            chosen = labels[self._subproblem, self._node]
            votes = np.zeros_like(self.unary)
            np.add.at(votes, (self._node, chosen), self._share[self._node])
            proposed = [*labels[: len(shape.trees)], votes.argmax(axis=1), labels[-1]]
            proposals = np.array([self._made_unique(points, each) for each in proposed])
            self.seen = np.vstack([self.seen, proposals])
            energies = np.append(energies, self.energy(points, proposals))

            gradient = -votes[self._node]
            gradient[np.arange(len(chosen)), chosen] += 1
            size = (gradient * gradient).sum()
            if size < 1e-9:  # the subproblems agree
                break
            # Cliques are only solved locally, so the dual value may pass the primal one.
            gap = max(energies.min() - dual, 1.0)
            step = STEP * gap / size / np.sqrt(1 + n / 4)
            self._unaries[self._subproblem, self._node] += step * gradient
        return np.asarray(self.seen[energies.argmin()])

    def energy(self, points: Floats, labellings: Indices) -> Floats:
        """Eq. 7.1, for each labelling."""
        shape = self.shape
        nodes = np.arange(len(self.unary))
        placed = points[nodes, labellings]
        total = self.unary[nodes, labellings].sum(axis=1)
        parents, children = shape.trees[..., 0], shape.trees[..., 1]
        apart = placed[:, children] - placed[:, parents] - shape.means
        total += np.einsum("ntei,teij,ntej->n", apart, shape.precisions, apart)
        for clique in shape.cliques:
            off = (placed[:, clique.nodes] - clique.mean).reshape(len(placed), -1)
            total += np.einsum("ni,ij,nj->n", off, clique.precision, off)
        first, middle, last = (placed[:, shape.lines[:, n]].T for n in range(3))
        bends = subproblems.bends(first, middle, last).sum(axis=0)
        return np.asarray(total + shape.line_weight * bends)

    def _made_unique(self, points: Floats, labels: Indices) -> Indices:
        """The labelling without a shared place that moves the points least."""
        if self._assignment.is_unique(labels):
            return labels
        moves = points - points[np.arange(len(labels)), labels][:, None]
        return self._assignment.solve(np.einsum("nlc,nlc->nl", moves, moves).round(6))

    def _solve_subproblems(self, points: Floats, start: Indices) -> tuple[Indices, float]:
        """Each subproblem's labels, and the sum of their energies."""
        shape = self.shape
        labels = np.tile(start, (len(self._member), 1))
        message = np.empty(points.shape[1])
        first_clique = len(shape.trees)
        first_line = first_clique + len(shape.cliques)
        dual = 0.0
        for n, edges in enumerate(shape.trees):
            dual += subproblems.solve_tree(
                edges,
                costs=self._costs[n],
                beliefs=self._unaries[n].copy(),
                message=message,
                labels=labels[n],
            )
        for n, clique in enumerate(shape.cliques, first_clique):
            dual += subproblems.solve_clique(
                *clique, points=points, unary=self._unaries[n], labels=labels[n]
            )
        for n, line in enumerate(shape.lines, first_line):
            dual += subproblems.solve_line(
                line,
                weight=shape.line_weight,
                points=points,
                unary=self._unaries[n],
                labels=labels[n],
            )
        labels[-1] = self._assignment.solve(self._unaries[-1])
        dual += self._unaries[-1][np.arange(len(start)), labels[-1]].sum()
        return labels, dual
