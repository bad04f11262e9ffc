"""Keeping probes out of what is learned: out of the model, and their labels out of prototypes."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dfm.data.manifest import FOLD, Manifest
from dfm.errors import InputError
from dfm.methods.calibration import cohort_places
from dfm.methods.matching import PROTOTYPE
from dfm.store.config import ConfigStore
from dfm.store.schema import Outcome, Status
from dfm.sweep.inputs import Inputs


def refuse_training_on_probes(inputs: Inputs) -> None:
    """The manifest refuses one path in both roles. This finds copies and links."""
    manifest = inputs.manifest
    training = {inputs.current[row]: row for row in manifest.rows("train")}
    for row in manifest.rows("probe"):
        twin = training.get(inputs.current[row])
        # Two files that cannot be used, such as empty ones, are no leak.
        if inputs.current[row] and twin is not None and not inputs.outcomes([row])[0].failure:
            raise InputError(
                f"the probe {inputs.label(row)} and the train image {inputs.label(twin)} are one "
                "picture: remove one of the two"
            )


def refuse_probes_in_model(name: str, trained_on: Mapping[str, Outcome], inputs: Inputs) -> None:
    """For a frozen model, whose `train` images the manifest may no longer list."""
    labels = {seen.file_sha256: label for label, seen in trained_on.items() if not seen.failure}
    for row in inputs.manifest.rows("probe"):
        if label := labels.get(inputs.current[row]):
            raise InputError(
                f"the probe {inputs.label(row)} is the train image {label}, on which the model of "
                f"{name} was fitted: leave it out, or fit another model in a new store"
            )


def shared_subjects(manifest: Manifest) -> list[list[int]]:
    """The gallery rows of each subject that has several, where their labels may be used.

    With folds they may not, since every listed image is in a fold that is tested.
    """
    rows = np.flatnonzero(_have_company(manifest))
    codes = manifest.subject_codes[rows]
    order = np.lexsort((manifest.history.turn[rows], codes))
    subjects = np.split(rows[order], 1 + np.flatnonzero(np.diff(codes[order])))
    return [own.tolist() for own in subjects if len(own)]


def _have_company(manifest: Manifest) -> NDArray[np.bool_]:
    """For each row: whether it is one of those."""
    found = np.zeros(len(manifest), bool)
    if manifest.pairs is None or FOLD not in manifest.pairs.columns:
        codes = manifest.subject_codes[manifest.rows("gallery")]
        found[manifest.rows("gallery")] = np.bincount(codes)[codes] > 1
    return found


def repeated_subjects(manifest: Manifest) -> list[str]:
    """For each training row: its subject if that has several gallery images, or else ""."""
    is_repeated, subjects = _have_company(manifest), manifest.columns["subject"]
    return [str(subjects[row]) if is_repeated[row] else "" for row in manifest.training_rows()]


def crowding_subjects(inputs: Inputs) -> dict[int, str]:
    """By training row, if a subject would crowd the cohort. No probe's label is among them."""
    manifest = inputs.manifest
    subjects = repeated_subjects(manifest)
    if cohort_places(subjects) == cohort_places([""] * len(subjects)):
        return {}  # which spares the search for gallery images among the probes
    rows = manifest.training_rows().tolist()
    free = Mates(manifest, inputs.expected, inputs, most=1).of(rows)
    return {row: subject for row, subject in zip(rows, subjects, strict=True) if free.get(row)}


class Mates:
    """For gallery rows, the first few others of their subject.

    An image that is also a probe has a probe's label. So it has no mates, and is nobody's mate.
    Telling that may take decoding it, so only the rows that are asked about are looked at.
    """

    def __init__(
        self, manifest: Manifest, digests: Sequence[str], inputs: Inputs, most: int
    ) -> None:
        """`digests` are of the rows' files."""
        self._manifest, self._digests, self._inputs, self._most = manifest, digests, inputs, most
        shared = shared_subjects(manifest) if most else []
        self._company = {row: rows for rows in shared for row in rows}

    def of(self, rows: Iterable[int]) -> dict[int, list[int]]:
        rows = self._free([row for row in rows if row in self._company])
        subjects = {self._company[row][0]: self._company[row] for row in rows}
        likely = (row for own in subjects.values() for row in own[: self._most + 1])
        self._inputs.pictures([self._digests[row] for row in likely])  # decoded together, and kept
        first = {key: self._first_free(own) for key, own in subjects.items()}
        others = ([n for n in first[self._company[row][0]] if n != row] for row in rows)
        return {row: own[: self._most] for row, own in zip(rows, others, strict=True)}

    def _first_free(self, rows: list[int]) -> list[int]:
        found: list[int] = []
        for start in range(0, len(rows), self._most + 1):
            found += self._free(rows[start : start + self._most + 1])
            if len(found) > self._most:
                break
        return found

    def _free(self, rows: list[int]) -> list[int]:
        """Those that are no probe."""
        files = [self._digests[row] for row in rows]
        both = zip(rows, files, self._inputs.pictures(files), strict=True)
        return [row for row, *digests in both if self._of_probes.isdisjoint(digests)]

    @cached_property
    def _of_probes(self) -> set[str]:
        """The digests of their files and of their pixels."""
        files = list({self._digests[row] for row in self._manifest.rows("probe")})
        return {*files, *self._inputs.pictures(files)} - {""}


def refuse_probes_in_prototypes(config: ConfigStore, inputs: Inputs, probes: list[int]) -> None:
    """Of some probes' rows: none may be a gallery image that has shaped a stored prototype."""
    images, gallery = config.images["gallery"], inputs.manifest.rows("gallery")
    if not (probes and config.has_model and PROTOTYPE in images.names):
        return
    shared = shared_subjects(inputs.manifest)
    if not shared:
        return
    outcomes = zip(probes, inputs.outcomes(probes), strict=True)
    probe_of = {outcome.pixels_sha256: row for row, outcome in outcomes if outcome.pixels_sha256}
    prepared = config.image_notes("gallery", "status") == Status.DONE
    for rows in shared:
        twins = [probe_of.get(outcome.pixels_sha256) for outcome in inputs.outcomes(rows)]
        twin = next((row for row in twins if row is not None), None)
        places = np.sort(gallery.searchsorted(rows))
        places = places[prepared[places]]
        if twin is not None and len(places) and config.prototypes(places).any():
            raise InputError(
                f"the probe {inputs.label(twin)} is also in the gallery, where its label has "
                f"shaped the prototypes of {config.name}: use a new store"
            )
