"""CTRW-S against the paper's constraints, exhaustive search and the plain two-layer model."""

from itertools import product

import numpy as np
import p2dw_reference
import trws_reference
from hypothesis import given, settings
from hypothesis import strategies as st
from support import texture
from test_p2dw import descriptors

import dfm
from dfm.solvers.constrained import Constraints, solve
from dfm.solvers.p2dw import warping as p2dw
from dfm.solvers.trws.problem import NARROW, WIDE


def constraints(most_range):
    return st.builds(
        Constraints,
        warp_range=st.integers(0, most_range),
        iterations=st.integers(1, 4),
        context=st.sampled_from([1, 5]),
        threshold=st.sampled_from([150, 255]),
        step_penalty=st.sampled_from([0, 3, 254]),
        sharpen=st.booleans(),
    )


def images(seed, shape, given):
    rng, larger = np.random.default_rng(seed), np.add(shape, 2 * given.warp_range)
    return [descriptors(rng, 3, *size, given.context) for size in (shape, larger)]


def cost_tables(template, target, given):
    """(y, x, dy, dx), by the reference of pseudo-2D warping."""
    problem = p2dw_reference.Problem(template, target, given)
    shape = problem.rows, problem.columns, *[2 * given.warp_range + 1] * 2
    costs = [problem.cost(y, x, y + a, x + b) for y, x, a, b in np.ndindex(shape)]
    return np.reshape(costs, shape)


def keeps_constraints(fields):
    """Eq. 3 of the FOSE paper and its transpose, on the positions of fields (..., y, x, 2)."""
    v, u = np.moveaxis(fields + np.moveaxis(np.indices(fields.shape[-3:-1]), 0, -1), -1, 0)
    kept = True
    for along, aside, axis in ((v, u, -2), (u, v, -1)):
        advance, drift = np.diff(along, axis=axis), np.diff(aside, axis=axis)
        kept &= ((advance >= 0) & (advance <= 2) & (abs(drift) <= 1)).all(axis=(-2, -1))
    return kept


def energies(fields, tables, given):
    y, x = np.indices(tables.shape[:2])
    data = tables[y, x, fields[..., 0] + given.warp_range, fields[..., 1] + given.warp_range]
    steps = (abs(np.diff(fields, axis=axis)).sum(axis=(-3, -2, -1)) for axis in (-3, -2))
    return data.sum(axis=(-2, -1)) + given.step_penalty * sum(steps)


@settings(max_examples=40)
@given(st.integers(0, 2**16), st.tuples(st.integers(1, 7), st.integers(1, 6)), constraints(4))
def test_lanes_equal_the_plain_reference(seed, shape, given):
    templates, targets = images(seed, shape, given)
    pairs = [0, 1, 2], [2, 0, 0]
    (found,) = solve(templates, targets, pairs, given, bound=True, lanes=WIDE)
    assert keeps_constraints(found.field).all()
    for n, (a, b) in enumerate(zip(*pairs, strict=True)):
        tables = cost_tables(templates[a], targets[b], given)
        model = trws_reference.Model(tables, np.zeros((*shape, 2), int), given.level)
        field, energy, bounds = model.solve(given.iterations, sharpen=given.sharpen)
        np.testing.assert_array_equal(found.field[n], field)
        assert (found.energy[n], found.bound[n]) == (energy, bounds[-1])
        assert energy == energies(field, tables, given)
    (alone,) = solve(templates, targets, ([2], [0]), given, bound=True, lanes=NARROW)
    np.testing.assert_array_equal(alone.field[0], found.field[2])
    assert (alone.energy[0], alone.bound[0]) == (found.energy[2], found.bound[2])


@settings(max_examples=30)
@given(st.integers(0, 2**16), st.sampled_from([(2, 2), (1, 5), (4, 1)]), constraints(1))
def test_the_optimum_lies_between_bound_and_energy(seed, shape, given):
    templates, targets = images(seed, shape, given)
    (found,) = solve(templates, targets, ([0], [0]), given, bound=True, lanes=WIDE)
    labels = range(-given.warp_range, given.warp_range + 1)
    fields = np.reshape(list(product(labels, repeat=2 * shape[0] * shape[1])), (-1, *shape, 2))
    tables = cost_tables(templates[0], targets[0], given)
    optimum = energies(fields[keeps_constraints(fields)], tables, given).min()
    assert found.bound[0] <= optimum <= found.energy[0]


def test_constraints_hold_where_the_data_tear_the_field():
    """The halves match far apart, so messages reach their limit."""
    given = Constraints(warp_range=6, iterations=6, sharpen=True)
    _, targets = images(0, (40, 40), given)
    templates = np.concatenate([targets[:, :40, :20], targets[:, 12:, 32:]], axis=2)
    pairs = [0, 1, 2], [0, 1, 2]
    (found,) = solve(templates, targets, pairs, given, lanes=WIDE)
    assert keeps_constraints(found.field).all() and np.ptp(found.field) > 6
    relaxed, _ = p2dw.solve(templates, targets, pairs, p2dw.Warping(12, 6), origin=(6, 6))
    assert (relaxed <= found.energy).all()


def test_a_shift_of_whole_images_is_found():
    picture = texture((50, 60))
    found = dfm.match(picture[3:43, 4:44], picture, "ctrw-s", crop=False)
    field = np.asarray(found.field)
    assert keeps_constraints(field) and (field[8:-8, 8:-8] == (3, 4)).all()
