"""A method at work without a store, as for a single match."""

from collections.abc import Sequence

from dfm.methods.calibrating import Calibrator
from dfm.methods.calibration import CALIBRATION
from dfm.methods.fitting import Fitting
from dfm.methods.image_results import ImageResults
from dfm.methods.image_values import Role, SourceImage
from dfm.methods.matching import PROTOTYPE, Matching
from dfm.methods.pipeline import Pipeline
from dfm.methods.preparation import Preparation
from dfm.methods.prototypes import no_prototypes
from dfm.named_arrays import Arrays


class InMemory:
    """An image that fails raises its error."""

    def __init__(self, method: Pipeline) -> None:
        self.method, self.matching = method, Matching(method)
        self.preparation = Preparation(method, ImageResults())
        self._calibrator = Calibrator(method) if method.cohort else None

    def fit(self, images: Sequence[SourceImage]) -> "InMemory":
        placed = [image for image in images if not self.method.searches(image)]
        for failure in self.preparation.locate(placed).values():
            raise failure
        Fitting(images).fit(self.preparation)
        return self

    def prepare(self, images: Sequence[SourceImage], role: Role) -> Arrays:
        """Each gallery face is taken as its subject's only one."""
        view = self.method.view(role)
        for failure in self.preparation.describe(images, view).values():
            raise failure
        prepared = self.preparation.arrays(images, view)
        if role == "gallery" and self.method.has_prototypes:
            prepared[PROTOTYPE] = no_prototypes(self.method, len(images))
        if self._calibrator:
            prepared[CALIBRATION], faults = self._calibrator.calibrate(prepared, role)
            for fault in faults.values():
                raise fault.as_error("a pair with the cohort fails")
        return prepared
