"""The images of a run as the driver finds them: which can be read, and which have changed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.data import images
from dfm.data.edits import NEW, Origins
from dfm.data.manifest import AXIS_ROLES, Manifest
from dfm.data.names import composed
from dfm.errors import ImageError
from dfm.faces.face import Face
from dfm.store.config import ConfigStore
from dfm.store.root import Store
from dfm.store.schema import AXES, READING_VERSION, Axis, Outcome, Status
from dfm.sweep.loading import ImageFile

READING_THREADS = 8  # they wait for the disk, and hashing and decoding release the GIL
# Fewer absent files than this are each their own fault, and never a sign of a missing mount.
MANY_ABSENT = 5
# Images that one task prepares, in about two seconds, and one file holds. A large store takes
# more, to keep its files few.
IMAGE_BLOCK, LARGE_IMAGE_BLOCK, LARGE_MANIFEST = 64, 256, 2**16


@dataclass(frozen=True)
class Inputs:
    manifest: Manifest
    probes: NDArray[np.bool_]  # those to compute now
    pairs: NDArray[np.bool_] | None  # the same, of a list
    current: Sequence[str]  # the digest of each row's file; "" where it cannot be read
    expected: Sequence[str]
    first: Sequence[str]  # when the store first listed the row
    replaced: Sequence[int]  # the rows whose file is not the one that the store has used
    image_block: int
    _pictures: dict[str, str]  # the digests of pixels that the store knows, by their file's
    _outcomes: dict[int, Outcome] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        manifest: Manifest,
        where: Mapping[str, Sequence[Any]],
        store: Store | None,
        origin: Origins | None = None,
    ) -> "Inputs":
        """`origin` leads from each row to the store's, if the manifest is not the store's own."""
        probes, pairs = manifest.select(where)
        current = current_digests(manifest)
        seen = _Seen.in_store(store) if store else _Seen()
        first = list(current)
        if store is not None:
            stored = store.first_digests().tolist()
            origins = range(len(manifest)) if origin is None else origin.tolist()
            first = [
                now if n == NEW else stored[n] for n, now in zip(origins, current, strict=True)
            ]
        expected, replaced = [], []
        for row, label in enumerate(map(composed, manifest.columns["path"].tolist())):
            # An image that has only ever failed has no results, so it may be replaced.
            pinned = seen.used.get(label) or ("" if label in seen.failed else first[row])
            expected.append(current[row] or pinned)
            if pinned and pinned != expected[row]:
                replaced.append(row)
                first[row] = current[row]
        return cls(
            manifest=manifest,
            probes=probes,
            pairs=pairs,
            current=current,
            expected=expected,
            first=first,
            replaced=replaced,
            image_block=_image_block(manifest, store),
            _pictures=seen.pictures,
        )

    @cached_property
    def has_train_images(self) -> bool:
        return bool(len(self.manifest.rows("train")))

    @cached_property
    def _packs(self) -> list[int]:
        """Of each row. A file that is also in the gallery has its pack there.

        The roles' packs take turns, so that each can grow.
        """
        packs, slots = [0] * len(self.manifest), self.manifest.history.slot.tolist()
        of_gallery: dict[str, int] = {}
        for turn, role in enumerate(AXIS_ROLES):
            for row in self.manifest.rows(role).tolist():
                packs[row] = slots[row] // self.image_block * len(AXIS_ROLES) + turn
                if role != "gallery":
                    packs[row] = of_gallery.get(self.expected[row], packs[row])
                elif self.expected[row]:
                    of_gallery.setdefault(self.expected[row], packs[row])
        return packs

    @cached_property
    def _gallery_slots(self) -> NDArray[np.int64]:
        return self.manifest.history.slot[self.manifest.rows("gallery")]

    def gallery_of_pack(self, pack: int) -> slice | None:
        block, turn = divmod(pack, len(AXIS_ROLES))
        ends = self._gallery_slots.searchsorted(np.array([block, block + 1]) * self.image_block)
        return slice(*ends.tolist()) if AXIS_ROLES[turn] == "gallery" else None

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
        return self.current[row] not in ("", self.first[row])

    @cached_property
    def training_row(self) -> dict[str, int]:
        return trainable_rows(self.manifest)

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

    def pictures(self, digests: Sequence[str]) -> list[str]:
        """The digest of the pixels in each of some files; "" where that cannot be had."""
        unknown = set(digests) - self._pictures.keys() - {""}
        rows = {digest: row for row, digest in enumerate(self.current) if digest in unknown}
        for digest, outcome in zip(rows, self.outcomes(rows.values()), strict=True):
            self._pictures[digest] = outcome.pixels_sha256
        return [self._pictures.get(digest, "") for digest in digests]

    def _load(self, row: int) -> Outcome:
        entry, picture = self.manifest.entry(row), ""
        try:
            pixels = images.read_grey(entry.path)
            picture = images.pixel_digest(pixels)
            if not entry.detect:
                Face.given(pixels, entry.box, entry.points)
        except ImageError as error:
            return Outcome(self.current[row], picture, str(error))
        return Outcome(self.current[row], picture)


def trainable_rows(manifest: Manifest) -> dict[str, int]:
    """Those that a model may have been fitted on, by label in Unicode's composed form."""
    rows = [*manifest.rows("gallery").tolist(), *manifest.rows("train").tolist()]
    return dict(zip(map(composed, manifest.columns["path"][rows].tolist()), rows, strict=True))


