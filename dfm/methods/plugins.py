"""A user's own matcher, as a method. docs/matchers.md says what it must offer."""

import hashlib
import importlib
import inspect
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import create_model

from dfm.data import images
from dfm.data.images import Grey
from dfm.errors import ImageError, InputError
from dfm.faces.face import Box, Face
from dfm.faces.framing import Frame, picture
from dfm.methods.base import Arrays, Fault, Matches, Method, Pairs, Role, Settings, stack

GROUP = "dfm.solvers"
PICTURE = Frame(rows=72, columns=56, face_height=72)
MOST_FEATURES = 10**6
NOT_MATCHERS = ("dfm", "__main__", "__mp_main__", "sitecustomize")
STANDARD_LIBRARY = sysconfig.get_path("stdlib")
PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
GREATEST_SCORE = float(np.finfo(np.float32).max)
FAULT_PREFIX = "the matcher "  # of the stored reason for an image that a later run tries again


@dataclass(frozen=True)
class Photograph:
    """One image, as a matcher gets it."""

    _face: Face

    @property
    def box(self) -> Box:
        """(x, y, w, h) of the face in `rgb`. Where the manifest has no box, a square."""
        return self._face.origin.box or self._face.square

    @cached_property
    def rgb(self) -> NDArray[np.uint8]:
        """The whole image: (rows, columns, 3)."""
        return images.as_rgb(self._face.origin.image)

    def crop(self, rows: int, columns: int, face_height: float | None = None) -> Grey:
        """Grey levels about the box's centre. The box is `face_height` high, by default `rows`."""
        return Frame(rows, columns, face_height or rows).crop(self._face, 0)


class MatcherFaultError(ImageError):
    """A matcher failed on one image, and works on others."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault

    def __str__(self) -> str:
        return FAULT_PREFIX + self.fault.summary


FeaturePairs = Sequence[tuple[NDArray[Any], NDArray[Any]]]  # the gallery's, and the probe's


class Runner(Protocol):
    """Where a matcher's code is run."""

    def prepare(self, face: Face) -> NDArray[Any] | None: ...

    def scores(self, pairs: FeaturePairs) -> Sequence[float | Fault]: ...

    def source_digests(self) -> dict[str, str]:
        """Of each imported module that is the user's own, by its name."""


class LocalRunner:
    """In this process, so that what the matcher raises reaches the caller."""

    def __init__(self, kind: type, settings: dict[str, Any]) -> None:
        self._matcher = kind(**settings)

    def prepare(self, face: Face) -> NDArray[Any] | None:
        found = self._matcher.prepare(Photograph(face))
        return None if found is None else np.atleast_1d(found)

    def score(self, gallery: NDArray[Any], probe: NDArray[Any]) -> float:
        gallery.flags.writeable = probe.flags.writeable = False  # other pairs use them too
        return float(self._matcher.score(gallery, probe))

    def scores(self, pairs: FeaturePairs) -> list[float]:
        return [self.score(gallery, probe) for gallery, probe in pairs]

    def source_digests(self) -> dict[str, str]:
        found = {}
        for name, module in list(sys.modules.items()):
            file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
            is_library = file.is_relative_to(STANDARD_LIBRARY) or PACKAGE_FOLDERS & set(file.parts)
            if (
                file.suffix == ".py"
                and not is_library
                and name.partition(".")[0] not in NOT_MATCHERS
            ):
                found[name] = images.file_digest(file)
        return found


