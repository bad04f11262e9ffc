"""The two-layer model written plainly: Table 4.1 on a general graph, with two messages an edge."""

from itertools import product

import numpy as np

CLAMP = 6000


def data_tables(template, target, origin, centres, level, data):
    """(y, x, dy label, dx label), with `centres` (y, x, 2) given for every pixel."""
    rows, columns, _ = template.shape
    shifts = level.step * np.arange(-level.radius, level.radius + 1)
    sites = [-(-n // level.block) for n in (rows, columns)]
    tables = np.zeros((*sites, len(shifts), len(shifts)), np.int64)
    for y, x in product(range(rows), range(columns)):
        v, u = np.add((y, x), origin) + centres[y, x]
        difference = target[np.ix_(v + shifts, u + shifts)].astype(int) - template[y, x]
        if data.shift is None:
            distance = np.abs(difference).sum(-1)
        else:
            distance = (difference**2).sum(-1) // 2**data.shift
        tables[y // level.block, x // level.block] += np.minimum(distance, data.threshold)
    return tables


class Model:
    def __init__(self, tables, offsets, level, unit=1, most=CLAMP):
        """Across the layers, costs and beliefs count in `unit`s. Messages are cut at `most`."""
        tables, self.unit, self.most = tables // unit * unit, unit, most
        rows, columns, labels, _ = tables.shape
        self.is_hard = level.forbids_jumps
        self.shifts = level.step * (np.arange(labels) - labels // 2)
        self.nodes = list(product(range(rows), range(columns), range(2)))
        self.shape, self.true, self.seen = (rows, columns, 2), {}, {}
        for y, x, layer in self.nodes:
            u = y, x, layer
            if layer == 0:
                self.true[u, (y, x, 1)] = self.seen[u, (y, x, 1)] = tables[y, x]
            for v in ((y, x + 1, layer), (y + 1, x, layer)):
                if v[0] < rows and v[1] < columns:
                    d = np.subtract.outer(offsets[u] + self.shifts, offsets[v] + self.shifts)
                    cost = level.weight * d**2
                    if level.jump is not None:
                        cost = np.where(abs(d) <= 1, cost, level.jump)
                    self.true[u, v], self.seen[u, v] = cost, np.minimum(cost, CLAMP)
        self.seen |= {(v, u): cost.T for (u, v), cost in self.seen.items()}
        self.neighbours = {u: [] for u in self.nodes}
        for u, v in self.seen:
            self.neighbours[u].append(v)

    def energy(self, labels):
        return sum(cost[labels[u], labels[v]] for (u, v), cost in self.true.items())

    def exhaustive(self):
        choices = np.indices([len(self.shifts)] * len(self.nodes)).reshape(len(self.nodes), -1)
        return self.energy(dict(zip(self.nodes, choices, strict=True))).min()

    def solve(self, iterations, integers=True, sharpen=False):
        """The shifts, their energy, and the bound after each plain pass."""
        messages = {edge: np.zeros(len(self.shifts)) for edge in self.seen}
        bounds = []
        for n, way in enumerate([1, -1] * iterations):
            bound, rise = 0, (7 * 2**13 - 21846) * n // (2 * iterations - 1) * sharpen
            for u in self.nodes[::way]:
                total = sum(messages[v, u] for v in self.neighbours[u])
                share = (
                    total * (21846 + rise) // 2**16 if integers else total * (1 / 3 + rise / 2**16)
                )
                later = [v for v in self.neighbours[u] if (v > u) == (way > 0)]
                for v in later:
                    given = share - messages[v, u]
                    if integers and u[:2] == v[:2]:
                        given = given - (given - share.min()) % self.unit
                    sent = (given[:, None] + self.seen[u, v]).min(axis=0)
                    messages[u, v] = np.minimum(sent - sent.min(), self.most if integers else 1e9)
                    bound += sent.min()
                bound += (3 - len(later)) * share.min()
            bounds += [] if rise else [bound]

        labels = np.zeros(self.shape, int)
        for u in self.nodes:
            total = sum(
                self.seen[v, u][labels[v]] if v < u else messages[v, u] for v in self.neighbours[u]
            )
            total = np.minimum(total, 2**15 - 1)
            for v in self.neighbours[u] if self.is_hard else ():
                if v < u and v[2] == u[2]:
                    total = np.where(abs(self.shifts - self.shifts[labels[v]]) > 1, np.inf, total)
            labels[u] = np.lexsort((self.shifts, abs(self.shifts), total))[0]
        return self.shifts[labels], self.energy(labels), bounds


def solve(template, target, origin, data, levels, reach, integers=True):
    """The whole schedule: the field, the last level's energy and bounds, and its model."""
    field = np.zeros((*template.shape[:2], 2), int)
    for level in levels:
        span = level.radius * level.step
        centres = field.clip(span - reach, reach - span)
        tables = data_tables(template, target, origin, centres, level, data)
        largest, unit = level.block**2 * data.threshold, 1
        while integers and level is not levels[-1] and largest // unit > 255:
            unit *= 2
        move = level.jump or level.weight * (span + 2 * level.step) ** 2
        most = 255 if max(largest, move) <= 255 else CLAMP
        model = Model(tables, centres[:: level.block, :: level.block], level, unit, most)
        shifts, energy, bounds = model.solve(level.iterations, integers, level.sharpen)
        flat = shifts.repeat(level.block, 0).repeat(level.block, 1)
        field = centres + flat[: len(field), : field.shape[1]]
    return field, energy, bounds, model