def _image_block(manifest: Manifest, store: Store | None) -> int:
    """A store keeps its first, or its configs would look for an image in different packs."""
    for config in store.configs().values() if store else ():
        if config.spec.image_block:
            return config.spec.image_block
    return LARGE_IMAGE_BLOCK if len(manifest) > LARGE_MANIFEST else IMAGE_BLOCK


def used_digests(store: Store) -> list[str]:
    """For each of its rows, that of the file that its results come from, or will."""
    used, labels = _Seen.in_store(store).used, store.manifest.columns["path"].tolist()
    listed = zip(map(composed, labels), store.first_digests().tolist(), strict=True)
    return [used.get(label, first) for label, first in listed]


def current_digests(manifest: Manifest, rows: Iterable[int] | None = None) -> list[str]:
    """The digest of each row's file; "" where it cannot be read now."""

    def attempt(row: int) -> str:
        try:
            return images.file_digest(manifest.file(row))
        except OSError:  # a worker tries again, and reports it
            return ""

    with ThreadPoolExecutor(READING_THREADS) as pool:
        return list(pool.map(attempt, range(len(manifest)) if rows is None else rows))


def _vanished_folder(folder: Path) -> Path | None:
    """The topmost absent folder on the way to this one, or the empty one that it should be in."""
    absent = None
    for above in (folder, *folder.parents):
        try:
            return absent if any(above.iterdir()) else above
        except OSError:
            absent = above
    return absent


@dataclass(frozen=True)
class _Seen:
    """What a store's configs have made of its files. Labels are in Unicode's composed form."""

    used: dict[str, str] = field(default_factory=dict)  # the digest of each, by label
    failed: set[str] = field(default_factory=set)
    pictures: dict[str, str] = field(default_factory=dict)

    @classmethod
    def in_store(cls, store: Store) -> "_Seen":
        seen = cls()
        labels = {axis: list(map(composed, store.manifest.labels(axis).tolist())) for axis in AXES}
        for config in store.configs().values():
            for label, outcome in config.model_images().items():
                if outcome.failure:
                    seen.failed.add(composed(label))
                else:
                    seen.used[composed(label)] = outcome.file_sha256
            for axis in AXES if config.has_model else ():
                seen._add(config, axis, labels[axis])
        return seen

    def _add(self, config: ConfigStore, axis: Axis, labels: Sequence[str]) -> None:
        status, files, pictures = (
            config.image_notes(axis, name, len(labels))
            for name in ("status", "file_sha256", "pixels_sha256")
        )
        self.failed.update(labels[n] for n in np.flatnonzero(status == Status.FAILED).tolist())
        for n in np.flatnonzero(status == Status.DONE).tolist():
            self.used[labels[n]] = files[n]
            if config.spec.reading_version == READING_VERSION:
                self.pictures[files[n]] = pictures[n]
