import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dfm.solvers.embeddings import UNIT, Bounds, Euclidean, WholeSquares


def plain(gallery, probes):
    """One pair at a time, as version 0.1.0 did."""
    with np.errstate(over="ignore"):
        return np.array([[np.square(g - p, dtype=float).sum() for g in gallery] for p in probes])


def every_pair(gallery, probes):
    probe_of, gallery_of = np.divmod(np.arange(len(probes) * len(gallery)), len(gallery))
    return gallery_of, probe_of


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("values", [1, 7, 8, 13, 128, 129, 136, 257, 512, 1000, 20_011])
def test_a_distance_has_the_same_bits_alone_and_in_any_tile(values, dtype):
    rng = np.random.default_rng(values)
    gallery, probes = (rng.lognormal(0, 3, (n, values)).astype(dtype) for n in (70, 3))
    expected, distance = np.sqrt(plain(gallery, probes)), Euclidean()
    np.testing.assert_array_equal(distance.of_tile(gallery, probes), expected)
    np.testing.assert_array_equal(distance.of_tile(gallery[5:8], probes[1:]), expected[1:, 5:8])
    alone = distance.of_pairs(gallery, probes, every_pair(gallery, probes))
    np.testing.assert_array_equal(alone, expected.ravel())


def test_whole_numbers_are_exact_in_a_matrix_product():
    vectors = np.random.default_rng(0).standard_normal((40, 512))
    vectors = np.rint(vectors * UNIT / np.linalg.norm(vectors, axis=1)[:, None]).astype(np.int16)
    gallery, probes, distance = vectors, -vectors[:5], WholeSquares()
    expected = plain(gallery.astype(np.int64), probes.astype(np.int64))
    np.testing.assert_array_equal(distance.of_tile(gallery, probes), expected)
    alone = distance.of_pairs(gallery, probes, every_pair(gallery, probes))
    np.testing.assert_array_equal(alone, expected.ravel())


@settings(max_examples=150)
@given(
    seed=st.integers(0, 999),
    values=st.sampled_from([1, 2, 64, 513]),
    scale=st.sampled_from([1e-44, 1e-22, 1e-3, 1, 1e9, 3e18, 1e30]),
    offset=st.sampled_from([0, 1, 1e4]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_a_bound_never_rules_out_a_pair_within_its_limit(seed, values, scale, offset, dtype):
    rng = np.random.default_rng(seed)
    gallery = (scale * (offset + rng.standard_normal((30, values)))).astype(dtype)
    probes = (gallery[:6] * (1 + 10.0 ** -rng.integers(9, size=(6, 1)))).astype(dtype)
    scores, bounds = np.sqrt(plain(gallery, probes)).astype(np.float32), Bounds(gallery, probes)
    for limits in scores.T:
        may_reach = bounds.may_reach(Euclidean().squared_length(limits.astype(float)))
        assert may_reach[scores <= limits[:, None]].all()


def test_bounds_rule_out_nearly_all_others():
    gallery, probes = np.split(np.random.default_rng(0).standard_normal((1010, 512), "f4"), [1000])
    limits = np.sort(plain(gallery, probes))[:, 9]
    assert 100 <= Bounds(gallery, probes).may_reach(limits).sum() <= 110
