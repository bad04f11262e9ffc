"""The spot check of users' code, since no version shows a changed import or changed weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.data.manifest import Manifest
from dfm.data.names import composed
from dfm.errors import InputError, StageFaultError
from dfm.methods.image_results import ImageResults
from dfm.methods.image_values import SourceImage
from dfm.methods.pipeline import Pipeline
from dfm.methods.preparation import Preparation
from dfm.methods.spec import Part
from dfm.named_arrays import Arrays
from dfm.store.config import ConfigStore
from dfm.store.model import images_of
from dfm.store.schema import KNOWN, Status
from dfm.sweep.loading import ImageFile

PER_IMAGE: tuple[Part, ...] = ("detector", "aligner", "descriptor")
# Of the largest feature. A network's sums differ between CPUs by about a hundredth of this.
FLOAT_TOLERANCE = 1e-4
# Of the rounded features' magnitude. Such a difference in the floats moves about a tenth as much.
ROUNDED_TOLERANCE = 0.01


def source_digests(method: Pipeline) -> dict[Part, dict[str, str]]:
    programs = method.programs.items()
    return {part: program.source_digests(method.stages[part].state) for part, program in programs}


def _intact_known_labels(config: ConfigStore) -> list[str]:
    """Of the known tile's images; none if one has been edited."""
    labels, lineage = config.model.known_labels(), config.spec.lineage
    return [] if lineage and set(labels) & lineage.unlisted else labels


def witnesses(
    config: ConfigStore, manifest: Manifest, *, keeps_images: bool = True
) -> dict[str, int]:
    """The rows to prepare again, by label: the known tile's, or else some gallery images."""
    if labels := _intact_known_labels(config):
        return {label: manifest.trainable_row(label) for label in labels}
    is_prepared = config.image_notes("gallery", "status") == Status.DONE
    chosen = manifest.rows("gallery")[is_prepared][: KNOWN if keeps_images else 0].tolist()
    return {composed(manifest.columns["path"][row]): row for row in chosen}


def check_code(method: Pipeline, config: ConfigStore, files: Mapping[str, ImageFile]) -> None:
    """`files` hold the witnesses, if they are at hand."""
    labels = _intact_known_labels(config)
    if labels and files.keys() >= set(labels):
        images = [files[label].pinned().source_image() for label in labels]
        check_known_images(method, images, images_of(config.model.known_tile())["gallery"])
    elif files:
        paths = list(map(composed, config.pairs.read("gallery").tolist()))
        for label in files.keys() & paths:
            place = config.layout.place_of("gallery", paths.index(label))
            stored = config.images["gallery"].load(np.array([place]), [method.descriptor.array])
            check_known_images(method, [files[label].pinned().source_image()], stored)
    for part, digests in source_digests(method).items():
        for module, digest in config.model.record.sources.items():
            if digests.get(module, digest) != digest:
                raise InputError(
                    f"the module {module}, which {method.programs[part].name} imports, has changed "
                    f"since {config.name} was begun: restore it, or use a new store"
                )


def check_known_images(method: Pipeline, images: Sequence[SourceImage], stored: Arrays) -> None:
    """Prepare some gallery images again, if a user's code has a part in that."""
    names = " or ".join(method.programs[part].name for part in PER_IMAGE if part in method.programs)
    if not names:
        return
    preparation, view = Preparation(method, ImageResults()), method.view("gallery")
    array = method.descriptor.array
    for image, before in zip(images, stored[array], strict=False):
        failure = preparation.describe([image], view, ["descriptor"]).get(image)
        if isinstance(failure, OSError):
            raise failure
        if isinstance(failure, StageFaultError) and not failure.fault.breaks_contract:
            raise failure.fault.as_error(f"{image.label} now fails")
        if failure or not _agree(
            preparation.arrays([image], view, ["descriptor"])[array][0], before
        ):
            raise InputError(
                f"{names} no longer prepares {image.label} as it did for this store. "
                "Its code, a module that it imports or its weights have changed, or it draws "
                "random numbers: restore it, or use a new store"
            )


def _agree(now: NDArray[Any], before: NDArray[Any]) -> bool:
    if now.shape != before.shape:
        return False
    change, size = np.abs(now - before.astype(float)), np.abs(before.astype(float))
    if before.dtype.kind == "f":
        return bool(change.max() <= FLOAT_TOLERANCE * size.max())
    return bool(change.sum() <= ROUNDED_TOLERANCE * size.sum())
