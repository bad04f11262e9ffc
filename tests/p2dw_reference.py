"""P2DW-FOSE written plainly, from the paper's equations. It shares no code with the kernels."""

from itertools import pairwise, product

import numpy as np

BARRED = 10**12


class Problem:
    def __init__(self, template, target, warping, origin=(0, 0)):
        self.template, self.target = template.astype(np.int64), target.astype(np.int64)
        self.w, self.origin = warping, origin
        self.rows, self.columns = (n - warping.context + 1 for n in template.shape[:2])
        self.target_rows, self.target_columns = (n - warping.context + 1 for n in target.shape[:2])

    def allowed(self, j, i, v, u):
        reach = np.inf if self.w.warp_range is None else self.w.warp_range
        moved = max(abs(v - j - self.origin[0]), abs(u - i - self.origin[1]))
        return 0 <= v < self.target_rows and 0 <= u < self.target_columns and moved <= reach

    def cost(self, j, i, v, u):
        n = self.w.context
        difference = self.template[j : j + n, i : i + n] - self.target[v : v + n, u : u + n]
        return min(int(np.abs(difference).sum() / n**2 + 0.5), self.w.threshold)

    def path_energy(self, i, centre, path):
        """Column i's share of Eq. 4, for a path of (v, u) in a strip."""
        if any(abs(u - centre) > self.w.delta for _, u in path):
            return BARRED
        if not all(self.allowed(j, i, v, u) for j, (v, u) in enumerate(path)):
            return BARRED
        energy = 0
        for (v0, u0), (v1, u1) in pairwise(path):
            if not (0 <= v1 - v0 <= 2 and abs(u1 - u0) <= 1):
                return BARRED
            energy += self.w.step_penalty * (abs(v1 - v0 - 1) + abs(u1 - u0))
        for j, (v, u) in enumerate(path):
            energy += self.cost(j, i, v, u) + self.w.deviation_penalty * abs(u - centre)
        return energy

    def centres(self, i):
        reach = np.inf if self.w.warp_range is None else self.w.warp_range
        return [u for u in range(self.target_columns) if abs(u - i - self.origin[1]) <= reach]

    def advance_energy(self, before, after):
        if not 0 <= after - before <= 2:
            return BARRED
        return self.rows * self.w.column_penalty * abs(after - before - 1)

    def exhaustive(self):
        """Every path in every strip, then every sequence of strips."""
        pixels = list(product(range(self.target_rows), range(self.target_columns)))
        strips = [
            {
                centre: min(
                    self.path_energy(i, centre, path) for path in product(pixels, repeat=self.rows)
                )
                for centre in self.centres(i)
            }
            for i in range(self.columns)
        ]
        return min(
            sum(strip[centre] for strip, centre in zip(strips, centres, strict=True))
            + sum(self.advance_energy(*step) for step in pairwise(centres))
            for centres in product(*strips)
        )

    def join(self, strips):
        totals = strips[0]
        for strip in strips[1:]:
            totals = {
                after: energy + min(t + self.advance_energy(u, after) for u, t in totals.items())
                for after, energy in strip.items()
            }
        return min(totals.values())

    def field_energy(self, field):
        """The energy of a field with its best strip centres; BARRED if it breaks a constraint."""
        strips = []
        for i in range(self.columns):
            path = [
                (j + self.origin[0] + int(dy), i + self.origin[1] + int(dx))
                for j, (dy, dx) in enumerate(field[:, i])
            ]
            strips.append({c: self.path_energy(i, c, path) for c in self.centres(i)})
        return self.join(strips)

    def column_costs(self, i):
        """`cost` for every (j, v, u) of one column."""
        n, costs = self.w.context, np.full((self.rows, *self.target_shape), BARRED)
        reach = np.inf if self.w.warp_range is None else self.w.warp_range
        j, v = np.ogrid[: self.rows, : self.target_rows]
        for u in self.centres(i):
            left, right = self.template[:, None, i : i + n], self.target[None, :, u : u + n]
            rows = np.abs(left.astype(np.int16) - right.astype(np.int16)).sum(axis=(2, 3))
            mean = sum(rows[j + b, v + b] for b in range(n)) / n**2
            cost = np.minimum(np.floor(mean + 0.5), self.w.threshold)
            costs[:, :, u] = np.where(abs(v - j - self.origin[0]) <= reach, cost, BARRED)
        return costs

    @property
    def target_shape(self):
        return self.target_rows, self.target_columns

    def strip_energy(self, costs, centre):
        u = np.arange(self.target_columns)
        u = u[abs(u - centre) <= self.w.delta]
        costs = costs[:, :, u] + self.w.deviation_penalty * abs(u - centre)
        best = costs[0]
        for row in costs[1:]:
            above = np.full((len(best) + 2, len(u) + 2), BARRED)
            above[2:, 1:-1] = best
            steps = [
                above[2 - dv : 2 - dv + len(best), 1 - du : 1 - du + len(u)]
                + self.w.step_penalty * (abs(dv - 1) + abs(du))
                for dv, du in product((0, 1, 2), (-1, 0, 1))
            ]
            best = row + np.min(steps, axis=0)
        return int(best.min())

    def dynamic_programming(self):
        strips = []
        for i in range(self.columns):
            costs = self.column_costs(i)
            strips.append({c: self.strip_energy(costs, c) for c in self.centres(i)})
        return self.join(strips)
