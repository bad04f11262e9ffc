"""Image files and arrays, as grey pixels."""

import bz2
import hashlib
import io
import stat
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from dfm.errors import ImageError

MAX_PIXELS = 64 * 10**6
MAX_FILE_BYTES = 500 * 10**6
MAX_EXPANDED_BYTES = 100 * 10**6
AR_RAW_SHAPE = (3, 576, 768)  # the AR database's files have no header
# Pillow has more decoders, and some of them start other programs.
FORMATS = ("JPEG", "PNG", "PPM", "BMP", "GIF", "TIFF", "WEBP")

Grey = NDArray[np.float32]


def read_bytes(path: Path) -> bytes:
    """A file's content. A lasting fault is an ImageError; a passing one stays an OSError."""
    try:
        facts = path.stat()
        if not stat.S_ISREG(facts.st_mode):
            raise ImageError("not a file")
        if facts.st_size > MAX_FILE_BYTES:
            raise ImageError(f"the file is over {MAX_FILE_BYTES // 10**6} MB")
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError) as error:
        raise ImageError("file not found") from error
    except PermissionError as error:
        raise ImageError("permission denied") from error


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


def _expand(content: bytes) -> bytes:
    try:
        with bz2.open(io.BytesIO(content)) as file:
            expanded = file.read(MAX_EXPANDED_BYTES + 1)
    except (OSError, EOFError) as error:
        raise ImageError(f"cannot decode: {error}") from error
    if len(expanded) > MAX_EXPANDED_BYTES:
        raise ImageError(f"the file expands to over {MAX_EXPANDED_BYTES // 10**6} MB")
    return expanded


def decode(content: bytes, name: str = "") -> Grey:
    """The picture that a viewer shows, in grey, at the file's own bit depth."""
    return as_grey(_decode(content, name, "L"))


def as_rgb(image: Path | Grey) -> NDArray[np.uint8]:
    """(rows, columns, 3). Levels that are not bytes are stretched to fill one."""
    pixels = _decode(read_bytes(image), image.name, "RGB") if isinstance(image, Path) else image
    if not np.array_equal(pixels, pixels.astype(np.uint8)):
        pixels = (pixels - pixels.min()) * (255 / (np.ptp(pixels) or 1))
    return np.broadcast_to(np.atleast_3d(pixels), (*pixels.shape[:2], 3)).astype(np.uint8, "C")


def _decode(content: bytes, name: str, mode: str) -> NDArray[Any]:
    if content[:3] == b"BZh" and content[4:10] == b"1AY&SY":
        content = _expand(content)
    if name.lower().removesuffix(".bz2").endswith(".raw") and len(content) == np.prod(AR_RAW_SHAPE):
        return np.frombuffer(content, np.uint8).reshape(AR_RAW_SHAPE).transpose(1, 2, 0)
    try:
        with Image.open(io.BytesIO(content), formats=FORMATS) as file:
            if file.width * file.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            file.draft(mode, None)  # a JPEG holds its grey levels apart from its colour
            image = ImageOps.exif_transpose(file)
            if image.has_transparency_data and not image.mode.startswith("I"):
                white = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(white, image.convert("RGBA"))
            pixels = np.asarray(image if image.mode[0] in "IF" else image.convert(mode))
    except Image.DecompressionBombError as error:
        raise ImageError(f"the image has over {MAX_PIXELS // 10**6} million pixels") from error
    except UnidentifiedImageError as error:
        raise ImageError(f"cannot decode: not one of {', '.join(FORMATS)}") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise ImageError(f"cannot decode: {error}") from error
    return pixels


def as_grey(array: ArrayLike) -> Grey:
    """Check an array of grey levels (rows, columns), or reduce one of RGB to grey."""
    pixels: NDArray[Any] = np.asarray(array)
    if pixels.dtype.kind not in "buif":
        raise ImageError(f"an image must hold numbers, not {pixels.dtype}")
    if pixels.ndim == 3 and pixels.shape[2] == 3:
        pixels = pixels @ np.array([0.299, 0.587, 0.114])
    if pixels.ndim != 2 or not pixels.size:
        raise ImageError(
            f"an image must have shape (rows, columns) or (rows, columns, 3), not {pixels.shape}"
        )
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise ImageError("the image holds NaN or infinity")
    return np.ascontiguousarray(pixels, np.float32)
