from dataclasses import replace

import numpy as np
import pytest
import trws_reference as reference
from hypothesis import given, settings
from hypothesis import strategies as st
from support import fitted, image_of
from test_p2dw import descriptors

from dfm.methods.configs import expand_configs
from dfm.solvers.trws.multilevel import solve
from dfm.solvers.trws.problem import NARROW, WIDE, DataTerm, Level

SQUARED, L1 = DataTerm(200, shift=4), DataTerm(170)


def random_images(rng, count, shape, data):
    if data.shift is None:
        return descriptors(rng, count, *shape, context=1)[:, None]
    return rng.integers(-40, 41, (count, 1, *shape, 2), np.int8)


def run(templates, targets, pairs, data, levels, reach, lanes=WIDE):
    options = {"reach": reach, "origin": (reach, reach), "bound": True, "lanes": lanes}
    (solution,) = solve(templates, targets, pairs, data, levels, **options)
    return solution


def random_problem(seed, shape, data, reach):
    rng = np.random.default_rng(seed)
    return [random_images(rng, 3, np.add(shape, 2 * n), data) for n in (0, reach)]


@st.composite
def schedules(draw):
    blocks = draw(st.sampled_from([[4], [1], [4, 4], [4, 2, 1], [8, 2]]))
    jump = draw(st.sampled_from([None, None, 900]))
    return [
        Level(
            block,
            radius=draw(st.integers(0, 4)),
            iterations=draw(st.integers(1, 3)),
            weight=draw(st.sampled_from([0, 3, 40, 800])),
            jump=jump,
            sharpen=draw(st.booleans()),
            step=draw(st.integers(1, 3)),
        )
        for block in blocks
    ]


@settings(max_examples=120)
@given(
    st.integers(0, 2**16),
    st.tuples(st.integers(1, 13), st.integers(1, 11)),
    st.sampled_from([SQUARED, L1]),
    schedules(),
)
def test_the_kernel_equals_the_integer_reference(seed, shape, data, levels):
    templates, targets = random_problem(seed, shape, data, 13)
    pairs = [0, 1, 2], [2, 0, 0]
    found = run(templates, targets, pairs, data, levels, 13)
    for n, (a, b) in enumerate(zip(*pairs, strict=True)):
        field, energy, bounds, _ = reference.solve(
            templates[a, 0], targets[b, 0], (13, 13), data, levels, 13
        )
        np.testing.assert_array_equal(found.field[n], field)
        assert (found.energy[n], found.bound[n]) == (energy, bounds[-1])


@settings(max_examples=40)
@given(st.integers(0, 2**16), st.sampled_from([5, 60, 400]), st.sampled_from([None, 700]))
def test_the_optimum_lies_between_bound_and_energy(seed, weight, jump):
    templates, targets = random_problem(seed, (4, 6), SQUARED, 1)
    levels = [Level(2, 1, 5, weight, jump)]
    found = run(templates, targets, ([0], [0]), SQUARED, levels, 1)
    arguments = templates[0, 0], targets[0, 0], (1, 1), SQUARED, levels, 1
    *_, bounds, model = reference.solve(*arguments, integers=False)
    assert max(found.bound[0], bounds[-1] - 1e-6) <= model.exhaustive() <= found.energy[0]
    assert (np.diff(bounds) >= -1e-6).all()


