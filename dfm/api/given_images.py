"""Images as a caller gives them: paths, arrays or Pillow's images."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dfm.data import images
from dfm.data.geometry import Box
from dfm.data.names import find_file, from_system
from dfm.errors import ImageError, InputError
from dfm.methods.image_values import SourceImage
from dfm.remote import as_path

Image = str | os.PathLike[str] | ArrayLike


def names_file(image: Image) -> bool:
    return isinstance(image, str | os.PathLike) or hasattr(image, "fs")  # as paths on S3 have


def file_named(image: Any) -> Path:
    return find_file(Path(), from_system(str(as_path(image))))


def _source(image: Image) -> Path | NDArray[Any]:
    return file_named(image) if names_file(image) else images.given_array(cast(ArrayLike, image))


def _grey(source: Path | NDArray[Any]) -> images.Grey:
    return images.given_grey(source) if isinstance(source, np.ndarray) else images.read_grey(source)


def given_pixels(image: Image) -> images.Grey:
    with naming(image):
        return _grey(_source(image))


def given_image(image: Image, box: Box | None = None, *, detect: bool = False) -> SourceImage:
    if box is not None and not (len(box) == 4 and np.isfinite(box).all() and min(box[2:]) >= 2):
        raise InputError(f"a face box is (x, y, w, h) in pixels, not {box}")
    source = _source(image)
    return SourceImage(
        label=str(image) if names_file(image) else "the image",
        read=lambda: _grey(source),
        colours=source,
        box=None if box is None else (box[0], box[1], box[2], box[3]),
        detect=detect,
    )


@contextmanager
def naming(image: Image) -> Iterator[None]:
    """Put a file's name before the errors that concern it."""
    try:
        yield
    except ImageError as error:
        if not names_file(image):
            raise
        raise ImageError(f"{image!s}: {error}") from error
