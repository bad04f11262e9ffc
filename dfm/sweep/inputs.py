"""The images of a run as the driver finds them: which can be read, and which have changed."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dfm.data import images
from dfm.data.manifest import Manifest
from dfm.data.names import composed
from dfm.errors import ImageError
from dfm.faces.face import Face
from dfm.store.images import Outcome
from dfm.store.root import Store
from dfm.store.schema import AXES, Status
from dfm.sweep.loading import ImageFile, changed_images_error

READING_THREADS = 8  # they wait for the disk, and hashing and decoding release the GIL
# Fewer absent files than this are each their own fault, and never a sign of a missing mount.
MANY_ABSENT = 5


@dataclass(frozen=True)
class Inputs:
    manifest: Manifest
    probes: NDArray[np.bool_]  # those to compute now
    current: Sequence[str]  # the digest of each row's file; "" where it cannot be read
    expected: Sequence[str]
    first: Sequence[str]  # when the store first listed the row; shorter if rows are being added
    _outcomes: dict[int, Outcome] = field(default_factory=dict)

    @classmethod
    def of(cls, manifest: Manifest, probes: NDArray[np.bool_], store: Store | None) -> "Inputs":
        current = current_digests(manifest)
        if store is None:
            return cls(manifest, probes, current, expected=current, first=current)
        first = store.first_digests().tolist()
        return cls(manifest, probes, current, _expected(store, manifest, current, first), first)

    def label(self, row: int) -> str:
        return str(self.manifest.columns["path"][row])

    def file(self, row: int) -> ImageFile:
        must_exist = bool(self.expected[row]) or row in self.out_of_reach
        return ImageFile(self.manifest.entry(row), self.expected[row], must_exist)

    def is_new(self, row: int) -> bool:
        """Whether a row's file was not there, or was another, when the store first listed it."""
        first = self.first[row] if row < len(self.first) else ""
        return self.current[row] not in ("", first)

    @cached_property
    def training_row(self) -> dict[str, int]:
        """By label, in Unicode's composed form."""
        return {composed(self.label(row)): row for row in self.manifest.training_rows().tolist()}

    @cached_property
    def out_of_reach(self) -> set[int]:
        """The absent files that look like a missing mount, and not like gaps in the data.

        They are most of a role's files, or those of several people below a vanished folder.
        """
        found: set[int] = set()
        for role in (*AXES, "train"):
            rows = self.manifest.rows(role).tolist()
            absent = [row for row in rows if not self.current[row]]
            if len(absent) >= MANY_ABSENT and 2 * len(absent) > len(rows):
                found.update(absent)
        below: dict[Path | None, list[int]] = defaultdict(list)
        vanished: dict[Path, Path | None] = {}
        for row in (row for row, digest in enumerate(self.current) if not digest):
            folder = self.manifest.file(row).parent
            if folder not in vanished:
                vanished[folder] = _vanished_folder(folder)
            below[vanished[folder]].append(row)
        for top, rows in below.items():
            people = set(self.manifest.columns["subject"][rows].tolist())
            if top is not None and len(rows) >= MANY_ABSENT and len(people) > 1:
                found.update(rows)
        return found

    def outcomes(self, rows: Iterable[int]) -> list[Outcome]:
        """How loading some rows goes, short of a search. The driver decodes them to tell."""
        rows = list(map(int, rows))
        unknown = [row for row in dict.fromkeys(rows) if row not in self._outcomes]
        with ThreadPoolExecutor(READING_THREADS) as pool:
            self._outcomes.update(zip(unknown, pool.map(self._load, unknown), strict=True))
        return [self._outcomes[row] for row in rows]

    def _load(self, row: int) -> Outcome:
        entry, picture = self.manifest.entry(row), ""
        try:
            pixels = images.read_grey(entry.path)
            picture = images.pixel_digest(pixels)
            if not entry.detect:
                Face.given(pixels, entry.box, entry.eyes)
        except ImageError as error:
            return Outcome(self.current[row], picture, str(error))
        return Outcome(self.current[row], picture)


def current_digests(manifest: Manifest) -> list[str]:
    """The digest of each row's file; "" where it cannot be read now."""

    def attempt(row: int) -> str:
        try:
            return images.file_digest(manifest.file(row))
        except OSError:  # a worker tries again, and reports it
            return ""

    with ThreadPoolExecutor(READING_THREADS) as pool:
        return list(pool.map(attempt, range(len(manifest))))


def _vanished_folder(folder: Path) -> Path | None:
    """The topmost absent folder on the way to this one, or the empty one that it should be in."""
    absent = None
    for above in (folder, *folder.parents):
        try:
            return absent if any(above.iterdir()) else above
        except OSError:
            absent = above
    return absent


def _expected(
    store: Store, manifest: Manifest, current: Sequence[str], first: Sequence[str]
) -> list[str]:
    """The digest that each row's file must have; "" if any will do. Refuses a changed image.

    An image that has only ever failed has no results, so it may be replaced.
    """
    labels = list(map(composed, manifest.columns["path"].tolist()))
    used: dict[str, str] = {}
    failed: set[str] = set()
    for config in store.configs().values():
        for label, outcome in config.model_images().items():
            if outcome.failure:
                failed.add(composed(label))
            else:
                used[composed(label)] = outcome.file_sha256
        for axis in AXES:
            rows = manifest.rows(axis)
            status, digests = (
                config.image_notes(axis, name, len(rows)) for name in ("status", "file_sha256")
            )
            used |= {labels[rows[n]]: digests[n] for n in np.flatnonzero(status == Status.DONE)}
            failed |= {labels[row] for row in rows[status == Status.FAILED]}

    expected = [
        used.get(label) or (now if label in failed else then or now)
        for label, then, now in zip_longest(labels, first, current)
    ]
    changed = [label for label, a, b in zip(labels, current, expected, strict=True) if a and a != b]
    if changed:
        raise changed_images_error(list(dict.fromkeys(changed)))
    return expected
