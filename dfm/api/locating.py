"""Finding a manifest's faces outside a sweep, as the default detector does in one."""

from functools import partial

from dfm.data import images
from dfm.data.manifest import Entry, Manifest
from dfm.defaults import DEFAULT_SOLVER
from dfm.faces.face import Face
from dfm.methods.configs import parse_config
from dfm.methods.fitting import Fitting
from dfm.methods.image_results import Failures, ImageResults
from dfm.methods.image_values import SourceImage
from dfm.methods.preparation import Preparation
from dfm.named_arrays import Arrays


def image_of(entry: Entry) -> SourceImage:
    read = partial(images.read_grey, entry.path)
    return SourceImage(entry.label, read, entry.path, entry.box, entry.eyes, entry.detect)


class Locator:
    def __init__(self, state: Arrays | None = None) -> None:
        """Until it has the detector's `state`, it can only take faces that are placed."""
        self._method = parse_config(DEFAULT_SOLVER).method
        self._method.detector.state = state or {}

    @property
    def state(self) -> Arrays:
        return self._method.detector.state

    def fit(self, manifest: Manifest) -> tuple[list[Face], Failures]:
        """Returns the faces that a model would be fitted on, and the images that failed."""
        offered = [image_of(manifest.entry(row)) for row in manifest.training_rows()]
        preparation = Preparation(self._method, ImageResults())
        training = Fitting(offered, searches=manifest.detects).fit_detector(preparation).training
        return list(map(preparation.face, training.images)), training.failures

    def face(self, image: SourceImage) -> Face:
        preparation = Preparation(self._method, ImageResults())
        for failure in preparation.locate([image]).values():
            raise failure
        return preparation.face(image)
