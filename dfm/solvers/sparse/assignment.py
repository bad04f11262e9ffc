"""The uniqueness constraint of the thesis's section 7.4.3.3, as a linear assignment."""

import numpy as np
import scipy  # it loads its slow submodules on first use

from dfm.solvers.sparse.subproblems import Floats, Indices


class Assignment:
    def __init__(self, places: Indices) -> None:
        """`places` (node, label) numbers where each candidate lies. A node's are all different."""
        distinct, self._columns = np.unique(places, return_inverse=True)
        self._nodes = np.arange(len(places))
        self._costs = np.full((len(places), len(distinct)), np.inf)

    def solve(self, unary: Floats) -> Indices:
        """The labels of least cost that give no two nodes one place."""
        labels: Indices = unary.argmin(axis=1)
        if self.is_unique(labels):
            return labels
        self._costs[self._nodes[:, None], self._columns] = unary
        _, chosen = scipy.optimize.linear_sum_assignment(self._costs)
        return np.asarray((self._columns == chosen[:, None]).argmax(axis=1))

    def is_unique(self, labels: Indices) -> bool:
        return bool(np.bincount(self._columns[self._nodes, labels]).max() == 1)
