"""From a file's bytes to the pixels that a viewer shows.

Pillow reads most files. It cuts colour to 8 bits and misreads deep TIFFs, so those go to OpenCV
and to tifffile.
"""

import bz2
import io
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from dfm.errors import ImageError

MAX_PIXELS = 64 * 10**6
MAX_EXPANDED_BYTES = 100 * 10**6
AR_RAW_SHAPE = (3, 576, 768)  # the AR database's files have no header
# Pillow has more decoders, and some of them start other programs.
FORMATS = ("JPEG", "PNG", "PPM", "BMP", "GIF", "TIFF", "WEBP", "AVIF")
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PNG_DEPTH_BYTE = 24  # in the header chunk, which every PNG starts with

Mode = Literal["L", "RGB"]


def decode_pixels(content: bytes, name: str, mode: Mode) -> NDArray[Any]:
    """(rows, columns) or (rows, columns, 3), at the file's own depth. `mode` is for 8-bit files."""
    try:
        return _decode(content, name, mode)
    except ImageError, MemoryError:  # a lack of memory says nothing about the image
        raise
    except Image.DecompressionBombError as error:
        raise _too_large() from error
    except UnidentifiedImageError as error:
        raise ImageError(f"cannot decode: not one of {', '.join(FORMATS)}") from error
    except Exception as error:  # decoders raise all kinds on a damaged file
        raise ImageError(f"cannot decode: {error}") from error


def is_picture(head: bytes) -> bool:
    """Whether a file that starts like this is in a format that is read."""
    if head.startswith(TIFF_SIGNATURES):
        return True
    Image.init()
    tests = (Image.OPEN[name][1] for name in FORMATS if name in Image.OPEN)
    return any(accepts is not None and accepts(head) is True for accepts in tests)


def shown_pixels(image: Image.Image, mode: Mode) -> NDArray[Any]:
    """Upright, and with transparency laid on white."""
    image.load()  # which turns a TIFF upright, and drops its tag
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if image.mode[0] in "IF":
        return _upright(np.asarray(image), orientation)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return _upright(np.asarray(image.convert(mode)), orientation)


def _decode(content: bytes, name: str, mode: Mode) -> NDArray[Any]:
    if content[:3] == b"BZh" and content[4:10] == b"1AY&SY":
        content = _expand(content)
    if name.lower().removesuffix(".bz2").endswith(".raw") and len(content) == np.prod(AR_RAW_SHAPE):
        return np.frombuffer(content, np.uint8).reshape(AR_RAW_SHAPE).transpose(1, 2, 0)
    if content.startswith(TIFF_SIGNATURES) and (deep := _deep_tiff(content)) is not None:
        return deep
    with Image.open(io.BytesIO(content), formats=FORMATS) as file:
        if file.width * file.height > MAX_PIXELS:
            raise _too_large()
        if _is_deep_colour(file, content):
            return _deep_colour(file, content)
        file.draft(mode, None)  # a JPEG holds its grey levels apart from its colour
        return shown_pixels(file, mode)


def _too_large() -> ImageError:
    return ImageError(f"the image has over {MAX_PIXELS // 10**6} million pixels")


def _expand(content: bytes) -> bytes:
    with bz2.open(io.BytesIO(content)) as file:
        expanded = file.read(MAX_EXPANDED_BYTES + 1)
    if len(expanded) > MAX_EXPANDED_BYTES:
        raise ImageError(f"the file expands to over {MAX_EXPANDED_BYTES // 10**6} MB")
    return expanded


def _is_deep_colour(file: ImageFile.ImageFile, content: bytes) -> bool:
    if not file.mode.startswith(("RGB", "LA")):
        return False
    if file.format == "PNG":
        return content[PNG_DEPTH_BYTE] == 16
    layout = file.tile[0].args if file.format == "PPM" else None
    return isinstance(layout, tuple) and layout[1] > 255  # its greatest level


def _deep_colour(file: ImageFile.ImageFile, content: bytes) -> NDArray[Any]:
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ImageError("cannot decode: the file is truncated or damaged")
    colour = pixels[..., 2::-1]
    if pixels.shape[2] == 4:
        colour = _on_white(colour, opacity=pixels[..., 3:] / np.iinfo(np.uint16).max)
    orientation = file.getexif().get(ExifTags.Base.Orientation, 1)
    return _upright(colour, orientation)


def _deep_tiff(content: bytes) -> NDArray[Any] | None:
    """None for a file of plain bytes, or of fewer bits."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        page = file.pages.first
        if np.max(page.bitspersample) <= 8 and page.sampleformat == tifffile.SAMPLEFORMAT.UINT:
            return None
        if page.imagewidth * page.imagelength > MAX_PIXELS:
            raise _too_large()
        kinds = tifffile.PHOTOMETRIC
        known: dict[int, int] = {kinds.MINISWHITE: 1, kinds.MINISBLACK: 1, kinds.RGB: 3}
        channels = known.get(page.photometric)
        if channels is None or page.imagedepth > 1 or page.samplesperpixel > channels + 1:
            raise ImageError("cannot decode: a TIFF of over 8 bits must be grey or RGB")
        samples = _whole_samples(page)
        orientation = page.tags.valueof("Orientation", 1)

    if "S" in page.axes:
        samples = np.moveaxis(samples, page.axes.index("S"), -1)
    samples = np.atleast_3d(samples)
    full_scale = 1.0 if samples.dtype.kind == "f" else 2**page.bitspersample - 1
    levels = samples[..., :channels]
    if page.photometric == kinds.MINISWHITE:
        levels = max(full_scale, float(levels.max())) - levels.astype(float)
    if any(page.extrasamples):  # 0 is a sample that is no opacity
        levels = _on_white(levels, opacity=samples[..., channels:] / full_scale)
    return _upright(levels[..., 0] if channels == 1 else levels, orientation)


def _whole_samples(page: Any) -> NDArray[Any]:
    """tifffile fills in what a file lacks, so a whole one is one that ignores the filling."""
    first, second = (page.asarray(maxworkers=1, fillvalue=filling) for filling in (0, 1))
    if not np.array_equal(first, second, equal_nan=True):
        raise ImageError("cannot decode: the file is cut short")
    return np.asarray(first)


def _on_white(levels: NDArray[Any], opacity: NDArray[Any]) -> NDArray[Any]:
    """White is the brightest level, since a 10-bit camera leaves most of 16 bits unused."""
    return np.asarray(levels * opacity + levels.max() * (1 - opacity))


def _upright(pixels: NDArray[Any], orientation: Any) -> NDArray[Any]:
    """By the EXIF tag. Pillow's own way also rewrites the other tags, and fails on odd ones."""
    if isinstance(orientation, bytes):  # a tag of the type BYTE
        orientation = orientation[0]
    if isinstance(orientation, str) and orientation.isdigit():
        orientation = int(orientation)
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels
