"""A network's embedding of the whole face."""

import hashlib
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dfm.data import images
from dfm.errors import ImageError, InputError
from dfm.faces.network_crop import network_crop
from dfm.features.network import BATCH, Network
from dfm.methods.contracts import Descriptor, Failure, TrainingFaces
from dfm.methods.image_results import all_at_once
from dfm.methods.image_values import AlignedFace, Crop
from dfm.methods.settings import Settings
from dfm.named_arrays import Arrays, as_bytes, of_bytes
from dfm.solvers.embeddings import UNIT

FILE = "network"
MOST_BYTES = 10**9  # a ResNet-100 has a quarter of that


class EmbeddingSettings(Settings):
    model: str = Field("", description="the network's .onnx file")
    mean: float = Field(
        127.5, ge=-255, le=255, description="the network gets (level - mean) / std, of 0 to 255"
    )
    std: float = Field(127.5, ge=0.001, le=1000, description="see mean")
    channels: Literal["rgb", "bgr"] = Field("rgb", description="their order in its input")
    weights: str = ""  # the file's digest, which is filled in when a config is made


class NetworkFile(NamedTuple):
    name: str
    content: bytes

    @classmethod
    def read(cls, named: Any) -> "NetworkFile":
        if not (named and isinstance(named, str | os.PathLike)):
            raise InputError("onnx needs a network's file: --set model=FILE")
        path = Path(os.path.expanduser(named))  # noqa: PTH111  (it accepts an unknown user)
        try:
            if path.stat().st_size > MOST_BYTES:
                raise InputError(f"the network {path} has over {MOST_BYTES:,} bytes")
            return cls(path.name, path.read_bytes())
        except OSError as error:
            raise InputError(
                f"cannot read the network {path}: {error.strerror}. A new config needs the file; "
                "`dfm resume` finishes stored ones without it"
            ) from error

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


class Embedding(Descriptor[EmbeddingSettings]):
    """Of unit length, in whole numbers. Its state is the network's file."""

    settings_type = EmbeddingSettings
    array = "embedding"
    batch = BATCH
    state_shapes_results = False
    depends_on_crop = False
    needs_face = True
    is_quick = False

    @property
    def supplied_key(self) -> str:
        return f"descriptor-{self.settings.weights[:16]}"

    def supply(self, file: NetworkFile) -> None:
        """Raises unless it is a face recognition network."""
        self.state = {FILE: of_bytes(file.content)}
        self._embed([np.zeros((*self._network.shape, 3), np.uint8)])

    def supplied_state(self) -> Arrays:
        if not self.state:
            raise InputError(
                f"the store lacks the network {self.settings.model}: repeat the first `dfm run`"
            )
        return self.state

    def fit(self, training: TrainingFaces) -> Arrays:
        return self.supplied_state()

    @property
    def input_in_words(self) -> str:
        (rows, columns), own = self._network.shape, self.settings
        colours = "grey" if self._network.is_grey else own.channels.upper()
        return f"{columns} x {rows} {colours} crops, as (level - {own.mean:g}) / {own.std:g}"

    def describe(self, crop: Crop) -> Arrays:
        (found,) = self.describe_all([crop])
        if isinstance(found, ImageError | OSError):
            raise found
        return found

    def describe_all(self, crops: Sequence[Crop]) -> list[Arrays | Failure]:
        def embed(pictures: list[NDArray[np.uint8]]) -> list[Arrays | Failure]:
            return list(map(self._rounded, self._embed(pictures)))

        return all_at_once(self._picture, embed)([crop.aligned for crop in crops])

    def as_layers(self, described: NDArray[Any]) -> NDArray[Any]:
        return described

    @cached_property
    def _network(self) -> Network:
        return Network(as_bytes(self.state[FILE]), self.settings.model)

    def _picture(self, face: AlignedFace) -> NDArray[np.uint8]:
        """Networks learned from a detector's points, so those go before the aligner's."""
        source = face.found if face.found.head else face.face
        rgb = images.as_rgb(face.found.origin.image)
        return network_crop(rgb, source.five_points, self._network.shape)

    def _embed(self, pictures: Sequence[NDArray[np.uint8]]) -> NDArray[np.float64]:
        if self._network.is_grey:
            levels = np.array([cv2.cvtColor(p, cv2.COLOR_RGB2GRAY) for p in pictures])[..., None]
        else:
            levels = np.array(pictures)[..., :: -1 if self.settings.channels == "bgr" else 1]
        return self._network.embed((levels - np.float32(self.settings.mean)) / self.settings.std)

    def _rounded(self, embedding: NDArray[np.float64]) -> Arrays | Failure:
        length = np.sqrt(np.square(embedding).sum())
        if not 0 < length < np.inf:
            return ImageError(f"{self.settings.model} gives zeros, NaN or infinity for this image")
        return {self.array: np.rint(embedding * (UNIT / length)).astype(np.int16)}
