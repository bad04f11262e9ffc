"""Matching one pair."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from dataclasses import field as dataclass_field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dfm.data import images
from dfm.data.names import find_file, from_system
from dfm.defaults import DEFAULT_SOLVER
from dfm.errors import DfmError, ImageError, InputError
from dfm.faces.face import Box, Face, Origin
from dfm.faces.finder import find_face
from dfm.methods.base import Arrays, Method, Role, Usage, as_displacements
from dfm.methods.configs import continue_method, expand_configs
from dfm.methods.locating import locate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from dfm.api.lookup import StoredImageLookup

Image = str | os.PathLike[str] | ArrayLike
MAX_WHOLE_PIXELS = 2048 * 2048


@dataclass(frozen=True)
class Crop:
    picture: NDArray[np.int16]  # levels 0..255, with `margin` pixels around the template's frame
    margin: int
    # From (x, y) in the template's frame to (x, y) in the source image.
    to_source: Callable[[ArrayLike, ArrayLike], NDArray[Any]]


@dataclass(frozen=True)
class Match:
    score: float  # lower is more alike
    energy: float
    components: dict[str, float]
    # field[y, x] = (dy, dx) in pixels, from the template into the target; NaN where not matched
    field: NDArray[np.float32] = dataclass_field(repr=False)
    template: Crop = dataclass_field(repr=False)
    target: Crop = dataclass_field(repr=False)

    def figure(self) -> "Figure":
        from dfm.analysis.pair_figure import pair_figure

        if not self.field.size:
            raise InputError("this solver gives no field to draw")
        target = self.target
        return pair_figure(self.template.picture, target.picture, self.field, target.margin)


def match(
    template: Image,
    target: Image,
    solver: str | None = None,
    *,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    crop: bool = True,
    template_box: Box | None = None,
    target_box: Box | None = None,
    model: str | os.PathLike[str] | None = None,
    config: str | None = None,
) -> Match:
    """Warp one image onto another.

    Parameters
    ----------
    template, target
        Paths or arrays. They play the parts of the gallery image and of the probe.
    solver, preset, settings
        The method, by default `p2dw-fose`. Its model is fitted on the template.
    crop
        False takes both images as they are, with no face handling: general registration.
    template_box, target_box
        Face boxes (x, y, w, h). Without one, the image is the face.
    model, config
        A store, and one of its configs, whose settings and model are used. An image of its
        manifest, known by its label, path or pixels, is framed as the manifest says. So a pair
        of the store gives the store's bits.
    """
    if not crop and (template_box is not None or target_box is not None):
        raise InputError("a face box has no use with crop=False")
    lookup = None
    if model is not None:
        from dfm.api.lookup import StoredImageLookup

        if preset or settings:
            raise InputError("a store's config fixes the settings: leave out preset and settings")
        lookup = StoredImageLookup(model, config, solver)
        method = continue_method(lookup.config.name, lookup.config.spec, [str(solver)])
    elif config is not None:
        raise InputError("a config needs the store that holds it, as the model")
    else:
        values = {key: [value] for key, value in (settings or {}).items()}
        usage = Usage(training_faces=1, whole_images=not crop)
        method = expand_configs([solver or DEFAULT_SOLVER], preset, values, usage=usage)[0].method

    if crop:
        fitted = lookup.model if lookup else method.fit([given_face(template, template_box)])
        gallery = _prepare_face(method, fitted, "gallery", template, template_box, lookup)
        probe = _prepare_face(method, fitted, "probe", target, target_box, lookup)
    else:
        first, second = _whole(template), _whole(target)
        fitted = lookup.model if lookup else method.fit_whole(first)
        gallery = method.prepare_whole(first, "gallery", fitted)
        probe = method.prepare_whole(second, "probe", fitted)

    only = np.zeros(1, np.intp)
    matches = method.match(gallery, probe, (only, only), fitted, fields=True)
    if matches.faults:
        raise DfmError(f"{method.name} {matches.faults[0].summary}")
    field = np.empty((0, 0, 2), np.int16) if matches.field is None else matches.field[0]
    numbers = {name: float(values[0]) for name, values in matches.values.items()}
    fixed, moving = (gallery, probe) if method.template_role == "gallery" else (probe, gallery)
    margin = method.margin if crop else 0

    def cropped(prepared: Arrays, margin: int) -> Crop:
        image = {name: rows[0] for name, rows in prepared.items()}
        return Crop(image["picture"], margin, partial(method.to_source, image, fitted))

    return Match(
        score=numbers.pop("score"),
        energy=numbers.pop("energy"),
        components=numbers,
        field=as_displacements(field),
        template=cropped(fixed, 0),
        target=cropped(moving, margin),
    )


def _given_source(image: Image) -> Path | NDArray[Any]:
    if isinstance(image, str | os.PathLike):
        return find_file(Path(), from_system(os.path.expanduser(image)))  # noqa: PTH111
    return images.given_array(image)


def given_pixels(image: Image) -> images.Grey:
    source = _given_source(image)
    if not isinstance(source, Path):
        return images.given_grey(source)
    with _naming(image):
        return images.read_grey(source)


@contextmanager
def _naming(image: Image) -> Iterator[None]:
    try:
        yield
    except ImageError as error:
        if not isinstance(image, str | os.PathLike):
            raise
        raise ImageError(f"{image}: {error}") from error


def _whole(image: Image) -> images.Grey:
    pixels = given_pixels(image)
    if pixels.size > MAX_WHOLE_PIXELS:
        raise ImageError(f"an image to match whole may have {MAX_WHOLE_PIXELS:,} pixels at most")
    return pixels


def given_face(image: Image, box: Box | None) -> Face:
    if box is not None and not (len(box) == 4 and np.isfinite(box).all() and min(box[2:]) >= 2):
        raise InputError(f"a face box is (x, y, w, h) in pixels, not {box}")
    pixels = given_pixels(image)
    with _naming(image):
        face = Face.given(pixels, None if box is None else tuple(box))  # type: ignore[arg-type]
    return face.seen_in(_given_source(image))


def _prepare_face(
    method: Method[Any],
    model: Arrays,
    role: Role,
    image: Image,
    box: Box | None,
    lookup: "StoredImageLookup | None",
) -> Arrays:
    if lookup is None:
        return method.prepare([given_face(image, box)], role, model)
    row = None if box is not None else _row_of(image, role, lookup)
    if row is not None and (prepared := lookup.prepared(row, role)) is not None:
        return prepared
    lookup.check_matcher(method)
    if row is not None:
        entry = lookup.manifest.entry(row)
        is_label = isinstance(image, str | os.PathLike) and not Path(image).expanduser().exists()
        image = entry.path if is_label else image
        face = locate(given_pixels(image), entry, model).seen_in(_given_source(image))
    elif box is None and lookup.manifest.detects:
        # A new image is treated like the store's own that have no box.
        found = find_face(given_pixels(image), model)
        face = replace(found, origin=Origin(_given_source(image), None))
    else:
        face = given_face(image, box)
    return method.prepare([face], role, model)


def _row_of(image: Image, role: Role, lookup: "StoredImageLookup") -> int | None:
    row = lookup.row_of_name(image, role) if isinstance(image, str | os.PathLike) else None
    return lookup.row_of_pixels(given_pixels(image), role) if row is None else row
