"""Image files and arrays, as grey pixels."""

import hashlib
import stat
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from dfm import shared_disk
from dfm.data.decoding import decode_pixels, shown_pixels
from dfm.errors import AbsentImageError, ImageError
from dfm.remote import file_system, is_remote, reaching

MAX_FILE_BYTES = 500 * 10**6
LUMA = np.array([0.299, 0.587, 0.114])  # ITU-R BT.601, as in Pillow and in JPEG

Grey = NDArray[np.float32]


def read_bytes(path: Path) -> bytes:
    """A file's content. A lasting fault is an ImageError; a passing one stays an OSError."""
    try:
        with reaching(path):
            if is_remote(path):
                return _read_object(path)
            return shared_disk.afresh(path, lambda: _read_file(path))
    except (FileNotFoundError, NotADirectoryError) as error:
        raise AbsentImageError("file not found") from error
    except PermissionError as error:
        advice = ": check the AWS keys" if is_remote(path) else ""
        raise AbsentImageError(f"permission denied{advice}") from error


def _read_file(path: Path) -> bytes:
    facts = path.stat()
    _refuse_unfit(facts.st_size, is_file=stat.S_ISREG(facts.st_mode))
    return path.read_bytes()


def _read_object(path: Path) -> bytes:
    facts = file_system(path).info(str(path))
    _refuse_unfit(facts["size"], is_file=facts["type"] == "file")
    return bytes(file_system(path).cat_file(str(path)))


def _refuse_unfit(size: int, *, is_file: bool) -> None:
    if not is_file:
        raise ImageError("not a file")
    if size > MAX_FILE_BYTES:
        raise ImageError(f"the file is over {MAX_FILE_BYTES // 10**6} MB")


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_digest(path: Path) -> str:
    """The digest of a file, or "" if it cannot be had."""
    try:
        return digest(read_bytes(path))
    except ImageError:
        return ""


def pixel_digest(pixels: Grey) -> str:
    return digest(repr(pixels.shape).encode() + pixels.tobytes())


def decode(content: bytes, name: str = "") -> Grey:
    """The picture that a viewer shows, in grey, at the file's own bit depth."""
    return as_grey(decode_pixels(content, name, "L"))


def read_grey(path: Path) -> Grey:
    return decode(read_bytes(path), path.name)


def given_array(image: ArrayLike | Image.Image) -> NDArray[Any]:
    """The grey levels or the RGB of an image that a caller holds in memory."""
    pixels = np.asarray(image)
    if pixels.dtype == np.uint8 and pixels.shape[2:] == (4,) and isinstance(image, np.ndarray):
        image = Image.fromarray(pixels)
    return shown_pixels(image, "RGB") if isinstance(image, Image.Image) else pixels


def given_grey(pixels: NDArray[Any]) -> Grey:
    """Bytes of RGB get the grey levels that they would get in a file."""
    if pixels.dtype == np.uint8 and pixels.shape[2:] == (3,) and pixels.size:
        pixels = np.asarray(Image.fromarray(pixels).convert("L"))
    return as_grey(pixels)


def as_rgb(image: Path | NDArray[Any]) -> NDArray[np.uint8]:
    """(rows, columns, 3). Levels that are not bytes are stretched to fill one."""
    if not isinstance(image, np.ndarray):
        image = decode_pixels(read_bytes(image), image.name, "RGB")
    if not np.array_equal(image, image.astype(np.uint8)):
        image = (image - image.min()) * (255 / (np.ptp(image) or 1))
    return np.broadcast_to(np.atleast_3d(image), (*image.shape[:2], 3)).astype(np.uint8, "C")


def as_grey(array: ArrayLike) -> Grey:
    """Check an array of grey levels (rows, columns), or reduce one of RGB to grey."""
    pixels: NDArray[Any] = np.asarray(array)
    if pixels.dtype.kind not in "buif":
        raise ImageError(f"an image must hold numbers, not {pixels.dtype}")
    if pixels.ndim == 3 and pixels.shape[2] == 3:
        pixels = pixels @ LUMA
    if pixels.ndim != 2 or not pixels.size:
        raise ImageError(
            f"an image must have shape (rows, columns) or (rows, columns, 3), not {pixels.shape}"
        )
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise ImageError("the image holds NaN or infinity")
    return np.ascontiguousarray(pixels, np.float32)
