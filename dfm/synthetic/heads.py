"""Rendered heads: seeded, textured 3D faces at any pose, with true correspondences.

A head is a dense sheet of points around the vertical axis. x runs to the image's right, y down,
z towards the camera; the face is 1 high from forehead to chin. Projection is orthographic.
"""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dfm.data.geometry import Box
from dfm.faces.transforms import Pose

SHAPE = (160, 128)
FACE_HEIGHT = 96  # pixels
SHEET = (256, 512)
BACKGROUND = 0.8
SKIN_DEPTH = 0.03  # a point this close behind the nearest one at its pixel is still visible


@dataclass(frozen=True)
class View:
    pixels: NDArray[np.uint8]
    box: Box
    surface: NDArray[np.float32]  # (rows, columns, 3): the head's point at each pixel, or NaN
    pose: Pose

    def field_to(self, other: "View") -> NDArray[np.float32]:
        """The true (dy, dx) into another view of the same head. NaN where a point is hidden."""
        here, there = (self.surface @ view.pose.rotation().T for view in (self, other))
        column, row = np.nan_to_num(_to_image(there), nan=-1).round().astype(int).transpose(2, 0, 1)
        nearest = (other.surface @ other.pose.rotation().T)[..., 2]
        nearest = nearest[row.clip(0, SHAPE[0] - 1), column.clip(0, SHAPE[1] - 1)]
        visible = np.abs(there[..., 2] - nearest) < SKIN_DEPTH
        moves = (there - here)[..., 1::-1] * FACE_HEIGHT
        return np.where(visible[..., None], moves, np.nan).astype(np.float32)


def _to_image(points: NDArray[Any]) -> NDArray[np.floating]:
    return points[..., :2] * FACE_HEIGHT + np.array([SHAPE[1] - 1, SHAPE[0] - 1]) / 2


