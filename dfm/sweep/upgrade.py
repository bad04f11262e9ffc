"""Going on with a config that an earlier release began, where this one would have done the same."""

import numpy as np

from dfm.data.path_identity import same_file
from dfm.errors import InputError
from dfm.features import sift
from dfm.methods.recipes import RECIPES
from dfm.store.config import ConfigStore
from dfm.store.schema import AXES, Axis, ConfigSpec, Status
from dfm.sweep.inputs import Inputs
from dfm.sweep.leaks import refuse_probes_in_prototypes


def check_earlier_results(config: ConfigStore, inputs: Inputs) -> str:
    """Refuse results that this release would not give. Returns an image that it cannot check."""
    if not config.has_model:
        return ""
    pictures = {axis: _prepared_pictures(config, inputs, axis) for axis in AXES}
    stored = pictures["gallery"] | pictures["probe"]
    for label, outcome in config.model_images().items():
        if not outcome.failure:
            stored[inputs.manifest.trainable_row(label)] = outcome.pixels_sha256

    def refusal(problem: str) -> InputError:
        return InputError(
            f"{config.name} was made by an earlier release, which {problem}: use a new store"
        )

    if inputs.manifest.has_five_points:
        raise refusal("did not place faces by their five points")
    if _had_wider_border(config.spec):
        raise refusal("cropped by a SIFT cell that it did not use")
    readable = [row for row in stored if inputs.current[row]]
    for row, outcome in zip(readable, inputs.outcomes(readable), strict=True):
        if outcome.failure:
            raise refusal(f"matched {inputs.label(row)}, an image that fails ({outcome.failure})")
        if outcome.pixels_sha256 != stored[row]:
            raise refusal(f"misread {inputs.label(row)}")

    enrolled: dict[str, list[str]] = {}
    for row, picture in pictures["gallery"].items():
        enrolled.setdefault(picture, []).append(inputs.label(row))
    for row, picture in pictures["probe"].items():
        # Metrics have always left out the pair of one path.
        if not same_file([inputs.label(row)], enrolled.get(picture, [])).all():
            raise refusal(f"compared {inputs.label(row)} with its copy in the gallery")
    refuse_probes_in_prototypes(config, inputs, inputs.manifest.rows("probe").tolist())
    return next((inputs.label(row) for row in stored if not inputs.current[row]), "")


def _had_wider_border(spec: ConfigSpec) -> bool:
    settings = spec.settings
    is_of_thesis = spec.solver in RECIPES and "data_term" in RECIPES[spec.solver].shorthands
    if not is_of_thesis or "descriptors" in (settings["data_term"], settings["texture"]):
        return False
    return sift.margin(settings["cell"]) > RECIPES[spec.solver].least_border


def _prepared_pictures(config: ConfigStore, inputs: Inputs, axis: Axis) -> dict[int, str]:
    """By the manifest's row."""
    rows = inputs.manifest.rows(axis)
    digests = config.image_notes(axis, "pixels_sha256", len(rows))
    done = np.flatnonzero(config.image_notes(axis, "status", len(rows)) == Status.DONE)
    return {int(rows[n]): str(digests[n]) for n in done}
