"""A few training images and the results of their pairs, which every worker must reproduce."""

from collections.abc import Mapping, Sequence

import numpy as np

from dfm.errors import StageFaultError
from dfm.methods.contracts import MOST_FAULTS, spread_out
from dfm.methods.image_results import Failures
from dfm.methods.image_values import SourceImage
from dfm.methods.matching import Matching
from dfm.methods.pipeline import Pipeline
from dfm.methods.preparation import Preparation
from dfm.methods.training import nothing_to_fit_on
from dfm.named_arrays import Arrays
from dfm.store.config import ConfigStore
from dfm.store.model import images_of
from dfm.store.schema import AXES, KNOWN, Axis

UNMATCHED = -999  # in a stored field, whose type's least value would read as "not written"


def choose_known_images(
    preparation: Preparation, candidates: Sequence[SourceImage]
) -> list[SourceImage]:
    """They are described in both roles."""
    chosen: list[SourceImage] = []
    failures: Failures = {}
    for image in map(candidates.__getitem__, spread_out(len(candidates))):
        for axis in AXES:
            failures |= preparation.describe([image], preparation.pipeline.view(axis))
        if isinstance(failures.get(image), OSError):
            raise failures[image]
        if image not in failures:
            chosen.append(image)
        faults = [error.fault for error in failures.values() if isinstance(error, StageFaultError)]
        if len(chosen) == KNOWN or len(faults) == MOST_FAULTS:
            break
    if chosen:
        return (chosen * KNOWN)[:KNOWN]
    if faults:
        labels = ", ".join(image.label for image in failures)
        raise faults[0].as_error(f"every image that was tried fails ({labels})")
    raise nothing_to_fit_on(failures)


def known_results(method: Pipeline, images: Mapping[Axis, Arrays]) -> Arrays:
    count = len(images["gallery"]["transform"])
    gallery, probes = np.divmod(np.arange(count * count), count)
    found = Matching(method).match(
        images["gallery"], images["probe"], (gallery, probes), fields=True
    )
    for fault in found.faults.values():
        raise fault.as_error("a pair of training faces fails")
    results = found.values | ({} if found.field is None else {"field": found.field.clip(UNMATCHED)})
    return {f"result-{name}": values for name, values in results.items()}


def reproduces(method: Pipeline, config: ConfigStore) -> bool:
    known = config.model.known_tile()
    found = known_results(method, images_of(known))
    return all(np.array_equal(values, known[name]) for name, values in found.items())
