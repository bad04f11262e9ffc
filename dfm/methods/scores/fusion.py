"""The score of Arashloo's thesis: texture along the field, and the shape of the field."""

from collections.abc import Callable, Iterable
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dfm.features.pca import UNIT
from dfm.methods import shapes
from dfm.methods.contracts import Score, TrainingPairs
from dfm.methods.pair_values import PairBatch, Scores, Solution
from dfm.methods.settings import THRESHOLD, Settings, Threshold, Usage
from dfm.named_arrays import Arrays
from dfm.scoring import texture
from dfm.scoring.shape import KINDS, fit_shape_model
from dfm.solvers.simd.device import active

LEAST_SPREAD = 1e-6  # below this, shapes differ only by rounding, as when nothing can move


class FusionSettings(Settings):
    threshold: Threshold = THRESHOLD
    texture: Literal["descriptors", "lbp"] = Field("descriptors", description="the texture score")
    window: Annotated[int, Field(ge=2, le=256)] = Field(16, description="side of an LBP window")
    shape: Literal["euclidean", "mahalanobis", "pca"] = Field(
        "mahalanobis", description="the shape distance in the score"
    )
    shape_modes: shapes.Modes = shapes.MODES
    texture_weight: Annotated[float, Field(ge=0, le=1)] = Field(
        0.9, description="the texture's share of the score; shape has the rest"
    )


class Fusion(Score[FusionSettings]):
    """A weighted sum of a texture distance and a shape distance."""

    settings_type = FusionSettings
    components = ("texture", *(f"shape_{kind}_{axis}" for kind in KINDS for axis in "yx"))
    uses_prototypes = True

    @classmethod
    def own_descriptor(cls, settings: FusionSettings) -> str | None:
        return "lbp-codes" if settings.texture == "lbp" else None

    def idle_settings(self, usage: Usage) -> dict[str, str]:
        idle = {}
        if self.settings.texture == "lbp":
            idle["threshold"] = "with texture=lbp"
        else:
            idle["window"] = "unless texture=lbp"
        if self.settings.texture_weight == 1:
            idle["shape"] = "with texture_weight=1"
        if not usage.can_warp:
            idle |= dict.fromkeys(("shape", "shape_modes"), "without warping")
        if shapes.has_too_few_faces(usage):
            idle |= dict.fromkeys(("shape", "shape_modes", "texture_weight"), shapes.WITHOUT_MODEL)
        return idle

    def shortcoming(self, usage: Usage) -> str:
        if not shapes.has_too_few_faces(usage):
            return ""
        return f"scores texture alone: a shape model needs {shapes.LEAST_FACES} faces to fit on"

    def fit(self, training: TrainingPairs) -> Arrays:
        """The shape models, and the scale that gives shape the spread of texture."""
        models = shapes.fit_models(training, self.settings.shape_modes)
        if not models:
            return {}
        # The spread of pairs that the shape model has not seen: each half measures the other.
        first, second = np.array_split(shapes.residuals(shapes.training_fields(training)), 2)
        distances = [
            fit_shape_model(seen, self.settings.shape_modes).measure(unseen)[0]
            for seen, unseen in ((first, second), (second, first))
        ]
        spread = self._shape_term(np.concatenate(distances)).std()
        measure_texture = self._texture_measure(training.batch())
        textures = np.concatenate([measure_texture(found) for found in training.solutions()])
        scale = textures.std() / spread if spread > LEAST_SPREAD else 0
        return models | {"shape_scale": np.array([scale], np.float32)}

    def score(self, batch: PairBatch, solutions: Iterable[Solution]) -> Scores:
        device, measure_texture = active(), self._texture_measure(batch)
        learned = shapes.model_for(batch, self.state)
        model = learned or fit_shape_model(np.empty((0, *batch.node_shape, 2)), modes=1)
        texture_parts, distance_parts = [], []
        for found in solutions:
            residuals = shapes.residuals(device.put(found.matched_field))
            measured, _ = model.measure(residuals - batch.prototypes(found.part))
            texture_parts.append(measure_texture(found))
            distance_parts.append(device.get(measured))

        textures, distances = _as_stored(texture_parts), _as_stored(distance_parts)
        score, weight = textures, self.settings.texture_weight
        if learned is not None:
            shape = self.state["shape_scale"].item() * self._shape_term(distances)
            score = weight * textures + (1 - weight) * shape
        components = (textures, *distances.reshape(len(batch), -1).T)
        return Scores(score, dict(zip(self.components, components, strict=True)))

    def _texture_measure(self, batch: PairBatch) -> Callable[[Solution], NDArray[np.float64]]:
        templates = batch.without_context(batch.templates.score_features)[:, :, batch.columns]
        targets = batch.without_context(batch.targets.score_features)
        if self.settings.texture == "lbp":
            templates, targets = templates[..., 0], targets[..., 0]
        templates, targets = active().put(templates), active().put(targets)

        def measure(found: Solution) -> NDArray[np.float64]:
            compared = templates, targets, batch.indices(found.part), found.matched_field
            if self.settings.texture == "lbp":
                return texture.chi_squared(*compared, batch.origin, window=self.settings.window)
            threshold = round(self.settings.threshold * UNIT)
            return texture.descriptor_distance(*compared, batch.origin, threshold=threshold) / UNIT

        return measure

    def _shape_term(self, distances: NDArray[np.float64]) -> NDArray[np.float64]:
        """A root, since the squares of a turned face would swamp its texture."""
        chosen = distances[:, KINDS.index(self.settings.shape)]
        return np.sqrt(chosen[:, 0] + chosen[:, 1])


def _as_stored(parts: list[NDArray[np.float64]]) -> NDArray[np.float64]:
    """Rounded as a store's components are, so that a notebook can repeat the sum exactly."""
    return np.concatenate(parts).astype(np.float32).astype(np.float64)
