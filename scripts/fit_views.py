"""Make dfm/faces/views.npz: the mean views and the mean depth of London's `tune` people.

    DFM_DATA=FOLDER DFM_YUNET=FILE python scripts/fit_views.py

The faces' places are model-labelled, by YuNet. Afterwards, raise the versions of the `pose` aligner
and of the `landmarks` descriptor.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from mean_depth import fit_depth

from dfm.data.images import Grey, read_grey
from dfm.faces import head_model, views
from dfm.faces.face import Cue, Face
from dfm.faces.framing import MIRROR, with_mirror_images
from dfm.faces.posing import PLACES, find_pose
from dfm.faces.transforms import Pose, similarity
from dfm.faces.views import CELL, DESCRIPTORS, FRAME, about_centre, centre_of, describe_face, peak
from dfm.faces.yunet import Yunet
from dfm.features.correlation import correlate
from dfm.named_arrays import Arrays

YAWS = {"front": 0, "three-quarter": 45, "profile": 80}
WHITE_MARGIN = 18  # grey levels below a picture's bright tenth, within which its backdrop lies
PROFILE_SHIFT = 0.04  # in face units: five points put a profile's pivot about so far too deep
REACH = 2  # descriptors, by which a face may move onto its group's mean


def london_faces() -> pd.DataFrame:
    """The manifest's rows, with `yaw` and `face`. Those that face left are mirrored."""
    folder = Path(os.environ["DFM_DATA"], "london")
    network = Yunet(Path(os.environ["DFM_YUNET"]).read_bytes())
    table = pd.read_csv(folder / "pose.csv").query("split == 'tune'")

    def found(path: str, facing: str) -> Face:
        pixels = read_grey(folder / path)
        face = Face.locate(pixels, points=tuple(network.main_face(pixels)[0].points.ravel()))
        face = replace(face.coarser(96), cue=Cue.BOX, head=None)
        return face.moved(MIRROR) if facing == "left" else face

    faces = list(map(found, table.path, table.facing, strict=True))
    return table.assign(yaw=table.view.map(YAWS), face=faces)


def levelled(faces: Sequence[Face], frontal: Sequence[Face]) -> list[Face]:
    """Without their mean roll, and at the frontal faces' mean size.

    London's heads are upright and at one distance, but five points tilt a profile by 9 degrees.
    """

    def downwards(group: Sequence[Face]) -> complex:
        """The mean, with a mirrored face's image mirrored too."""
        maps = np.array([face.placement[:2, :2] for face in group])
        return complex(np.mean(maps[:, 1, 1] - 1j * maps[:, 0, 1] * np.sign(np.linalg.det(maps))))

    change = abs(downwards(frontal)) / downwards(faces)
    return [face.moved(similarity(abs(change), angle=np.angle(change))) for face in faces]


