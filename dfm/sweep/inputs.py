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
from dfm.errors import ImageError
from dfm.faces.face import Face
from dfm.store.root import Store
from dfm.store.schema import AXES, Outcome
from dfm.sweep.file_digests import READING_THREADS, KnownFiles, are_present
from dfm.sweep.loading import ImageFile
from dfm.sweep.seen_files import Pinned, stored_pictures

# Fewer absent files than this are each their own fault, and never a sign of a missing mount.
MANY_ABSENT = 5
# Images that one task prepares, in about two seconds, and one file holds. A large store takes
# more, to keep its files few.
IMAGE_BLOCK, LARGE_IMAGE_BLOCK, LARGE_MANIFEST = 64, 1024, 2**16
MOST_READ_IN_DRY_RUN = 20_000  # new gallery files: about a minute of photographs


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
    unread: int  # files that a dry run has not read. Each has a made-up digest of its own
    newly_known: KnownFiles | None  # for the store to remember
    _store: Store | None
    _outcomes: dict[int, Outcome] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        manifest: Manifest,
        where: Mapping[str, Sequence[Any]],
        store: Store | None,
        origin: Origins | None = None,
        *,
        is_dry_run: bool = False,
    ) -> "Inputs":
        """`origin` leads from each row to the store's, if the manifest is not the store's own."""
        probes, pairs = manifest.select(where)
        if origin is None:
            origin = np.arange(len(manifest)) if store else np.full(len(manifest), NEW)
        unread = manifest.rows("gallery")[origin[manifest.rows("gallery")] == NEW]
        if not is_dry_run or len(unread) <= MOST_READ_IN_DRY_RUN:
            unread = unread[:0]
        known = KnownFiles.in_store(store.path) if store else KnownFiles.none()
        current, now_known = _digests(manifest, known, unread)
        pinned = Pinned.of(manifest, current, store, origin)
        return cls(
            manifest=manifest,
            probes=probes,
            pairs=pairs,
            current=current,
            expected=pinned.expected,
            first=pinned.first,
            replaced=pinned.replaced,
            image_block=_image_block(manifest, store),
            unread=len(unread),
            newly_known=None if now_known is known else now_known,
            _store=store,
        )

    @cached_property
    def has_train_images(self) -> bool:
        return bool(len(self.manifest.rows("train")))

    @cached_property
    def _packs(self) -> NDArray[np.int64]:
        """Of each row. A file that is also in the gallery has its pack there.

        The roles' packs take turns, so that each can grow.
        """
        packs = self.manifest.history.slot // self.image_block * len(AXIS_ROLES)
        gallery = self.manifest.rows("gallery").tolist()
        others = defaultdict(list)
        for turn, role in enumerate(AXIS_ROLES):
            packs[self.manifest.rows(role)] += turn
            for row in self.manifest.rows(role).tolist() if role != "gallery" else ():
                others[self.expected[row]].append(row)
        others.pop("", None)
        for row in gallery:
            if twins := others.pop(self.expected[row], None):
                packs[twins] = packs[row]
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
            pack=int(self._packs[row]),
        )

    @cached_property
    def are_new(self) -> NDArray[np.bool_]:
        """Whether each row's file was not there, or was another, when the store first listed it."""
        both = zip(self.current, self.first, strict=True)
        return np.array([now not in ("", first) for now, first in both], bool)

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
        if not digests:
            return []
        unknown = {digest for digest in digests if digest not in self._pictures} - {""}
        rows = {digest: self._row_of[digest] for digest in unknown if digest in self._row_of}
        for digest, outcome in zip(rows, self.outcomes(rows.values()), strict=True):
            self._pictures[digest] = outcome.pixels_sha256
        return [self._pictures.get(digest, "") for digest in digests]

    @cached_property
    def _pictures(self) -> dict[str, str]:
        """By their file's digest."""
        return stored_pictures(Store(self._store.path)) if self._store else {}

    @cached_property
    def _row_of(self) -> dict[str, int]:
        return {digest: row for row, digest in enumerate(self.current)}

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


def _digests(
    manifest: Manifest, known: KnownFiles, unread: NDArray[np.intp]
) -> tuple[list[str], KnownFiles]:
    rows = np.delete(np.arange(len(manifest)), unread)
    found, known = known.look_up(manifest, rows)
    if not len(unread):
        return found, known
    digests = np.full(len(manifest), "", object)
    digests[rows] = found
    readable = unread[are_present(manifest, unread.tolist())]
    digests[readable] = [f"unread {row}" for row in readable.tolist()]
    return digests.tolist(), known


def _image_block(manifest: Manifest, store: Store | None) -> int:
    """A store keeps its first, or its configs would look for an image in different packs."""
    for config in store.configs().values() if store else ():
        if config.spec.image_block:
            return config.spec.image_block
    return LARGE_IMAGE_BLOCK if len(manifest) > LARGE_MANIFEST else IMAGE_BLOCK


def _vanished_folder(folder: Path) -> Path | None:
    """The topmost absent folder on the way to this one, or the empty one that it should be in."""
    absent = None
    for above in (folder, *folder.parents):
        try:
            return absent if any(above.iterdir()) else above
        except OSError:
            absent = above
    return absent
