"""Keeping probes out of what is learned: out of the model, and their labels out of prototypes."""

from collections import defaultdict

import numpy as np

from dfm.errors import InputError
from dfm.methods.matching import PROTOTYPE
from dfm.store.config import ConfigStore
from dfm.store.schema import Status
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


def mates_by_row(inputs: Inputs, most: int) -> dict[int, list[int]]:
    """For gallery rows, the first few others of their subject.

    An image that is also a probe has a probe's label. So it has no mates, and is nobody's mate.
    """
    shared = [rows for rows in _by_subject(inputs).values() if len(rows) > 1]
    if not (most and shared):
        return {}
    probe_rows = inputs.manifest.rows("probe")
    pictures = {outcome.pixels_sha256 for outcome in inputs.outcomes(probe_rows)} - {""}
    files = {inputs.expected[row] for row in probe_rows} - {""}  # also of those now out of reach
    candidates = [row for rows in shared for row in rows]
    also_probes = {
        row
        for row, outcome in zip(candidates, inputs.outcomes(candidates), strict=True)
        if outcome.pixels_sha256 in pictures or outcome.file_sha256 in files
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
    shared = [rows for rows in _by_subject(inputs).values() if len(rows) > 1]
    if not shared:
        return
    outcomes = zip(probes, inputs.outcomes(probes), strict=True)
    probe_of = {outcome.pixels_sha256: row for row, outcome in outcomes if outcome.pixels_sha256}
    prepared = config.image_notes("gallery", "status") == Status.DONE
    for rows in shared:
        twins = [probe_of.get(outcome.pixels_sha256) for outcome in inputs.outcomes(rows)]
        twin = next((row for row in twins if row is not None), None)
        indices = [n for n in np.searchsorted(gallery, rows).tolist() if prepared[n]]
        if twin is not None and any(images.read(PROTOTYPE, n).any() for n in indices):
            raise InputError(
                f"the probe {inputs.label(twin)} is also in the gallery, where its label has "
                f"shaped the prototypes of {config.name}: use a new store"
            )


def _by_subject(inputs: Inputs) -> dict[str, list[int]]:
    subjects, found = inputs.manifest.columns["subject"].tolist(), defaultdict(list)
    for row in inputs.manifest.rows("gallery").tolist():
        found[subjects[row]].append(row)
    return found
