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
from dfm.store.root import Store
from dfm.store.schema import AXES, Outcome, Status
from dfm.sweep.loading import ImageFile, changed_images_error

READING_THREADS = 8  # they wait for the disk, and hashing and decoding release the GIL
# Fewer absent files than this are each their own fault, and never a sign of a missing mount.
MANY_ABSENT = 5
# Images that one task prepares, in about two seconds, and one file holds. A large store takes
# more, to keep its files few.
IMAGE_BLOCK, LARGE_IMAGE_BLOCK, LARGE_MANIFEST = 64, 256, 2**16
ROLES = ("gallery", "probe", "train")  # their packs take turns, so that each can grow


@dataclass(frozen=True)
class Inputs:
    manifest: Manifest
    probes: NDArray[np.bool_]  # those to compute now
    current: Sequence[str]  # the digest of each row's file; "" where it cannot be read
    expected: Sequence[str]
    first: Sequence[str]  # when the store first listed the row; shorter if rows are being added
    image_block: int
    _outcomes: dict[int, Outcome] = field(default_factory=dict)

    @classmethod
    def of(cls, manifest: Manifest, probes: NDArray[np.bool_], store: Store | None) -> "Inputs":
        current = current_digests(manifest)
        first = current if store is None else store.first_digests().tolist()
        return cls(
            manifest=manifest,
            probes=probes,
            current=current,
            expected=current if store is None else _expected(store, manifest, current, first),
            first=first,
            image_block=_image_block(manifest, store),
        )

    @cached_property
    def has_train_images(self) -> bool:
        return bool(len(self.manifest.rows("train")))

    @cached_property
    def _packs(self) -> list[int]:
        """Of each row. A file that is also in the gallery has its pack there."""
        packs = [0] * len(self.manifest)
        of_gallery: dict[str, int] = {}
        for turn, role in enumerate(ROLES):
            for place, row in enumerate(self.manifest.rows(role).tolist()):
                packs[row] = place // self.image_block * len(ROLES) + turn
                if role != "gallery":
                    packs[row] = of_gallery.get(self.expected[row], packs[row])
                elif self.expected[row]:
                    of_gallery.setdefault(self.expected[row], packs[row])
        return packs

    def gallery_of_pack(self, pack: int) -> slice | None:
        block, turn = divmod(pack, len(ROLES))
        start = block * self.image_block
        return slice(start, start + self.image_block) if ROLES[turn] == "gallery" else None

    def label(self, row: int) -> str:
        return str(self.manifest.columns["path"][row])

    def file(self, row: int, *, may_be_pending: bool = True) -> ImageFile:
        is_expected = bool(self.expected[row]) or row in self.out_of_reach
        return ImageFile(
            entry=self.manifest.entry(row),
            digest=self.expected[row],
            must_exist=may_be_pending and is_expected,
            pack=self._packs[row],
        )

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


def _image_block(manifest: Manifest, store: Store | None) -> int:
    """A store keeps its first, or its configs would look for an image in different packs."""
    for config in store.configs().values() if store else ():
        if config.spec.image_block:
            return config.spec.image_block
    return LARGE_IMAGE_BLOCK if len(manifest) > LARGE_MANIFEST else IMAGE_BLOCK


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