def on_other_backdrop(face: Face, rng: np.random.Generator) -> Face:
    """London's is white, and a view must not depend on that."""
    pixels = face.kept
    is_bright = (pixels > np.percentile(pixels, 90) - WHITE_MARGIN).astype(np.uint8)
    is_bright = cv2.morphologyEx(is_bright, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    _, regions = cv2.connectedComponents(is_bright)
    at_edge = np.isin(regions, np.concatenate([regions[:, 0], regions[:, -1], regions[0]]))
    share = cv2.GaussianBlur((at_edge & (is_bright > 0)).astype(float), (0, 0), 0.7)
    grain = cv2.GaussianBlur(rng.normal(size=pixels.shape), (0, 0), rng.uniform(0.6, 3))
    backdrop = np.exp(rng.uniform(np.log(30), np.log(255))) * (1 + rng.uniform(0, 0.5) * grain)
    return replace(face, kept=(pixels + share * (backdrop.clip(0) - pixels)).astype(np.float32))


def settled(faces: Sequence[Face], model: Arrays) -> list[Face]:
    """Each face moved onto their mean, which stays where the five points put it."""
    mean = np.mean([describe_face(face, model) for face in faces], axis=0, dtype=np.float32)[None]

    def moved(face: Face, x: float, y: float, angle: float, log_scale: float) -> Face:
        return about_centre(
            face.moved(similarity(1, x, y)), similarity(np.exp(log_scale), angle=angle)
        )

    def motion(face: Face) -> np.ndarray:
        likeness = correlate(describe_face(face, model, (REACH, REACH)), mean)[..., 0]
        y, x = np.unravel_index(likeness.argmax(), likeness.shape)
        found = np.array(
            [CELL * (peak(likeness[y]) - REACH), CELL * (peak(likeness[:, x]) - REACH), 0, 0]
        )
        for step in np.diag([0, 0, 0.08, 0.05])[2:]:
            tried = [describe_face(moved(face, *(found + n * step)), model) for n in (-1, 0, 1)]
            found += step * (peak(np.array([np.vdot(each, mean) for each in tried])) - 1)
        return found

    motions = np.array(list(map(motion, faces)))
    return [
        moved(face, *own) for face, own in zip(faces, motions - motions.mean(axis=0), strict=True)
    ]


def crop_of(face: Face, yaw: int) -> Grey:
    return FRAME.crop(face.moved(centre_of(Pose(yaw))), DESCRIPTORS.border)


def fit_reduction(groups: dict[int, list[Face]]) -> Arrays:
    crops = [crop_of(face, yaw) for yaw, faces in groups.items() for face in faces]
    return DESCRIPTORS.fit([*crops, *map(np.fliplr, crops)], "pose")


def crops_in(pose: Pose, groups: dict[int, list[Face]], rng: np.random.Generator) -> list[Grey]:
    """Of a pose that faces right: painted from the nearest real view, and any real ones."""
    crops = [
        crop_of(face, int(pose.yaw)) for face in groups.get(int(pose.yaw), ()) if not pose.pitch
    ]
    if pose in views.PAINTED:
        yaw = 0 if pose.yaw < 40 else 45
        for face in groups[yaw]:
            frontal = head_model.TurnedFace.of(face, Pose(yaw), head_model.average_depth())
            paint, background = head_model.PAINT.crop(frontal, 0), np.exp(rng.uniform(-0.7, 0.7))
            crops.append(views.painted(paint, pose, background))
    return crops


def fit_views(groups: dict[int, list[Face]]) -> Arrays:
    rng = np.random.default_rng(0)
    groups = {yaw: levelled(faces, groups[0]) for yaw, faces in groups.items()}
    groups[80] = [face.moved(similarity(x=PROFILE_SHIFT)) for face in groups[80]]
    groups[0] = with_mirror_images(groups[0])
    model = fit_reduction(groups)
    for yaw, faces in groups.items():
        groups[yaw] = [
            on_other_backdrop(face, rng) for face in settled(settled(faces, model), model)
        ]
    model, means = fit_reduction(groups), {}
    for pose in (pose for pose in views.POSES if pose.yaw >= 0):
        crops = crops_in(pose, groups, rng)
        means[Pose(-pose.yaw, pose.pitch)] = views.mean_view(map(np.fliplr, crops), model)
        means[pose] = views.mean_view(crops, model)
    return model | {"views": views.rounded([means[pose] for pose in views.POSES])}


def main() -> None:
    table = london_faces()
    model = fit_views({yaw: list(group.face) for yaw, group in table.groupby("yaw")})
    unmoved = model | {"convention": PLACES * np.eye(3)}
    posed = [
        find_pose(face.moved(centre_of(Pose(yaw))), unmoved)
        for face, yaw in zip(table.face, table.yaw, strict=True)
    ]
    table = table.assign(posed=pd.Series(posed, table.index, object))
    frontal = table[table.role == "gallery"].set_index("subject").posed
    turned = table[table.yaw > 0]
    depth = fit_depth(list(frontal[turned.subject]), list(turned.posed))
    np.savez_compressed(views.FILE, **model, depth=depth)


if __name__ == "__main__":
    main()
