"""Another system's scores as a config of a store."""

import re
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.data.path_identity import file_codes
from dfm.data.score_files import ScoreFile
from dfm.data.score_table import Examples, ScoreTable
from dfm.errors import InputError
from dfm.store import arrays, location
from dfm.store.config import ConfigStore, create_pair_arrays
from dfm.store.coordinates import image_counts
from dfm.store.location import METADATA
from dfm.store.root import MANIFEST, Store
from dfm.store.schema import (
    IMPORTED,
    PAIR_DIMENSIONS,
    READING_VERSION,
    SHARED,
    ConfigSpec,
    Imported,
    Run,
    Status,
)

# Fixed, so that they still suit a store that has grown. Each is a file of at most 2 MB.
MATRIX_TILE, LIST_TILE = (64, 4096), (2**16,)
_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9 _.,@=+()-]{0,98}[A-Za-z0-9)])?")


class ScoreImport:
    """Making one reads and checks everything, and writes nothing."""

    def __init__(self, store: Store, name: str, file: ScoreFile, *, replaces: bool) -> None:
        self._store, self._name, self._file, self._replaces = store, name, file, replaces
        self._configs, self._manifest = store.configs(), store.manifest
        self._check_name()
        self._outsiders = store.protocol.get("impostors", "")
        table = ScoreTable(file, self._manifest, of_claims=bool(self._outsiders))
        self._table, self.score = table, table.score
        if table.contradicted.count:
            raise InputError(
                ". ".join([f"{file.path} has two scores for one pair", *table.lines()])
            )
        if np.isnan(table.score).all():
            raise InputError(
                ". ".join([f"{file.path} has no score of this store's pairs", *table.lines()])
            )
        cases = [~table.is_given, table.is_skipped, np.isnan(table.score)]
        self.status = np.select(
            cases, [Status.PENDING, Status.SKIPPED, Status.FAILED], Status.DONE
        ).astype(np.uint8)
        self._is_of_claims = bool(self._outsiders) and self._take_as_claims()
        self._given = int(np.count_nonzero(table.is_given))
        self.status[self._same_faces()] = Status.SAME
        self.score[self.status != Status.DONE] = np.nan
        self._earlier = None if replaces else self._configs.get(name)
        if self._earlier:
            self._join_earlier(self._earlier)

    def _check_name(self) -> None:
        name, stored = self._name, self._configs.get(self._name)
        if name in (MANIFEST, SHARED, METADATA):
            raise InputError(f"a store has a {name} of its own: choose another name")
        if not _NAME.fullmatch(name):
            raise InputError(
                f"{name!r} cannot name a config: use up to 100 ASCII letters and digits, with "
                "spaces or any of _.,@=+()- between them"
            )
        if stored and not stored.spec.imported:
            raise InputError(f"{name} is a config that dfm has computed: choose another name")

    def _take_as_claims(self) -> bool:
        """Where a protocol's claims are of subjects, a file may hold only those."""
        manifest = self._manifest
        probes, gallery = (manifest.columns["subject"][manifest.rows(a)] for a in PAIR_DIMENSIONS)
        subjects, subject_of = np.unique(gallery, return_inverse=True)
        scored = np.flatnonzero((self.status != Status.PENDING).any(axis=0))
        if np.bincount(subject_of[scored]).max() > 1:
            return False
        before = np.count_nonzero(self.status)
        first = np.unique(subject_of, return_index=True)[1]
        first[subject_of[scored]] = scored
        self.status, self.score = (
            self.status[:, first[subject_of]],
            self.score[:, first[subject_of]],
        )
        is_outsider = manifest.columns[self._outsiders][manifest.rows("probe")]
        is_claim = is_outsider[:, None] | (probes[:, None] == subjects[subject_of])
        is_lacking = self.status == Status.PENDING
        self.status[is_lacking & ~is_claim & ~is_lacking.all(axis=1, keepdims=True)] = (
            Status.NO_CLAIM
        )
        return bool(np.count_nonzero(self.status) > before)

    def _same_faces(self) -> NDArray[np.bool_]:
        """The pairs that the store's other configs leave out, or will."""
        manifest, any_config = self._manifest, next(iter(self._configs.values()))
        region = tuple(slice(0, length) for length in manifest.shape)
        places = any_config.layout.places(region)
        rows = [manifest.rows(axis)[at] for axis, at in zip(PAIR_DIMENSIONS, places, strict=True)]
        (paths,) = file_codes(manifest.columns["path"].tolist())
        digests = self._store.first_digests()
        same = paths[rows[0]] == paths[rows[1]]
        same |= any_config.layout.same_faces(region, digests[rows[0]], digests[rows[1]])
        for config in self._configs.values():
            same |= config.pairs.read("status") == Status.SAME
        return np.asarray(same)

    def _join_earlier(self, earlier: ConfigStore) -> None:
        """A second file may fill the gaps of the first."""
        status, score = earlier.pairs.read("status"), earlier.results.read_finished("score", ...)
        assert earlier.spec.imported is not None
        is_held = ~np.isin(status, [Status.PENDING, Status.NO_CLAIM])
        is_given = ~np.isin(self.status, [Status.PENDING, Status.NO_CLAIM, Status.SAME])
        rounded = self.score.astype(score.dtype)
        agrees = (self.status == status) & ((rounded == score) | (status != Status.DONE))
        if (others := self._examples(is_held & is_given & ~agrees)).count:
            raise InputError(
                f"{self._name} holds other scores for some of these pairs: {others}. "
                "Choose another name, or give --update to replace all its scores"
            )
        if earlier.spec.imported.is_negated != self._file.is_similarity:
            kind = "similarities" if earlier.spec.imported.is_negated else "distances"
            raise InputError(f"{self._name} was imported as {kind}, unlike this file's scores")
        is_kept = ~is_given & (status != Status.PENDING) & (self.status != Status.SAME)
        self.status[is_kept], self.score[is_kept] = status[is_kept], score[is_kept]
        self._is_of_claims |= earlier.spec.imported.is_of_claims

    def _examples(self, cells: NDArray[np.bool_]) -> Examples:
        labels = {axis: self._manifest.labels(axis) for axis in PAIR_DIMENSIONS}
        pairs = self._manifest.pairs

        def names() -> Iterator[str]:
            for n in np.flatnonzero(cells):
                ends = (
                    divmod(n, cells.shape[-1])
                    if pairs is None
                    else (pairs.probe[n], pairs.gallery[n])
                )
                yield f"{labels['probe'][ends[0]]} with {labels['gallery'][ends[1]]}"

        examples = Examples()
        examples.add(int(np.count_nonzero(cells)), names())
        return examples

    def lines(self) -> Iterator[str]:
        count = f"{self._given:,} of {self.status.size:,}"
        direction = "similarities, which are negated" if self._file.is_similarity else "distances"
        yield f"{self._name}: {count} pairs imported, as {direction}"
        yield from self._table.lines()
        if self._is_of_claims:
            yield "They are the protocol's claims, so they give error rates, and may give no ranks"
        if (failed := self._examples(self.status == Status.FAILED)).count:
            yield f"Pairs whose score is no number, counted as failed: {failed}"
        if (missing := self._examples(self.status == Status.PENDING)).count:
            left_out = "them" if self._manifest.pairs is not None else "their probes"
            yield f"Missing pairs: {missing}. They stay pending, and figures leave out {left_out}"

    def write(self) -> None:
        store, name = self._store, self._name
        store.raise_format()
        stored, dtype = self._configs.get(name), _least_dtype(self.score)
        spec = self._spec(stored.spec.position if stored else len(self._configs))
        folder = next(iter(self._configs.values())).run.folder
        run = Run(id=uuid.uuid4().hex, fields="none", folder=folder)
        config = store.claim(name, spec, run, score_dtype=dtype)
        config.forget_chunk_counts()
        if self._replaces or config.pairs["score"].dtype < np.dtype(dtype):
            config.pairs.erase_all(("status", "score"))
            self._renew_arrays(config, spec, dtype)
            config = ConfigStore(config.folder, run.id)
        arrays.write_attributes(config.folder, spec.model_dump(mode="json"))
        config.pairs["score"][...] = self.score
        config.pairs["status"][...] = self.status
        config.save_chunk_counts()
        arrays.consolidate(config.folder)
        Store(store.path).consolidate(always=True)

    def _renew_arrays(self, config: ConfigStore, spec: ConfigSpec, dtype: str) -> None:
        """Zarr would delete each array first, and a kill would then leave the store damaged."""
        with tempfile.TemporaryDirectory() as staged:
            create_pair_arrays(Path(staged), spec, self.status.shape, dtype)
            for name in location.files_below(Path(staged)):
                content = Path(staged, name).read_bytes()
                location.write(config.folder / name, content, config.check_owner)

    def _spec(self, position: int) -> ConfigSpec:
        return ConfigSpec(
            solver=IMPORTED,
            settings={},
            results_version=0,
            reading_version=READING_VERSION,
            components=(),
            field_shape=(1, 1),
            field_dtype="int8",
            tile_shape=MATRIX_TILE if self._manifest.pairs is None else LIST_TILE,
            position=position,
            versions={},
            revision=self._store.edition.revision,
            image_counts=image_counts(self._manifest),
            imported=Imported(
                file=self._file.path.name.encode(errors="replace").decode(),
                format=self._file.format,
                is_negated=self._file.is_similarity,
                is_of_claims=self._is_of_claims,
            ),
        )


def _least_dtype(score: NDArray[Any]) -> str:
    """Single precision like every other config's, unless that would tie two different scores."""
    distinct = np.unique(score[~np.isnan(score)])
    return "float64" if (np.diff(distinct.astype(np.float32)) == 0).any() else "float32"
