import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from p2dw_reference import Problem

from dfm.errors import InputError
from dfm.solvers.p2dw import warping as p2dw
from dfm.solvers.p2dw.warping import Warping, solve
from dfm.solvers.simd.lanes import Lanes

PAPER = Warping(delta=3, warp_range=8, context=5, threshold=127)


def descriptors(rng, images, rows, columns, context, channels=30):
    """Of L1 length at most 127, and often sparse, so that distances span their whole range."""
    shape = (images, rows + context - 1, columns + context - 1, channels)
    values = rng.normal(size=shape) ** rng.choice([1, 3, 9], size=(*shape[:-1], 1))
    return (127 * values / np.abs(values).sum(-1, keepdims=True)).astype(np.int8)


def warpings(delta_and_context):
    return st.builds(
        Warping,
        delta=st.just(delta_and_context[0]),
        warp_range=st.none() | st.integers(0, 5),
        context=st.just(delta_and_context[1]),
        threshold=st.sampled_from([150, 200, 255]),
        step_penalty=st.sampled_from([0, 1, 20]),
        column_penalty=st.sampled_from([0, 1, 9]),
        deviation_penalty=st.sampled_from([0, 2, 15]),
    )


# Each delta and context is compiled apart.
WARPINGS = st.sampled_from([(0, 5), (1, 1), (1, 5), (3, 5)]).flatmap(warpings)


def draw_problem(data, warping, largest, largest_target):
    rng = np.random.default_rng(data.draw(st.integers(0, 2**16)))
    shape = [data.draw(st.integers(1, n)) for n in largest]
    origin = tuple(data.draw(st.integers(0, 1)) for _ in shape)
    reach = 99 if warping.warp_range is None else warping.warp_range
    target_shape = [
        data.draw(st.integers(max(1, n + o - reach), most))
        for n, o, most in zip(shape, origin, largest_target, strict=True)
    ]
    templates = descriptors(rng, 3, *shape, warping.context)
    return templates, descriptors(rng, 3, *target_shape, warping.context), origin


@settings(max_examples=60)
@given(st.data(), WARPINGS)
def test_energy_equals_exhaustive_search(data, warping):
    templates, targets, origin = draw_problem(data, warping, (3, 3), (4, 4))
    energy, _ = solve(templates, targets, ([0], [0]), warping, origin=origin)
    problem = Problem(templates[0], targets[0], warping, origin)
    assert energy[0] == problem.exhaustive() == problem.dynamic_programming()


@settings(max_examples=150)
@given(st.data(), WARPINGS)
def test_energy_and_field_equal_the_reference(data, warping):
    templates, targets, origin = draw_problem(data, warping, (11, 9), (14, 13))
    pairs = ([0, 2, 1], [1, 1, 0])
    energy, field = solve(templates, targets, pairs, warping, origin=origin)
    alone, none = solve(templates, targets, pairs, warping, origin=origin, fields=False)
    assert none is None
    for n, (a, b) in enumerate(zip(*pairs, strict=True)):
        problem = Problem(templates[a], targets[b], warping, origin)
        assert energy[n] == alone[n] == problem.dynamic_programming()
        assert problem.field_energy(field[n]) == energy[n]


@pytest.mark.parametrize("fields", [True, False])
def test_a_wide_band_is_done_by_diagonals_to_the_same_bits(fields, monkeypatch):
    rng = np.random.default_rng(4)
    templates, targets = descriptors(rng, 2, 23, 14, 5), descriptors(rng, 2, 26, 19, 5)
    for reach in (None, 6):
        arguments = templates, targets, ([0, 1], [1, 1]), Warping(3, reach, 5, 200, 1, 1, 1)
        energy, field = solve(*arguments, origin=(1, 2))
        with monkeypatch.context() as patch:
            patch.setattr(p2dw, "RING_BYTES", 0)
            found = solve(*arguments, origin=(1, 2), fields=fields)
        np.testing.assert_equal(found, (energy, field if fields else None))
        problem = Problem(templates[0], targets[1], arguments[-1], (1, 2))
        assert energy[0] == problem.dynamic_programming()


@settings(max_examples=40)
@given(st.data(), WARPINGS, st.sampled_from([0.3, 0.9, 1, 2]))
def test_an_energy_within_its_limit_is_exact_and_any_other_a_bound(data, warping, share):
    templates, targets, origin = draw_problem(data, warping, (11, 9), (14, 13))
    arguments = templates, targets, ([0, 2, 1], [1, 1, 0]), warping
    exact = solve(*arguments, origin=origin, fields=False)[0]
    limits = (exact * [share, 0.3, 0.5]).astype(np.int64)
    found = solve(*arguments, origin=origin, fields=False, limits=limits)[0]
    assert np.where(exact <= limits, found == exact, (limits < found) & (found <= exact)).all()


def test_hopeless_pairs_stop_early():
    rng = np.random.default_rng(5)
    arguments = *(descriptors(rng, 1, 12, 20, 5) for _ in range(2)), ([0], [0]), PAPER
    exact = solve(*arguments, fields=False)[0]
    assert solve(*arguments, fields=False, limits=exact // 4)[0] < exact // 2


@pytest.mark.parametrize("lanes", [Lanes(32, 16), Lanes(16, 16), Lanes(16, 32), Lanes(1, 32)])
def test_lane_width_and_lane_mates_change_nothing(lanes):
    rng = np.random.default_rng(1)
    templates, targets = descriptors(rng, 5, 20, 17, 5), descriptors(rng, 9, 24, 23, 5)
    pairs = np.array(np.divmod(np.arange(45), 9))
    warping = Warping(1, 4, 5, 190, 1, 1, 1)
    energy, field = solve(templates, targets, tuple(pairs), warping, origin=(2, 3))
    order = rng.permutation(45)[:19]
    other = solve(templates, targets, tuple(pairs[:, order]), warping, origin=(2, 3), lanes=lanes)
    np.testing.assert_array_equal(other[0], energy[order])
    np.testing.assert_array_equal(other[1], field[order])


@pytest.mark.parametrize("rows", [127, 128, 129, 130, 300])
def test_the_largest_sums_do_not_overflow(rows):
    template = np.zeros((1, rows + 4, 7, 30), np.int8)
    template[..., 0] = 127
    energy, field = solve(template, -template, ([0], [0]), Warping(1, 2, 5, 255, 254, 254, 254))
    assert energy[0] == rows * 3 * 254
    assert not field.any()


def test_field_points_from_the_template_into_the_target():
    target = descriptors(np.random.default_rng(2), 1, 30, 30, 5)
    template = target[:, 7:27, 2:26]
    energy, field = solve(template, target, ([0], [0]), PAPER, origin=(4, 4))
    assert energy[0] == 0
    assert (field == (3, -2)).all()


def test_flat_images_do_not_move():
    flat = np.zeros((1, 20, 20, 30), np.int8)
    assert not solve(flat, flat, ([0], [0]), PAPER)[1].any()


def test_impossible_and_oversized_problems_are_refused():
    def blank(side):
        return np.broadcast_to(np.int8(0), (1, side, side, 30))

    with pytest.raises(InputError, match="overhangs the target by 9"):
        solve(blank(29), blank(20), ([0], [0]), PAPER)
    with pytest.raises(InputError, match="lower warp_range"):
        solve(blank(500), blank(500), ([0], [0]), Warping(warp_range=None))
