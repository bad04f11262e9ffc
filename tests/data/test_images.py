import bz2
import io
import struct

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from dfm.data import images
from dfm.errors import ImageError
from dfm.faces.face import EYE_DISTANCE, EYES_ABOVE_CENTRE, Face
from dfm.faces.framing import Frame

GREY = np.random.default_rng(0).integers(0, 256, (30, 20), np.uint8)


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("L", "PPM"), ("RGB", "PNG"), ("RGBA", "PNG"), ("P", "TIFF"), ("L", "GIF"), ("RGB", "BMP")],
)
def test_formats_give_the_same_grey(mode, kind):
    content = encoded(Image.fromarray(GREY).convert(mode), kind)
    np.testing.assert_array_equal(images.decode(content), GREY)


def test_transparency_shows_white():
    rgba = np.dstack([GREY] * 3 + [np.where(GREY > 99, 255, 0).astype(np.uint8)])
    shown = images.decode(encoded(Image.fromarray(rgba), "PNG"))
    np.testing.assert_array_equal(shown, np.where(GREY > 99, GREY, 255))


def test_a_palette_gives_its_colours_not_its_indices():
    image = Image.fromarray(GREY).convert("P")
    image.putpalette(np.repeat(np.arange(255, -1, -1, np.uint8), 3).tobytes())
    np.testing.assert_array_equal(images.decode(encoded(image, "TIFF"), "wrong.JPG"), 255 - GREY)


def test_bz2_is_read_in_place_up_to_a_limit(monkeypatch):
    content = bz2.compress(encoded(Image.fromarray(GREY), "PPM"))
    np.testing.assert_array_equal(images.decode(content), GREY)
    with pytest.raises(ImageError, match="cannot decode"):
        images.decode(content[:-20])
    monkeypatch.setattr("dfm.data.decoding.MAX_EXPANDED_BYTES", 500)
    with pytest.raises(ImageError, match="expands to over"):
        images.decode(content)


def test_ar_raw_files_are_planar():
    planes = np.zeros((3, 576, 768), np.uint8)
    planes[1, 10, 20] = 200
    grey = images.decode(planes.tobytes(), "M-001-1.RAW")
    assert grey[10, 20] == pytest.approx(0.587 * 200) == grey.sum()


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_kept(kind):
    deep = GREY.astype(np.uint16) * 16
    np.testing.assert_array_equal(images.decode(encoded(Image.fromarray(deep), kind)), deep)


def as_tiff(pixels, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, pixels, **options)
    return file.getvalue()


def by_opencv(suffix, pixels):
    return cv2.imencode(suffix, pixels)[1].tobytes()


DEEP = GREY.astype(np.uint16) * 4 + 1  # as from a 10-bit camera
DEEP_RGB = np.dstack([DEEP] * 3)
OPAQUE = np.dstack([DEEP_RGB, np.full_like(DEEP, 65535)])
DEEP_FILES = {
    "png": lambda: by_opencv(".png", DEEP_RGB),
    "png with alpha": lambda: by_opencv(".png", OPAQUE),
    "ppm": lambda: by_opencv(".ppm", DEEP_RGB),
    "tiff": lambda: as_tiff(DEEP_RGB, photometric="rgb", byteorder=">"),
    "tiff with alpha": lambda: as_tiff(OPAQUE, photometric="rgb", extrasamples=[2]),
    "float tiff": lambda: as_tiff(DEEP_RGB.astype(np.float32), photometric="rgb"),
    "planar": lambda: as_tiff(
        np.stack([DEEP] * 3), photometric="rgb", planarconfig="separate", compression="lzw"
    ),
    "white is zero": lambda: as_tiff(65535 - DEEP, photometric="miniswhite"),
    "turned": lambda: as_tiff(np.rot90(DEEP_RGB), photometric="rgb", extratags=[(274, 3, 1, 6)]),
}


