"""Images that failed and can now be used, and the stored results that were made without them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dfm.methods.matching import PROTOTYPE
from dfm.methods.users.program import is_fault_of_code
from dfm.store.config import ConfigStore
from dfm.store.images import NOTES
from dfm.store.schema import Axis, Outcome, Status
from dfm.sweep.inputs import Inputs
from dfm.sweep.leaks import shared_subjects


class Restart(NamedTuple):
    """Of a config whose results are not those of a run that had today's images."""

    reason: str
    keeps_model: bool = False


def retryable(config: ConfigStore, inputs: Inputs, axis: Axis) -> NDArray[np.bool_]:
    """The images of an axis, less those that have failed and would fail again."""
    rows = inputs.manifest.rows(axis)
    chosen = np.ones(len(rows), bool)
    for index, failed in _failures(config, axis, len(rows)).items():
        changed = failed.file_sha256 != inputs.current[rows[index]]
        # A fault of a user's code may have been the machine's after all, or have been mended.
        again = changed or is_fault_of_code(failed.failure)
        chosen[index] = again or _is_mended(inputs, rows[index], failed)
    return chosen


def needed_restart(config: ConfigStore, inputs: Inputs) -> Restart | None:
    if not config.has_model:
        return None
    shortlisted = config.spec.is_shortlist  # so it depends on the cheap config's model too
    if config.has_fitted_arrays or shortlisted:
        for label, outcome in config.model_images().items():
            if outcome.failure and _is_mended(
                inputs, inputs.manifest.trainable_row(label), outcome
            ):
                return Restart(f"its model was fitted without {label}, which can now be used")
    if reason := _lacked_gallery_image(config, inputs, shortlisted=shortlisted):
        # A second fit would give another model, if the manifest is not the one of the first.
        return Restart(reason, keeps_model=config.spec.lineage is not None)
    return None


def _lacked_gallery_image(config: ConfigStore, inputs: Inputs, *, shortlisted: bool) -> str:
    rows = inputs.manifest.rows("gallery")
    failures = _failures(config, "gallery", len(rows)).items()
    mended = [rows[n] for n, failed in failures if _is_mended(inputs, rows[n], failed)]
    if mended and shortlisted:
        return (
            f"its shortlists were chosen without {inputs.label(mended[0])}, which can now be used"
        )
    if (
        PROTOTYPE in config.images["gallery"].names
        and (mended or inputs.are_new.any())
        and shared_subjects(inputs.manifest)
    ):
        status = config.image_notes("gallery", "status")
        subjects = inputs.manifest.columns["subject"]
        enrolled = set(subjects[rows[status == Status.DONE]].tolist())
        # A run may have stopped before it recorded an absent image, and after it enrolled a mate.
        unrecorded = rows[(status == Status.PENDING) & inputs.are_new[rows]]
        for row in (*mended, *unrecorded):
            if subjects[row] in enrolled:
                return (
                    f"its prototypes were made without {inputs.label(row)}, which can now be used"
                )
    return ""


def _failures(config: ConfigStore, axis: Axis, length: int) -> dict[int, Outcome]:
    failed = np.flatnonzero(config.image_notes(axis, "status", length) == Status.FAILED).tolist()
    notes = {name: config.image_notes(axis, name, length) for name in NOTES} if failed else {}
    return {n: Outcome(**{name: str(notes[name][n]) for name in NOTES}) for n in failed}


def _is_mended(inputs: Inputs, row: int, failed: Outcome) -> bool:
    """The file is another, or this release decodes what an earlier one could not."""
    if not inputs.current[row]:
        return False
    if failed.file_sha256 == inputs.current[row] and failed.pixels_sha256:
        return False
    return not inputs.outcomes([row])[0].failure
