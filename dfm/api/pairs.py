"""Matching one pair."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from dataclasses import field as dataclass_field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dfm.api.given_images import Image, given_image, given_pixels, naming
from dfm.data.geometry import Box
from dfm.data.images import Grey
from dfm.defaults import DEFAULT_SOLVER
from dfm.errors import ImageError, InputError
from dfm.methods import whole_images
from dfm.methods.calibration import RAW_SCORE
from dfm.methods.configs import expand_configs
from dfm.methods.image_values import Role
from dfm.methods.in_memory import InMemory
from dfm.methods.matching import Matching
from dfm.methods.pair_values import Matches, as_displacements
from dfm.methods.pipeline import Pipeline
from dfm.methods.settings import Usage
from dfm.methods.users.code import Named
from dfm.named_arrays import Arrays
from dfm.remote import as_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from dfm.api.lookup import StoredImageLookup

MAX_WHOLE_PIXELS = 2048 * 2048


@dataclass(frozen=True)
class MatchedCrop:
    picture: NDArray[np.int16]  # levels 0..255, with `margin` pixels around the template's frame
    margin: int
    # From (x, y) in the template's frame to (x, y) in the source image.
    to_source: Callable[[ArrayLike, ArrayLike], NDArray[Any]]


@dataclass(frozen=True)
class Match:
    """What `dfm.match` gives.

    Attributes
    ----------
    score, raw_score
        Lower is more alike. They differ only with a store's model, which calibrates the score.
    energy
        What the solver minimised.
    components
        The score's texture and shape terms, if it has them.
    field
        `field[y, x]` is (dy, dx) in pixels, from the template into the target. It is NaN where
        nothing was matched.
    template, target
        Each crop's `picture`, and its `to_source(x, y)`, which gives a point's place in the image.
    """

    score: float
    raw_score: float
    energy: float
    components: dict[str, float]
    field: NDArray[np.float32] = dataclass_field(repr=False)
    template: MatchedCrop = dataclass_field(repr=False)
    target: MatchedCrop = dataclass_field(repr=False)

    def figure(self) -> "Figure":
        """Draw the template, the target, the target warped back, and the grid.

        Examples
        --------
        >>> m = dfm.match("heads/0000-0.png", "heads/0000-2.png", model="run.zarr", config="p2dw")
        >>> m.figure().savefig("pair.png")
        """
        from dfm.analysis.pair_figure import pair_figure

        if not self.field.size:
            raise InputError("this solver gives no field to draw")
        target = self.target
        return pair_figure(self.template.picture, target.picture, self.field, target.margin)


def match(
    template: Image,
    target: Image,
    solver: Named | None = None,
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
        of the store gives the store's bits. `solver` and `settings` then only name again any
        class of yours that the config needs.

    Examples
    --------
    >>> m = dfm.match("heads/0000-0.png", "heads/0000-2.png", "rgt", crop=False)
    >>> m.field.shape
    (160, 128, 2)
    """
    if not crop and (template_box is not None or target_box is not None):
        raise InputError("a face box has no use with crop=False")
    lookup = None
    if model is not None:
        from dfm.api.lookup import StoredImageLookup

        if preset:
            raise InputError("a store's config fixes the settings: leave out the preset")
        lookup = StoredImageLookup(model, config, solver, settings)
        method = lookup.method
    elif config is not None:
        raise InputError("a config needs the store that holds it, as the model")
    else:
        values = {key: [value] for key, value in (settings or {}).items()}
        is_unplaced = template_box is None or target_box is None
        usage = Usage(training_faces=1, whole_images=not crop, has_unplaced_faces=is_unplaced)
        method = expand_configs([solver or DEFAULT_SOLVER], preset, values, usage=usage)[0].method

    if not crop:
        return _match_whole(method, _whole(template), _whole(target), lookup)
    if lookup is not None:
        gallery = _recalled(lookup, template, template_box, "gallery")
        return _match_faces(method, gallery, _recalled(lookup, target, target_box, "probe"))
    work, first = InMemory(method), given_image(template, template_box)
    with naming(template):
        gallery = work.fit([first]).prepare([first], "gallery")
    second = given_image(target, target_box)
    with naming(target):
        probe = work.prepare([second], "probe")
    return _match_faces(method, gallery, probe)