class Plugin(Method[Settings]):
    matcher_type: ClassVar[Any]
    presets: ClassVar[dict[str, dict[str, Any]]] = {}
    has_fields = False
    margin = largest_displacement = 0
    field_shape = (1, 1)
    image_bytes = 2 * PICTURE.rows * PICTURE.columns

    @cached_property
    def runner(self) -> Runner:
        """A sweep's workers put their own in its place."""
        return LocalRunner(self.matcher_type, dict(self.settings))

    def source_digests(self) -> dict[str, str]:
        """Of the modules in which any edit counts as a change; none if there is a `version`."""
        return {} if hasattr(self.matcher_type, "version") else self.runner.source_digests()

    @property
    def scores_pairs(self) -> bool:
        """If not, it gives embeddings."""
        return hasattr(self.matcher_type, "score")

    @property
    def pair_seconds(self) -> float:
        usual = 0.01 if self.scores_pairs else 1e-6
        return float(getattr(self.matcher_type, "pair_seconds", usual))

    def check(self) -> None:
        """The matcher is only made on the workers."""

    def fit(self, faces: Sequence[Face]) -> Arrays:
        return {}

    def prepare(self, faces: Sequence[Face], role: Role, model: Arrays) -> Arrays:
        return stack([self._prepare(face) for face in faces])

    def _prepare(self, face: Face) -> Arrays:
        features = self.runner.prepare(face)
        if features is None:
            raise ImageError(f"{self.name} cannot use this image")
        if features.dtype.kind not in "buif" or not 0 < features.size <= MOST_FEATURES:
            wrong = f"prepared {features.size:,} values of the type {features.dtype}"
            raise MatcherFaultError(Fault(f"{wrong}, not 1 to {MOST_FEATURES:,} real numbers"))
        if not np.isfinite(features).all():
            raise ImageError(f"{self.name} gave NaN or infinity for this image")
        return {
            "features": features.astype(np.result_type(features, np.float32)),
            "picture": picture(PICTURE.crop(face, 0)),
            "transform": PICTURE.transform(face),
        }

    def fit_whole(self, image: Grey) -> Arrays:
        raise InputError(f"{self.name} matches faces, so it has no use with crop=False")

    def prepare_whole(self, image: Grey, role: Role, model: Arrays) -> Arrays:
        return self.fit_whole(image)

    def match(
        self, gallery: Arrays, probes: Arrays, pairs: Pairs, model: Arrays, *, fields: bool
    ) -> Matches:
        enrolled, tried = list(gallery["features"]), list(probes["features"])
        features = [(enrolled[g], tried[p]) for g, p in zip(*pairs, strict=True)]
        answers: Sequence[float | Fault]
        if self.scores_pairs:
            answers = self.runner.scores(features)
        else:
            answers = [_euclidean(*both) for both in features]
        scores, faults = np.full(len(features), np.nan), {}
        for n, answer in enumerate(answers):
            if isinstance(answer, Fault):
                faults[n] = answer
            elif abs(answer) <= GREATEST_SCORE:
                scores[n] = answer
            else:
                faults[n] = Fault("gave a score of NaN or infinity")
        return Matches({"score": scores, "energy": scores}, None, faults)


def _euclidean(left: NDArray[Any], right: NDArray[Any]) -> float:
    """Without BLAS, whose sums differ between machines."""
    return float(np.sqrt(np.square(left - right, dtype=float).sum()))


def installed() -> dict[str, str]:
    """The `module:name` of each matcher that a package has registered."""
    return {entry.name: entry.value for entry in entry_points(group=GROUP)}


@cache
def load_plugin(name: str) -> type[Method[Any]]:
    module, _, attribute = installed().get(name, name).partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        kind = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(f"cannot load the solver {name}: {error}") from error
    if not (inspect.isclass(kind) and hasattr(kind, "prepare")):
        raise InputError(f"the solver {name} must be a class with a `prepare` method")

    settings: dict[str, Any] = {}
    for key, parameter in inspect.signature(kind).parameters.items():
        if not isinstance(parameter.default, bool | int | float | str):
            raise InputError(
                f"{name}: setting {key!r} needs a number, text or truth as its default"
            )
        settings[key] = type(parameter.default), parameter.default
    version = getattr(kind, "version", None)
    if version is None:  # then any edit counts as a change of results
        version = int(hashlib.sha256(Path(inspect.getfile(kind)).read_bytes()).hexdigest()[:8], 16)
    if not isinstance(version, int):
        raise InputError(f"{name}: `version` must be a whole number")
    limit = getattr(kind, "time_limit", 1)
    if not (isinstance(limit, int | float) and limit > 0):
        raise InputError(f"{name}: `time_limit` must be a number of seconds above 0")
    about = {
        "name": name,
        "summary": (kind.__doc__ or "").strip().partition("\n")[0],
        "results_version": version,
        "settings_type": create_model("Settings", __base__=Settings, **settings),
        "matcher_type": kind,
    }
    return type(kind.__name__, (Plugin,), about)