@pytest.mark.parametrize("kind", DEEP_FILES)
def test_deep_files_read_as_their_grey_twin(kind):
    content = DEEP_FILES[kind]()
    np.testing.assert_array_equal(images.decode(content), DEEP)
    with pytest.raises(ImageError, match="cannot decode"):
        images.decode(content[: len(content) // 2])


def test_deep_colours_keep_their_order():
    red = np.dstack([DEEP, 0 * DEEP, 0 * DEEP])
    for content in (by_opencv(".png", red[..., ::-1]), as_tiff(red, photometric="rgb")):
        np.testing.assert_allclose(images.decode(content), 0.299 * DEEP, rtol=1e-6)


def test_planar_and_inverted_bytes_read_as_their_grey_twin():
    planar = as_tiff(np.stack([GREY] * 3), photometric="rgb", planarconfig="separate")
    for content in (planar, as_tiff(255 - GREY, photometric="miniswhite")):
        np.testing.assert_array_equal(images.decode(content), GREY)
    signed = (GREY.astype(int) - 128).astype(np.int8)
    np.testing.assert_array_equal(images.decode(as_tiff(signed)), signed)


@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation_is_turned_as_pillow_turns_it(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encoded(Image.fromarray(GREY), "PNG", exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    np.testing.assert_array_equal(images.decode(content), expected)


@pytest.mark.parametrize("orientation_type", [1, 3, 4])
def test_exif_tags_of_unusual_types_do_no_harm(orientation_type):
    def tags(*entries):
        packed = (struct.pack("<HHII", tag, kind, 1, value) for tag, kind, value in entries)
        return struct.pack("<H", len(entries)) + b"".join(packed) + bytes(4)

    signed_altitude = tags((6, 10, 56)) + struct.pack("<ii", -3, 1)
    exif = b"Exif\0\0II*\0\x08\0\0\0" + tags((274, orientation_type, 6), (34853, 4, 38))
    content = encoded(
        Image.fromarray(np.rot90(GREY)), "JPEG", quality=100, exif=exif + signed_altitude
    )
    np.testing.assert_allclose(images.decode(content), GREY, atol=2)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "GIF", "BMP", "WEBP", "AVIF"])
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_raises_nothing_but_its_own_error(kind):
    rng, whole, failures = np.random.default_rng(0), encoded(Image.fromarray(GREY), kind), 0
    for _ in range(60):
        content = np.frombuffer(whole, np.uint8).copy()
        content[rng.integers(0, 150, 3)] = rng.integers(0, 256, 3)
        try:
            images.decode(content.tobytes())
        except ImageError:
            failures += 1
    assert failures


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "JPEG"])
def test_exif_rotation_is_applied(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    content = encoded(
        Image.fromarray(np.rot90(GREY)),
        kind,
        exif=exif,
        **({"quality": 100} if kind == "JPEG" else {}),
    )
    np.testing.assert_allclose(images.decode(content), GREY, atol=2 * (kind == "JPEG"))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "PPM", "TIFF", "GIF", "BMP"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.7])
def test_truncated_files_fail(kind, kept):
    content = encoded(Image.fromarray(np.tile(GREY, (4, 4))), kind)
    with pytest.raises(ImageError, match="cannot decode"):
        images.decode(content[: int(kept * len(content))])


@pytest.mark.parametrize("side", [9000, 40000])
def test_huge_images_are_refused_from_their_header(side):
    with pytest.raises(ImageError, match="million pixels"):
        images.decode(f"P5 {side} {side} 255\n".encode())


@pytest.mark.parametrize("height", [40, 300, 900])
def test_a_crop_shows_what_its_transform_says(height):
    rows, columns = np.indices((2000, 1500), np.float32)
    frame, box = Frame(20, 14, 25), (400, 500, 0.8 * height, height)
    for axis, ramp in enumerate((columns, rows)):
        face = Face.locate(ramp, box)
        y, x = np.indices((20, 14))
        expected = np.tensordot(frame.transform(face)[axis], [x, y, np.ones_like(x)], 1)
        np.testing.assert_allclose(frame.crop(face, 0), expected, atol=0.1)
        assert expected.mean() == pytest.approx(box[axis] + (box[axis + 2] - 1) / 2)


@pytest.mark.parametrize("eyes", [(30, 40, 60, 48), (60, 48, 30, 40)])
def test_eyes_in_either_order_land_level(eyes):
    placement = Face.locate(np.zeros((120, 100), np.float32), points=eyes).placement
    np.testing.assert_allclose(placement @ [-EYE_DISTANCE / 2, -EYES_ABOVE_CENTRE, 1], [30, 40, 1])
    np.testing.assert_allclose(placement @ [EYE_DISTANCE / 2, -EYES_ABOVE_CENTRE, 1], [60, 48, 1])


def test_a_box_off_the_image_fails():
    with pytest.raises(ImageError, match="outside the 20 x 30 image"):
        Face.locate(GREY.astype(np.float32), (100, 100, 20, 20))
