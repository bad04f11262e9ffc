"""Finding a manifest's faces outside a sweep, as the default detector does in one."""

from functools import partial

from dfm.data import images
from dfm.data.manifest import Entry, Manifest
from dfm.defaults import DEFAULT_SOLVER
from dfm.faces.face import Face
from dfm.methods.choices import Choice
from dfm.methods.configs import expand_configs, parse_config
from dfm.methods.contracts import Failure
from dfm.methods.default_detector import BUILTIN, YUNET, DefaultDetector
from dfm.methods.detectors.yunet import WEIGHTS
from dfm.methods.fitting import Fitting
from dfm.methods.image_results import Failures, ImageResults
from dfm.methods.image_values import AlignedFace, SourceImage
from dfm.methods.pipeline import Pipeline
from dfm.methods.preparation import Preparation
from dfm.methods.settings import Usage
from dfm.methods.training import OnDemand
from dfm.named_arrays import Arrays


def image_of(entry: Entry) -> SourceImage:
    read = partial(images.read_grey, entry.path)
    return SourceImage(entry.label, read, entry.path, entry.box, entry.points, entry.detect)


def _method(detector: str, weights_of: DefaultDetector | None = None) -> Pipeline:
    spec = parse_config(DEFAULT_SOLVER).method.spec
    spec.parts["detector"] = Choice.builtin("detector", detector).spec({}, {}, detector)
    if weights_of:
        spec.parts["detector"] = weights_of.completed(spec.parts["detector"])
    return Pipeline(spec)


class Locator:
    def __init__(self, state: Arrays | None = None) -> None:
        """Until it has the detector's `state`, it can only take faces that are placed."""
        self._method = _method(YUNET if state and WEIGHTS in state else BUILTIN)
        self._method.detector.state = state or {}

    @property
    def state(self) -> Arrays:
        return self._method.detector.state

    def fit(self, manifest: Manifest) -> tuple[list[Face], Failures]:
        """Returns the faces that a model would be fitted on, and the images that failed."""
        default = DefaultDetector(fetches=manifest.detects)
        self._method = _method(default.name, default)
        offered = [image_of(manifest.entry(row)) for row in manifest.training_rows()]
        preparation = Preparation(self._method, ImageResults())
        training = Fitting(offered, searches=manifest.detects).fit_detector(preparation).training
        return list(map(preparation.face, training.images)), training.failures

    def face(self, image: SourceImage) -> Face:
        preparation = Preparation(self._method, ImageResults())
        for failure in preparation.locate([image]).values():
            raise failure
        return preparation.face(image)


class Poser:
    """Finds and aligns faces as a default sweep of a manifest does."""

    def __init__(self, manifest: Manifest, *, shows_faces: bool) -> None:
        """Raises an InputError if there is nothing to fit on."""
        self.detector = DefaultDetector(fetches=True)
        usage = Usage(shows_faces=shows_faces)
        (config,) = expand_configs([DEFAULT_SOLVER], None, {}, usage=usage, detector=self.detector)
        self._method = config.method
        rows = manifest.training_rows()
        offered = [image_of(manifest.entry(row)) for row in rows]
        preparation = Preparation(self._method, ImageResults())
        fitted = Fitting(offered, searches=manifest.detects).fit_detector(preparation)
        faces = OnDemand(fitted.training.images, preparation.face)
        self._method.aligner.state = self._method.aligner.fit(faces)

    def align(self, image: SourceImage) -> AlignedFace | Failure:
        preparation = Preparation(self._method, ImageResults())
        failures = preparation.align([image], "gallery")
        return failures[image] if failures else preparation.aligned(image, "gallery")
