"""A manifest's faces as a sweep would place them, and a sheet of typical and of the worst crops."""

import io
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from dfm.api.locating import Locator, Poser, image_of
from dfm.data.manifest import Entry, Manifest
from dfm.errors import ImageError, InputError
from dfm.faces.face import Face
from dfm.faces.framing import Frame, evenly_spaced, picture
from dfm.files import replace_file
from dfm.methods.aligners.pose import as_it_appears
from dfm.methods.image_values import AlignedFace

MOST_SURVEYED = 1000  # gallery images, and again probes: each takes about 20 ms
COLUMNS, ROWS, WORST_ROWS = 12, 3, 2  # of each block of the sheet
WORST_NAMED = 5
FRAME = Frame(rows=112, columns=100, face_height=92)
CAPTION, CAPTION_LENGTH = 38, 17  # pixels for three lines; characters in one


class Seen(NamedTuple):
    label: str
    crop: NDArray[np.uint8] | None
    fit: float = 0
    failure: str = ""

    def cell(self) -> Image.Image:
        cell = Image.new("L", (FRAME.columns, FRAME.rows + CAPTION), "white")
        if self.crop is not None:
            cell.paste(Image.fromarray(self.crop))
        verdict = "FAILED" if self.failure else f"fit {self.fit:.2f}"
        name = textwrap.wrap(self.label[-2 * CAPTION_LENGTH :], CAPTION_LENGTH)
        caption = "\n".join([verdict, *name[-2:]])
        ImageDraw.Draw(cell).multiline_text((2, FRAME.rows), caption, fill="black", spacing=1)
        return cell


class Survey:
    def __init__(self, manifest: Manifest, *, shows_faces: bool) -> None:
        self._poser, self._problem = None, ""
        try:
            self._poser = Poser(manifest, shows_faces=shows_faces)
        except InputError as error:
            self._problem = str(error)
        rows = {axis: manifest.rows(axis) for axis in ("gallery", "probe")}
        self._is_partial = any(len(own) > MOST_SURVEYED for own in rows.values())
        self._seen = {
            axis: [
                self._look(manifest.entry(own[n])) for n in evenly_spaced(len(own), MOST_SURVEYED)
            ]
            for axis, own in rows.items()
        }
        everyone = {each.label: each for own in self._seen.values() for each in own}
        self._worst_first = sorted(everyone.values(), key=lambda each: each.fit)

    @property
    def failures(self) -> list[str]:
        return [f"{each.label} ({each.failure})" for each in self._worst_first if each.failure]

    def lines(self) -> Iterator[str]:
        if self._poser:
            yield self._poser.detector.in_words
        if self._is_partial:
            yield f"Faces were looked at in {len(self._worst_first):,} evenly spaced images"
        fitted = [f"{each.label} {each.fit:.2f}" for each in self._worst_first if not each.failure]
        if fitted:
            worst = ", ".join(fitted[:WORST_NAMED])
            yield f"Crops that fit a face worst, where most faces pass 0.4: {worst}"

    def draw(self, path: Path) -> None:
        blocks = {
            f"Evenly spaced {axis} images": [
                own[n] for n in evenly_spaced(len(own), COLUMNS * ROWS)
            ]
            for axis, own in self._seen.items()
        }
        blocks["Crops that fit a face worst"] = self._worst_first[: COLUMNS * WORST_ROWS]
        pictures = [_block(title, seen) for title, seen in blocks.items()]
        content = io.BytesIO()
        Image.fromarray(np.vstack(pictures)).save(content, "PNG")
        replace_file(path, content.getvalue())

    def _look(self, entry: Entry) -> Seen:
        aligned = self._poser.align(image_of(entry)) if self._poser else self._problem
        if isinstance(aligned, AlignedFace):
            assert aligned.alignment.fit is not None
            face = as_it_appears(aligned.found, aligned.alignment)
            return Seen(entry.label, _crop(face), float(aligned.alignment.fit))
        crop = None
        with suppress(ImageError, OSError):  # what its box shows, if it has one
            crop = None if entry.detect else _crop(Locator().face(image_of(entry)))
        return Seen(entry.label, crop, failure=str(aligned))


def _crop(face: Face) -> NDArray[np.uint8]:
    return picture(FRAME.crop(face, 0)).astype(np.uint8)


def _block(title: str, seen: Sequence[Seen]) -> NDArray[np.uint8]:
    width, height = FRAME.columns, FRAME.rows + CAPTION
    block = Image.new("L", (COLUMNS * width, CAPTION + -(-len(seen) // COLUMNS) * height), "white")
    ImageDraw.Draw(block).text((2, 4), title, fill="black", font_size=15)
    for n, each in enumerate(seen):
        block.paste(each.cell(), (n % COLUMNS * width, CAPTION + n // COLUMNS * height))
    return np.asarray(block)
