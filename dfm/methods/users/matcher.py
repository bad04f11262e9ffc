"""A user's whole matcher, as a descriptor and a solver. docs/matchers.md says what it offers."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.errors import Fault, ImageError, InputError, StageFaultError, UserCodeError
from dfm.methods.contracts import (
    EMBEDDING_SECONDS,
    MOST_FAULTS,
    Descriptor,
    Failure,
    Solver,
    TrainingFaces,
    outcome_of,
    spread_out,
)
from dfm.methods.image_values import AlignedFace, Crop, Role
from dfm.methods.pair_values import PairBatch, Solution
from dfm.methods.settings import Settings
from dfm.methods.users import calls
from dfm.methods.users.photograph import Photograph
from dfm.methods.users.program import Program
from dfm.named_arrays import Arrays
from dfm.solvers.embeddings import Euclidean

KNOWN_FEATURES = "known_features"
KNOWN_COUNT = 2  # so that one odd image among them cannot fail all the others
SHAPE_SAMPLES = 5  # images that are prepared once two differ in shape, to find the usual one
PREPARED_AT_ONCE = 16  # a message to the matcher's process takes as long as a quick image
SCORE_SECONDS = 0.01  # for a pair, if the matcher does not say


class MatcherFeatures(Descriptor[Settings]):
    """Its state is the features of some images that work, against which each other is tried."""

    array = "features"
    state_shapes_results = False
    depends_on_crop = False
    needs_face = True
    is_quick = False
    batch = PREPARED_AT_ONCE
    program: Program

    @property
    def depends_on_role(self) -> bool:
        return self.program.traits.has_score

    def fit(self, training: TrainingFaces) -> Arrays:
        """A fault on every image that is tried stops the run."""
        faces = training.aligned()
        usable: dict[str, NDArray[Any]] = {}
        faults: dict[str, Fault] = {}
        refusal = ""
        for face in map(faces.__getitem__, spread_out(len(faces))):
            try:
                features = self._checked(*self._prepare([face]))
                self._try_against(features[None], features, "gallery")
                usable[face.label] = features
            except StageFaultError as error:
                faults[face.label] = error.fault
            except ImageError as error:
                refusal = f"; {face.label}: {error}"
            are_alike = len({features.shape for features in usable.values()}) == 1
            enough = KNOWN_COUNT if are_alike else SHAPE_SAMPLES
            if len(usable) >= enough or len(faults) == MOST_FAULTS:
                break
        if not usable and faults:
            heading = f"{self.program.name} fails on every image tried ({', '.join(faults)})"
            raise next(iter(faults.values())).as_error(heading)
        if not usable:
            raise InputError(f"no image to fit the model on can be used{refusal}")
        return {KNOWN_FEATURES: np.stack(self._of_the_usual_shape(usable)[:KNOWN_COUNT])}

    def describe(self, crop: Crop) -> Arrays:
        return self._described(crop, *self._prepare([crop.aligned]))

    def describe_all(self, crops: Sequence[Crop]) -> list[Arrays | Failure]:
        try:
            answers = self._prepare([crop.aligned for crop in crops])
        except OSError:  # which is of one image alone
            return super().describe_all(crops)
        both = zip(crops, answers, strict=True)
        return [outcome_of(partial(self._described, crop), answer) for crop, answer in both]

    def _described(self, crop: Crop, answer: Any) -> Arrays:
        features, known = self._checked(answer), self.state[KNOWN_FEATURES]
        if features.shape != known.shape[1:]:
            what = f"prepared the shape {features.shape}, and {known.shape[1:]} for other images"
            raise StageFaultError(Fault(self.program.who, what, breaks_contract=True))
        self._try_against(known, features, crop.aligned.role)
        return {self.array: features.astype(known.dtype)}

    def as_layers(self, described: NDArray[Any]) -> NDArray[Any]:
        return described

    def _prepare(self, faces: Sequence[AlignedFace]) -> list[Any]:
        each = [(Photograph(face.face),) for face in faces]
        return self.program.call_each(calls.prepare, each, state={})

    def _checked(self, features: Any) -> NDArray[Any]:
        if isinstance(features, Fault):
            raise StageFaultError(features)
        if features is None:
            raise ImageError(f"{self.program.name} cannot use this image")
        if not np.isfinite(features).all():
            raise ImageError(f"{self.program.name} gave NaN or infinity for this image")
        return np.asarray(features)

    def _try_against(self, known: NDArray[Any], features: NDArray[Any], role: Role) -> None:
        """An image that cannot be scored against any known one fails, rather than all its pairs."""
        if not self.program.traits.has_score:
            return
        for other in known:
            pair = (features, other) if role == "gallery" else (other, features)
            (answer,) = self.program.call_each(calls.compare, [pair], state={})
            if not isinstance(answer, Fault):
                return
        raise StageFaultError(answer)

    def _of_the_usual_shape(self, usable: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        """One image may be the odd one out. With more, the matcher's shapes simply vary."""
        ((usual, count),) = Counter(features.shape for features in usable.values()).most_common(1)
        if count < len(usable) - 1 or count == 1 < len(usable):
            found = ", ".join(f"{each.shape} for {label}" for label, each in usable.items())
            raise UserCodeError(
                f"{self.program.name} must prepare the same shape for every image, not {found}"
            )
        return [features for features in usable.values() if features.shape == usual]


class MatcherComparison(Solver[Settings]):
    """Its energy is the matcher's score, or the distance between two embeddings."""

    has_fields = False
    runs_on_gpu = False
    margin = 0
    program: Program

    @property
    def pair_seconds(self) -> float:
        traits = self.program.traits
        return (traits.pair_seconds or SCORE_SECONDS) if traits.has_score else EMBEDDING_SECONDS

    @property
    def distance(self) -> Euclidean | None:
        return None if self.program.traits.has_score else Euclidean()

    def solve(self, batch: PairBatch, *, fields: bool) -> list[Solution]:
        gallery, probes = batch.templates.features, batch.targets.features
        if self.distance:
            energy = self.distance.between(gallery, probes, batch.pairs)
            fault = Fault(self.program.who, "gave a score of NaN or infinity", breaks_contract=True)
            faults = dict.fromkeys(np.flatnonzero(energy > calls.GREATEST_NUMBER).tolist(), fault)
            energy[list(faults)] = np.nan
        else:
            enrolled, tried = list(gallery), list(probes)  # so that each is sent only once
            pairs = [(enrolled[m], tried[n]) for m, n in zip(*batch.pairs, strict=True)]
            answers = self.program.call_each(calls.compare, pairs, state={})
            faults = {n: answer for n, answer in enumerate(answers) if isinstance(answer, Fault)}
            energy = np.array([np.nan if n in faults else each for n, each in enumerate(answers)])
        return [Solution(slice(0, len(batch)), energy, energy_unit=1, field=None, faults=faults)]