@pytest.mark.parametrize("solver", ["block", "heuristic", "rgt"])
@pytest.mark.slow
def test_energies_on_faces_are_within_a_percent_of_floats(solver):
    faces = [[image_of(person, yaw) for person in range(3)] for yaw in (0, 15)]
    work = fitted(solver, faces[0], rows=32, columns=24, face_height=56, warp_range=4, align=False)
    method = work.method.solver
    templates = work.prepare(faces[0], "gallery")["descriptors"][:, None]
    targets = work.prepare(faces[1], "probe")["descriptors"][:, None]
    levels, pairs = method.levels(4), ([0, 1, 2, 0], [0, 1, 0, 1])
    levels = [replace(level, radius=min(level.radius, 4 // level.step)) for level in levels]
    found = run(templates, targets, pairs, method.data, levels, 4)
    floats = [
        reference.solve(templates[a, 0], targets[b, 0], (4, 4), method.data, levels, 4, False)[1]
        for a, b in zip(*pairs, strict=True)
    ]
    np.testing.assert_allclose(found.energy, floats, rtol=0.01)


@pytest.mark.parametrize("preset", [None, "paper"])
def test_rgt_gives_a_block_flat_labelling_the_same_energy_at_every_level(preset):
    method = expand_configs(["rgt"], preset, {})[0].method.solver
    templates, targets = random_problem(4, (16, 24), method.data, 9)
    coarse, _, *finer = method.levels(9)
    # With no labels to choose from, a finer level only evaluates what it inherits.
    first = [coarse, replace(coarse, radius=0)]
    schedules = [[*first, *(replace(level, radius=0) for level in finer[:n])] for n in range(3)]
    found = [run(templates, targets, ([0, 1], [1, 2]), method.data, s, 9) for s in schedules]
    assert np.ptp(found[0].field) > 0
    for other in found[1:]:
        np.testing.assert_array_equal(other.field, found[0].field)
        np.testing.assert_array_equal(other.energy, found[0].energy)


@pytest.mark.parametrize("data", [SQUARED, L1])
def test_lane_width_and_lane_mates_change_nothing(data):
    templates, targets = random_problem(1, (19, 22), data, 9)
    levels = [Level(4, 4, 3, 160, step=2), Level(2, 2, 2, 80), Level(1, 1, 2, 40)]
    pairs = np.divmod(np.arange(9), 3)
    together = run(templates, targets, pairs, data, levels, 9)
    for n in (0, 5):
        alone = run(templates, targets, [side[[n]] for side in pairs], data, levels, 9, NARROW)
        np.testing.assert_array_equal(alone.field[0], together.field[n])
        assert (alone.energy[0], alone.bound[0]) == (together.energy[n], together.bound[n])


@settings(max_examples=60)
@given(
    st.integers(0, 2**16),
    st.tuples(st.integers(1, 40), st.sampled_from([1, 2, 7, 32, 64, 65, 128, 131])),
    schedules(),
    st.sampled_from(["plain", "adapted", "hard"]),
)
@pytest.mark.slow
def test_one_pair_in_strips_equals_it_in_one_lane(seed, shape, levels, kind):
    templates, targets = random_problem(seed, shape, SQUARED, 13)
    if kind == "adapted":
        centres = np.random.default_rng(seed).integers(-5, 6, (1, *shape, 2))
        levels[-1] = replace(levels[-1], guide=lambda *_: centres, adapted=True)
    if kind == "hard":
        levels = [replace(levels[0], jump=900, forbids_jumps=True)]
    pair = [0], [1]
    (found,) = solve(templates, targets, pair, SQUARED, levels, reach=13, origin=(13, 13))
    expected = run(templates, targets, pair, SQUARED, levels, 13)
    np.testing.assert_array_equal(found.field, expected.field)
    assert found.energy == expected.energy


def test_so_many_labels_that_their_table_is_streamed():
    templates, targets = random_problem(5, (8, 12), SQUARED, 25)
    levels = [Level(4, 25, 2, 3), Level(4, 24, 1, 40, jump=900)]
    found = run(templates, targets, ([0], [1]), SQUARED, levels, 25)
    field, energy, *_ = reference.solve(
        templates[0, 0], targets[1, 0], (25, 25), SQUARED, levels, 25
    )
    np.testing.assert_array_equal(found.field[0], field)
    assert found.energy[0] == energy


def test_adapted_blocks_follow_each_pixels_centre():
    templates, targets = random_problem(2, (10, 9), SQUARED, 8)
    centres = np.random.default_rng(3).integers(-5, 6, (1, 10, 9, 2))
    level = Level(4, 2, 3, 30, guide=lambda *_: centres, adapted=True)
    found = run(templates, targets, ([0], [1]), SQUARED, [replace(level, guide=None), level], 8)
    tables = reference.data_tables(
        templates[0, 0], targets[1, 0], (8, 8), centres[0], level, SQUARED
    )
    shifts, energy, _ = reference.Model(tables, np.zeros((3, 3, 2), int), level).solve(3)
    assert found.energy[0] == energy
    np.testing.assert_array_equal(
        found.field - centres, [shifts.repeat(4, 0).repeat(4, 1)[:10, :9]]
    )
