import cv2
import numpy as np

from dfm.features.photometric import remove_shading
from dfm.synthetic.heads import Head, Pose


def test_heads_are_seeded():
    def pixels(person, seed):
        return Head(person, seed).render(Pose(20, 10, 5)).pixels

    assert np.array_equal(pixels(3, 0), pixels(3, 0))
    assert not np.array_equal(pixels(3, 0), pixels(4, 0))
    assert not np.array_equal(pixels(3, 0), pixels(3, 1))


def test_true_correspondences_carry_one_view_onto_another():
    front, turned = Head(0).render(Pose()), Head(0).render(Pose(30, -10, 5))
    field = front.field_to(turned)
    seen = ~np.isnan(field[..., 0])
    assert seen.sum() > 0.6 * (~np.isnan(front.surface[..., 0])).sum()
    inside = cv2.erode(seen.astype(np.uint8), np.ones((9, 9))) > 0
    y, x = np.indices(seen.shape, np.float32) + np.nan_to_num(field).transpose(2, 0, 1)

    def agreement(dy, dx):
        warped = cv2.remap(turned.pixels, x + dx, y + dy, cv2.INTER_LINEAR)
        a, b = (remove_shading(np.float32(image), 2)[inside] for image in (warped, front.pixels))
        return np.corrcoef(a, b)[0, 1]

    assert agreement(0, 0) > max(0.9, *map(agreement, (1, -1, 0, 0), (0, 0, 1, -1), strict=True))
