"""What a store's configs have made of its files, and so which files they must still be."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from dfm.data.columns import TEXT
from dfm.data.edits import NEW, Origins
from dfm.data.manifest import Manifest
from dfm.data.names import composed
from dfm.store.root import Store
from dfm.store.schema import AXES, READING_VERSION, Status


class _Seen:
    def __init__(self, store: Store) -> None:
        self._manifest = manifest = store.manifest
        self.used = np.zeros(len(manifest), TEXT)  # the digest behind each row's results, if any
        self._has_failed, is_used = np.zeros((2, len(manifest)), bool)
        for config in store.configs().values():
            for axis in AXES if config.has_model else ():
                rows = manifest.rows(axis)
                status = config.image_notes(axis, "status", len(rows))
                self._has_failed[rows[status == Status.FAILED]] = True
                if (is_first := (status == Status.DONE) & ~is_used[rows]).any():
                    digests = config.image_notes(axis, "file_sha256", len(rows))
                    self.used[rows[is_first]], is_used[rows[is_first]] = digests[is_first], True
            for label, outcome in config.model_images().items():
                row = manifest.trainable_row(label)
                self._has_failed[row] |= bool(outcome.failure)
                if not (outcome.failure or is_used[row]):
                    self.used[row], is_used[row] = outcome.file_sha256, True

    def by_label(self, labels: Collection[str]) -> dict[str, str]:
        """For some composed labels: the digest used in any role; "" if it has only failed."""
        found: dict[str, str] = {}
        for row, label in enumerate(map(composed, self._manifest.columns["path"].tolist())):
            if label in labels and (self.used[row] or self._has_failed[row]):
                found[label] = self.used[row] or found.get(label, "")
        return found


@dataclass(frozen=True)
class Pinned:
    """Digests for each row. A million are held once, since equal ones are one object."""

    expected: list[str]
    first: list[str]  # when the store first listed the row
    replaced: list[int]  # the rows whose file is not the one that the store has used

    @classmethod
    def of(
        cls, manifest: Manifest, current: Sequence[str], store: Store | None, origin: Origins
    ) -> "Pinned":
        found = cls(expected=list(current), first=list(current), replaced=[])
        if store is None:
            return found
        seen, now, is_stored = _Seen(store), np.array(current, TEXT), origin != NEW
        first, used = store.first_digests()[origin], seen.used[origin]
        is_unusual = (now == "") | (is_stored & ((now != first) | ((used != "") & (used != now))))
        if not is_unusual.any():
            return found
        labels = list(map(composed, manifest.columns["path"].tolist()))
        unusual = {labels[row] for row in np.flatnonzero(is_unusual).tolist()}
        by_label = seen.by_label(unusual)
        for row in (row for row, label in enumerate(labels) if label in unusual):
            found.first[row] = first[row] if is_stored[row] else current[row]
            # An image that has only ever failed has no results, so it may be replaced.
            pinned = by_label.get(labels[row], found.first[row])
            found.expected[row] = current[row] or pinned
            if pinned and pinned != found.expected[row]:
                found.replaced.append(row)
                found.first[row] = current[row]
        return found


def used_digests(store: Store) -> list[str]:
    """For each of its rows, that of the file that its results come from, or will."""
    used = _Seen(store).used
    return list(np.where(used == "", store.first_digests(), used).tolist())


def stored_pictures(store: Store) -> dict[str, str]:
    """The digests of pixels, by those of their files."""
    found: dict[str, str] = {}
    for config in store.configs().values():
        for axis in AXES if config.spec.reading_version == READING_VERSION else ():
            is_done = config.image_notes(axis, "status") == Status.DONE
            notes = (config.image_notes(axis, name) for name in ("file_sha256", "pixels_sha256"))
            found.update(zip(*(own[is_done].tolist() for own in notes), strict=True))
    return found