class Head:
    """One synthetic person. The same `person` and `seed` always give the same head."""

    def __init__(self, person: int, seed: int = 0) -> None:
        self._key = (seed, person)
        rng = np.random.default_rng(self._key)
        y = np.linspace(-0.72, 0.58, SHEET[0])[:, None]
        angle = np.linspace(-np.pi, np.pi, SHEET[1])[None, :]
        across = 0.38 * angle

        def vary(typical: float, spread: float = 0.12) -> float:
            return typical * (1 + spread * rng.uniform(-1, 1))

        def pair(x: float, at: float, width: float, height: float) -> NDArray[Any]:
            """A smooth spot at (x, at), and its mirror image."""
            spot = np.exp(-(((np.abs(across) - x) / width) ** 2))
            return spot * np.exp(-(((y - at) / height) ** 2))

        def grain(rows: int) -> NDArray[Any]:
            noise = rng.standard_normal((rows, 2 * rows), np.float32).astype(float)
            return cv2.resize(noise, SHEET[::-1], interpolation=cv2.INTER_CUBIC)

        eye_x, eye_y, nose_y, mouth_y = vary(0.18), vary(-0.1, 0.2), vary(0.11, 0.25), vary(0.29)
        relief = (
            vary(0.1, 0.3) * pair(0, nose_y - 0.02, vary(0.055, 0.25), 0.07)
            + vary(0.04, 0.4) * pair(0, eye_y + 0.08, 0.035, 0.09)
            - vary(0.035, 0.4) * pair(eye_x, eye_y, 0.09, 0.055)
            + vary(0.025, 0.5) * pair(0, mouth_y, 0.11, 0.045)
            + vary(0.06, 0.4) * pair(0, 0.45, 0.14, 0.08)
            + 0.003 * grain(8)
        )
        girth = np.sqrt(np.maximum(1 - np.abs((y + 0.07) / 0.65) ** vary(2.7), 0))
        x = (vary(0.39, 0.06) + relief) * girth * np.sin(angle)
        z = (vary(0.43, 0.06) + relief) * girth * np.cos(angle)
        sheet = np.stack([x, np.broadcast_to(y, SHEET), z], axis=-1)
        normals = np.cross(np.gradient(sheet, axis=1), np.gradient(sheet, axis=0))
        normals /= np.linalg.norm(normals, axis=-1, keepdims=True) + 1e-12

        albedo = vary(0.7, 0.25) * (1 + 0.04 * grain(24) + 0.04 * grain(56))
        brow_y = eye_y - vary(0.085, 0.25)
        hairline = vary(-0.47) + 0.8 * np.maximum(np.abs(across) - 0.33, 0) ** 0.7
        for spot, shade in (
            (pair(eye_x, brow_y, vary(0.085, 0.2), vary(0.02, 0.4)), vary(0.2, 0.6)),
            (pair(eye_x, eye_y - 0.008, vary(0.07), vary(0.03)), 0.25),
            (pair(eye_x, eye_y, vary(0.055), vary(0.018)), 0.9),
            (pair(eye_x, eye_y, 0.022, 0.022), 0.08),
            (pair(vary(0.035, 0.25), nose_y + 0.04, 0.02, 0.012), 0.2),
            (pair(0, mouth_y, vary(0.12, 0.2), vary(0.032, 0.3)), vary(0.42, 0.2)),
            (pair(0, mouth_y, vary(0.13, 0.2), 0.008), 0.15),
            (np.clip((hairline - y) * 30, 0, 1), vary(0.22, 0.7) + 0.03 * grain(64)),
        ):
            albedo += (shade - albedo) * np.minimum(1.6 * spot, 1)
        self._points, self._normals = sheet.reshape(-1, 3), normals.reshape(-1, 3)
        self._albedo = albedo.ravel()
        self._face = ((np.abs(across) < 0.55) & (np.abs(y) < 0.5)).ravel()

    def render(self, pose: Pose, shot: int = 0) -> View:
        """A photograph. Each `shot` has its own light, exposure and noise."""
        rng = np.random.default_rng((*self._key, shot, 1))
        rotation = pose.rotation()
        turned = self._points @ rotation.T
        position, depth = _to_image(turned), turned[:, 2]
        column, row = np.rint(position).astype(np.intp).T
        pixel = row.clip(0, SHAPE[0] - 1) * SHAPE[1] + column.clip(0, SHAPE[1] - 1)
        nearest = np.full(SHAPE[0] * SHAPE[1], -np.inf)
        np.maximum.at(nearest, pixel, depth)
        visible = np.flatnonzero(depth > nearest[pixel] - SKIN_DEPTH)
        pixel = pixel[visible]
        counts = np.bincount(pixel, minlength=nearest.size).astype(np.float32)
        counts[counts == 0] = np.nan

        def average(values: NDArray[Any]) -> NDArray[Any]:
            return (np.bincount(pixel, values[visible], nearest.size) / counts).reshape(SHAPE)

        light = np.array([rng.uniform(-0.4, 0.4), rng.uniform(-0.5, -0.1), 0.9])
        lit = self._albedo * (0.35 + 0.65 * np.maximum(self._normals @ (light @ rotation), 0))
        levels = np.nan_to_num(average(lit), nan=BACKGROUND) * rng.uniform(200, 255)
        pixels = np.clip(levels + rng.normal(0, 1.5, SHAPE), 0, 255).round().astype(np.uint8)
        surface = np.stack([average(axis) for axis in self._points.T], axis=-1)
        face = position[visible[self._face[visible]]]
        left, right = (face[:, 0].min(), face[:, 0].max()) if len(face) else (0, SHAPE[1])
        top = (SHAPE[0] - FACE_HEIGHT) // 2 - 0.25 * FACE_HEIGHT * np.sin(np.radians(pose.pitch))
        box = (round(left), round(top), max(2, round(right - left)), FACE_HEIGHT)
        return View(pixels, box, surface.astype(np.float32), pose)


def write_heads(folder: Path, people: int, probes: Sequence[Pose], seed: int = 0) -> Path:
    """Render a frontal gallery image and some probes of each person. Returns the manifest."""
    folder.mkdir(parents=True, exist_ok=True)
    manifest = folder / "faces.csv"
    with manifest.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "subject", "role", *Pose._fields, "x", "y", "w", "h"])
        for person in range(people):
            head = Head(person, seed)
            for shot, pose in enumerate([Pose(), *probes]):
                view, name = head.render(pose, shot), f"{person:04}-{shot}.png"
                Image.fromarray(view.pixels).save(folder / name, compress_level=1)
                role = "probe" if shot else "gallery"
                writer.writerow([name, f"{person:04}", role, *pose, *view.box])
    return manifest
