"""Noticing images that changed, so that one store never holds results of two versions."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
from pathlib import Path

import numpy as np

from dfm.data.images import file_digest
from dfm.data.manifest import Manifest
from dfm.errors import InputError
from dfm.store.root import Store
from dfm.store.schema import AXES, Status


def current_digests(manifest: Manifest) -> list[str]:
    """The digest of each row's file; "" where it cannot be read now."""

    def attempt(path: Path) -> str:
        try:
            return file_digest(path)
        except OSError:  # a worker tries again, and reports it
            return ""

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(attempt, (manifest.folder / p for p in manifest.columns["path"])))


def changed_images_error(labels: Sequence[str]) -> InputError:
    more = f" and {len(labels) - 5} more" if len(labels) > 5 else ""
    return InputError(
        f"{', '.join(labels[:5])}{more} changed since the store was made: "
        "restore the original, or use a new store"
    )


def expected_digests(store: Store, manifest: Manifest, current: Sequence[str]) -> list[str]:
    """The digest that each row's file must have; "" if any will do. Refuses a changed image.

    An image that has only ever failed has no results, so it may be replaced.
    """
    labels = manifest.columns["path"].tolist()
    used: dict[str, str] = {}
    failed: set[str] = set()
    for config in store.configs().values():
        for label, outcome in config.model_images().items():
            if outcome.failure:
                failed.add(label)
            else:
                used[label] = outcome.file_sha256
        for axis in AXES:
            rows = manifest.rows(axis)
            status, digests = (
                config.image_notes(axis, name, len(rows)) for name in ("status", "file_sha256")
            )
            used |= {labels[rows[n]]: digests[n] for n in np.flatnonzero(status == Status.DONE)}
            failed |= {labels[row] for row in rows[status == Status.FAILED]}

    expected = [
        used.get(label) or (now if label in failed else first or now)
        for label, first, now in zip_longest(labels, store.first_digests().tolist(), current)
    ]
    changed = {
        label: 0 for label, a, b in zip(labels, current, expected, strict=True) if a and a != b
    }
    if changed:
        raise changed_images_error(list(changed))
    return expected
