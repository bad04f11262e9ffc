"""Landmark errors on London's `check` people, after training on its `tune` people.

    python benchmarks/landmarks.py [--people tune]

An error is the mean distance of the eye centres, nose tip and mouth corners from the truth, in
percent of that person's frontal eye distance. Frontal boxes are moved and scaled by up to 10%.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import jittered
from yardstick import farneback

import dfm
from dfm.api.given_images import given_pixels
from dfm.faces.face import Face
from dfm.faces.landmarks.graph import FRAME, NAMED
from dfm.faces.posing import find_pose
from dfm.faces.transforms import transform_points

# Of the makers' 189 points. They mark no nose tip, so it is the middle of those around it.
TRUE_POINTS = [[0], [1], [54, 55, 60], [87], [93]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--people", default="check")
    people, folder = parser.parse_args().people, Path(os.environ["DFM_DATA"], "london")
    faces = pd.read_csv(folder / "pose.csv", dtype={"subject": str})
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        faces[faces.split == "tune"].to_csv(file.name, index=False)
        model = dfm.landmarks(file.name, data=folder)

    marked = pd.read_csv(folder / "landmarks.csv").set_index(["path", "point"])
    labelled = pd.read_csv(folder / "five-points.csv", index_col="path")
    frontal = faces[faces.role == "gallery"].set_index("subject").path
    five, peer = list(NAMED.values()), farneback()
    mean = transform_points(FRAME.to_face, model.arrays["landmark_mean"][five].astype(float))
    print("| Faces | Sparse model | Mean shape in the box | Mean shape in the found pose | F |")
    print("|---|---|---|---|---|")
    for view, rows in (
        ("frontal", jittered(faces[faces.role == "gallery"])),
        ("three-quarter", faces[faces.view == "three-quarter"]),
    ):
        errors, seconds = [], []
        for row in rows[rows.split == people].itertuples():
            marks = marked.loc[frontal[row.subject]].to_numpy()
            truth = np.array([marks[points].mean(axis=0) for points in TRUE_POINTS])
            eyes = np.linalg.norm(truth[0] - truth[1])
            if view != "frontal":
                truth = labelled.loc[row.path].to_numpy().reshape(5, 2)
            pixels, box = given_pixels(folder / row.path), (row.x, row.y, row.w, row.h)
            start = time.perf_counter()
            found = model.locate(pixels, box).loc[five, ["x", "y"]].to_numpy()
            seconds.append(time.perf_counter() - start)
            face = Face.given(pixels, box)
            boxed = transform_points(face.placement @ model.arrays["convention"] / 1e4, mean)
            posed = find_pose(face, model.arrays).frontal(model.arrays).project(mean)
            errors.append(
                np.linalg.norm([found, boxed, posed] - truth, axis=-1).mean(axis=1) / eyes
            )
        cells = " | ".join(f"{100 * error:.1f}" for error in np.mean(errors, axis=0))
        print(f"| {len(errors)} {view} | {cells} | {np.median(seconds) / peer:.0f} |")


if __name__ == "__main__":
    main()
