import numpy as np
import pytest
from support import face_of

from dfm.faces.face import Face
from dfm.faces.five_points import FIVE_POINTS, fit_head
from dfm.faces.framing import Side
from dfm.faces.posing import PLACES, find_pose, fit_poses
from dfm.faces.transforms import similarity, transform_points
from dfm.synthetic.heads import Head, Pose


@pytest.fixture(scope="module")
def model():
    return fit_poses([face_of(person) for person in range(10, 14)])


@pytest.mark.parametrize(("scale", "shift"), [(0.7, 0.05), (1.3, -0.08)])
def test_the_convention_of_the_boxes_is_undone(model, scale, shift):
    other = similarity(scale, y=shift)
    found = fit_poses([face_of(person).moved(other) for person in range(10, 14)])
    usual = model["convention"] / PLACES
    np.testing.assert_allclose(other @ found["convention"] / PLACES, usual, atol=0.05)


@pytest.mark.parametrize(
    ("pose", "side"),
    [(Pose(0, 20), Side.FULL), (Pose(45, 0, 5), Side.LEFT), (Pose(-25, -20), Side.RIGHT)],
)
def test_a_new_heads_pose_is_found_from_a_careless_box(model, pose, side):
    view = Head(30).render(pose)
    face = Face.locate(view.pixels.astype(np.float32), view.box).moved(
        similarity(1.08, 0.07, -0.06)
    )
    found = find_pose(face, model)
    assert found.side == side
    np.testing.assert_allclose(found.pose[:2], pose[:2], atol=8)


def test_a_blank_image_has_a_finite_pose(model):
    blank = Face.locate(np.zeros((40, 30), np.float32))
    for fitted in (model, fit_poses([blank])):
        found = find_pose(blank, fitted)
        assert np.isfinite([*found.pose, *found.face.placement.ravel()]).all()


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4], [1, 0, 2, 4, 3], [1, 0, 2, 3, 4]])
@pytest.mark.parametrize("pose", [Pose(0), Pose(45, 6), Pose(-60, -9)])
def test_five_points_give_the_head_in_either_order(order, pose):
    truth = similarity(100, 40, 70, angle=0.05)
    points = transform_points(truth, (FIVE_POINTS @ pose.rotation().T)[:, :2])
    head = fit_head(points[order])
    np.testing.assert_allclose(head.pose, pose, atol=3)
    np.testing.assert_allclose(head.placement, truth, atol=2.5)
    np.testing.assert_array_equal(head.points, points)


@pytest.mark.parametrize("yaw", [0, 45, -60])
def test_a_turned_face_is_not_zoomed_by_its_eyes(model, yaw):
    view = Head(30).render(Pose(yaw))
    pixels = view.pixels.astype(np.float32)
    by_box = find_pose(Face.locate(pixels, view.box), model)
    eyes = tuple(by_box.frontal(model).five_points[:2].ravel())
    by_eyes = find_pose(Face.locate(pixels, points=eyes), model)
    np.testing.assert_allclose(by_eyes.face.square, by_box.face.square, atol=7)
