"""Keeping probes out of what is learned: out of the model, and their labels out of prototypes."""

from collections.abc import Mapping, Sequence

import numpy as np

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
    if manifest.pairs is not None and FOLD in manifest.pairs.columns:
        return []
    shared = (rows for rows in manifest.gallery_by_subject().values() if len(rows) > 1)
    return [sorted(rows, key=manifest.history.turn.__getitem__) for rows in shared]


def repeated_subjects(manifest: Manifest) -> list[str]:
    """For each training row: its subject if that has several gallery images, or else ""."""
    repeated = {row for rows in shared_subjects(manifest) for row in rows}
    subjects = manifest.columns["subject"]
    return [str(subjects[row]) if row in repeated else "" for row in manifest.training_rows()]


def crowding_subjects(inputs: Inputs) -> dict[int, str]:
    """By training row, if a subject would crowd the cohort. No probe's label is among them."""
    manifest = inputs.manifest
    subjects = repeated_subjects(manifest)
    if cohort_places(subjects) == cohort_places([""] * len(subjects)):
        return {}  # which spares the search for gallery images among the probes
    free = mates_by_row(manifest, inputs.expected, inputs, most=1)
    rows = manifest.training_rows().tolist()
    return {row: subject for row, subject in zip(rows, subjects, strict=True) if free.get(row)}


def mates_by_row(
    manifest: Manifest, digests: Sequence[str], inputs: Inputs, most: int
) -> dict[int, list[int]]:
    """For gallery rows, the first few others of their subject. `digests` are of the rows' files.

    An image that is also a probe has a probe's label. So it has no mates, and is nobody's mate.
    """
    shared = shared_subjects(manifest) if most else []
    if not shared:
        return {}
    files = {digests[row] for row in manifest.rows("probe")} - {""}
    pictures = set(inputs.pictures(list(files))) - {""}
    candidates = [row for rows in shared for row in rows]
    own_pictures = inputs.pictures([digests[row] for row in candidates])
    also_probes = {
        row
        for row, picture in zip(candidates, own_pictures, strict=True)
        if picture in pictures or digests[row] in files
    }
    mates = {}
    for rows in shared:
        free = [row for row in rows if row not in also_probes]
        for row in free:
            mates[row] = [other for other in free[: most + 1] if other != row][:most]
    return mates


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