def _match_faces(method: Pipeline, gallery: Arrays, probe: Arrays) -> Match:
    only = np.zeros(1, np.intp)
    matches = Matching(method).match(gallery, probe, (only, only), fields=True)

    def cropped(prepared: Arrays, margin: int) -> MatchedCrop:
        image = {name: rows[0] for name, rows in prepared.items()}
        return MatchedCrop(image["picture"], margin, partial(method.to_source, image))

    template, target = _template_first(method, gallery, probe)
    return _as_match(matches, cropped(template, 0), cropped(target, method.solver.margin))


def _match_whole(
    method: Pipeline, first: Grey, second: Grey, lookup: "StoredImageLookup | None"
) -> Match:
    whole_images.check_takes_whole_images(method)
    if lookup is None:
        whole_images.fit_whole(method, first)
    else:
        lookup.check_can_prepare()
    gallery, probe = (whole_images.prepare_whole(method, image) for image in (first, second))
    template, target = _template_first(method, gallery, probe)

    def in_place(x: ArrayLike, y: ArrayLike) -> NDArray[np.float64]:
        return np.array(np.broadcast_arrays(x, y), np.float64)

    crops = (MatchedCrop(each["picture"][0], 0, in_place) for each in (template, target))
    return _as_match(whole_images.match_whole(method, template, target), *crops)


def _template_first(method: Pipeline, gallery: Arrays, probe: Arrays) -> tuple[Arrays, Arrays]:
    return (gallery, probe) if method.solver.template_role == "gallery" else (probe, gallery)


def _as_match(matches: Matches, template: MatchedCrop, target: MatchedCrop) -> Match:
    if matches.faults:
        raise matches.faults[0].as_error("the pair fails")
    field = np.empty((0, 0, 2), np.int16) if matches.field is None else matches.field[0]
    numbers = {name: float(values[0]) for name, values in matches.values.items()}
    return Match(
        raw_score=numbers.pop(RAW_SCORE, numbers["score"]),
        score=numbers.pop("score"),
        energy=numbers.pop("energy"),
        components=numbers,
        field=as_displacements(field),
        template=template,
        target=target,
    )


def _whole(image: Image) -> Grey:
    pixels = given_pixels(image)
    if pixels.size > MAX_WHOLE_PIXELS:
        raise ImageError(f"an image to match whole may have {MAX_WHOLE_PIXELS:,} pixels at most")
    return pixels


def _recalled(lookup: "StoredImageLookup", image: Image, box: Box | None, role: Role) -> Arrays:
    """An image as a store has prepared it, or would."""
    row = None if box is not None else _row_of(image, role, lookup)
    if row is not None and (prepared := lookup.prepared(row, role)) is not None:
        return prepared
    lookup.check_can_prepare()
    if row is None:  # it is treated like the store's own that have no box
        source = given_image(image, box, detect=lookup.manifest.detects)
    else:
        entry = lookup.manifest.entry(row)
        is_label = isinstance(image, str | os.PathLike) and not as_path(image).exists()
        image = entry.path if is_label else image
        source = replace(
            given_image(image), box=entry.box, points=entry.points, detect=entry.detect
        )
    with naming(image):
        return InMemory(lookup.method).prepare([source], role)


def _row_of(image: Image, role: Role, lookup: "StoredImageLookup") -> int | None:
    row = lookup.row_of_name(image, role) if isinstance(image, str | os.PathLike) else None
    return lookup.row_of_pixels(given_pixels(image), role) if row is None else row
