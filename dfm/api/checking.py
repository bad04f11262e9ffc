"""Looking a database over before a sweep."""

import io
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from dfm.api.locating import Locator, image_of
from dfm.data.manifest import Entry, Manifest
from dfm.data.names import some_of
from dfm.data.source import Source
from dfm.errors import ImageError, InputError
from dfm.faces.face import Face
from dfm.faces.framing import Frame, picture
from dfm.files import replace_file
from dfm.sweep.census import copy_lines, source_lines
from dfm.sweep.inputs import current_digests

MOST_NAMED = 8
SHEET_COLUMNS, SHEET_ROWS = 12, 3  # for the gallery, and again for the probes
SHEET_FRAME = Frame(rows=112, columns=100, face_height=92)
CAPTION = 14  # pixels


class Check:
    """Iterating gives the report's lines. Afterwards `problems` says whether any was a fault."""

    def __init__(self, source: Source, sheet: Path) -> None:
        self._source, self._sheet, self.problems = source, sheet, False

    def __iter__(self) -> Iterator[str]:
        source, manifest = self._source, self._source.manifest
        if source.protocol:
            yield source.protocol.title
        for tally in source.tallies:
            self.problems |= not tally.complete
            yield f"{tally}{'' if tally.complete else '  INCOMPLETE'}"
            yield from self._faults("  missing", list(tally.missing))
        rows = {axis: manifest.rows(axis) for axis in ("gallery", "probe", "train")}
        labels = manifest.columns["path"].tolist()
        yield from source_lines(source)
        self.problems |= bool(source.incomplete)

        digests = current_digests(manifest)
        yield from self._faults(
            "Cannot be read", [n for n, d in zip(labels, digests, strict=True) if not d]
        )
        for line in copy_lines(manifest, digests):
            self.problems = True
            yield line
        known = defaultdict(list)
        for row in (*rows["gallery"], *rows["train"]):
            known[digests[row]].append(labels[row])
        copies = [
            f"{labels[row]} = {other}"
            for row in rows["probe"]
            for other in known[digests[row]]
            if digests[row] and other != labels[row]
        ]
        yield from self._faults("Probes that are copies of a gallery or train file", copies)
        yield from self._faults(
            "Unusable among the sheet's images", draw_sheet(manifest, self._sheet)
        )
        yield f"Contact sheet: {self._sheet}"

    def _faults(self, heading: str, names: list[str]) -> Iterator[str]:
        if names:
            self.problems = True
            yield f"{heading} ({len(names):,}): {some_of(names, MOST_NAMED)}"


def draw_sheet(manifest: Manifest, path: Path) -> list[str]:
    """Draw evenly spaced gallery faces, then probes, as they are framed. Returns the failures."""
    failures: dict[str, str] = {}

    def load(entry: Entry) -> Face | None:
        try:
            if entry.detect and not locator.state:
                raise ImageError("there is no training face to make a finder from")
            return locator.face(image_of(entry))
        except ImageError as error:
            failures[entry.label] = f"{entry.label} ({error})"
            return None

    locator = Locator()
    if manifest.detects:
        with suppress(InputError):
            locator.fit(manifest)
    width, height = SHEET_FRAME.columns, SHEET_FRAME.rows + CAPTION
    sheet = Image.new("L", (SHEET_COLUMNS * width, 2 * SHEET_ROWS * height), "white")
    top = 0
    for axis in ("gallery", "probe"):
        rows = manifest.rows(axis)
        shown = rows[
            np.linspace(0, len(rows) - 1, min(len(rows), SHEET_COLUMNS * SHEET_ROWS)).astype(int)
        ]
        for n, entry in enumerate(map(manifest.entry, shown)):
            cell = Image.new("L", (width, height), "white")
            if (face := load(entry)) is not None:
                cell.paste(Image.fromarray(picture(SHEET_FRAME.crop(face, 0)).astype(np.uint8)))
            caption = f"{axis if face else 'FAILED'} {entry.subject}"
            ImageDraw.Draw(cell).text((2, SHEET_FRAME.rows), caption, fill="black")
            sheet.paste(cell, (n % SHEET_COLUMNS * width, top + n // SHEET_COLUMNS * height))
        top += -(-len(shown) // SHEET_COLUMNS) * height
    content = io.BytesIO()
    sheet.crop((0, 0, sheet.width, top)).save(content, "PNG")
    replace_file(path, content.getvalue())
    return list(failures.values())
