import cv2
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from skimage.feature import local_binary_pattern

from dfm.features.lbp import CODES, patterns
from dfm.features.photometric import tan_triggs
from dfm.scoring.projective import node_means, projective_motion
from dfm.scoring.shape import fit_shape_model
from dfm.scoring.texture import chi_squared, descriptor_distance

TRANSFORM = np.array([[0.9, 0.06, 7], [-0.04, 1.05, -4], [6e-4, -4e-4, 1]])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("blur", [0, 2])
def test_lbp_equals_scikit_images(rng, blur):
    image = gaussian_filter(rng.uniform(0, 2**20, (60, 70)), blur).astype(np.int64)
    expected = local_binary_pattern(image, 8, 2, "nri_uniform")[2:-2, 2:-2]
    np.testing.assert_array_equal(CODES[patterns(image.astype(np.float32))], expected)
    assert len(np.unique(expected)) > 55


def test_tan_triggs_follows_its_equations(rng):
    image = rng.uniform(0.1, 2, (40, 40))
    band = np.subtract(*(gaussian_filter(image**0.2, s, mode="mirror") for s in (1, 2)))
    band /= np.mean(np.abs(band) ** 0.1) ** 10
    band /= np.mean(np.minimum(np.abs(band), 10) ** 0.1) ** 10
    np.testing.assert_allclose(tan_triggs(np.float32(image)), 10 * np.tanh(band / 10), atol=0.01)


def test_textures_compare_corresponding_pixels(rng):
    field = rng.integers(-2, 3, (1, 8, 12, 2), np.int16)
    y, x = np.indices((8, 12)) + field[0].transpose(2, 0, 1) + np.reshape([2, 3], (2, 1, 1))
    common = (np.array([1]), np.array([0])), field, (2, 3)

    own, other = rng.integers(0, 59, (2, 8, 12), np.int8), rng.integers(0, 59, (1, 13, 18), np.int8)
    a, b = (
        np.eye(59)[codes].reshape(2, 4, 3, 4, 59).mean(axis=(1, 3))
        for codes in (own[1], other[0, y, x])
    )
    expected = ((a - b) ** 2 / np.maximum(a + b, 1e-9)).sum(-1).mean()
    assert chi_squared(own, other, *common, 4) == pytest.approx([expected])

    own, other = (rng.integers(-20, 21, (*image.shape, 5), np.int8) for image in (own, other))
    expected = np.abs(own[1] - other[0, y, x]).sum(-1).clip(max=70).mean()
    assert descriptor_distance(own, other, *common, 70) == pytest.approx([expected])


def motion_of(transform, y, x):
    points = np.stack([x, y], axis=-1).astype(float)
    return (cv2.perspectiveTransform(points, transform) - points)[..., ::-1]


def test_projective_motion_ignores_outliers(rng):
    truth = motion_of(TRANSFORM, *(4 * np.indices((52, 40)) + 1.5))
    nodes = truth + rng.normal(0, 0.5, truth.shape)
    nodes[:25, :20] += rng.uniform(8, 25, (25, 20, 2))
    assert np.abs(projective_motion(nodes[None])[0] - truth).max() < 0.3
    per_pixel = projective_motion(nodes[None], per_pixel=True)[0]
    assert np.abs(per_pixel - motion_of(TRANSFORM, *np.indices((208, 160)))).max() < 0.3


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (2, 2)])
def test_where_no_transform_fits_the_motion_is_a_shift(shape):
    nodes = np.broadcast_to([3.0, -2.0], (1, *shape, 2))
    np.testing.assert_allclose(projective_motion(nodes), nodes, atol=1e-6)


def test_collapsed_and_chaotic_fields_give_a_finite_motion(rng):
    collapsed = -4.0 * np.indices((10, 8)).transpose(1, 2, 0)
    motion = projective_motion(np.stack([collapsed, *rng.uniform(-36, 36, (50, 10, 8, 2))]))
    assert np.abs(motion).max() < 500


def test_node_means_cover_ragged_edges(rng):
    field = rng.integers(-9, 9, (2, 6, 9, 2), np.int16)
    means = node_means(field)
    np.testing.assert_allclose(means[:, 1, 2], field[:, 4:, 8:].mean(axis=(1, 2)))
    np.testing.assert_allclose(means[:, 0, 1], field[:, :4, 4:8].mean(axis=(1, 2)))


def test_shape_distances_equal_their_matrix_forms(rng):
    residuals = gaussian_filter(rng.normal(0, 12, (41, 6, 5, 2)), (0, 1, 1, 0))
    model = fit_shape_model(residuals[1:], 4)
    distances, projected = model.measure(residuals[:1])
    for axis in range(2):
        x, samples = residuals[0, ..., axis].ravel(), residuals[1:, ..., axis].reshape(40, 30)
        variances, vectors = np.linalg.eigh(samples.T @ samples / 40)
        variances, vectors = variances[-4:], vectors[:, -4:]
        rest = model.variances[axis, -1] * (np.eye(30) - vectors @ vectors.T)
        covariance = vectors * variances @ vectors.T + rest
        pca = ((x @ vectors) ** 2 / variances).mean()
        expected = [x @ x / 30, x @ np.linalg.solve(covariance, x) / 30, pca]
        np.testing.assert_allclose(distances[0, :, axis], expected, rtol=1e-4)
        np.testing.assert_allclose(
            projected[0, ..., axis].ravel(), x @ vectors @ vectors.T, atol=1e-3
        )
