"""The detector that serves by default, wherever its weights can be had."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from dfm.data.images import Grey
from dfm.faces.face import Face
from dfm.faces.yunet import Yunet
from dfm.faces.yunet_file import weights_with
from dfm.methods.contracts import Detector
from dfm.methods.image_values import Detection
from dfm.methods.settings import Settings
from dfm.named_arrays import Arrays, as_bytes, of_bytes

WEIGHTS = "yunet_weights"


class YunetSettings(Settings):
    weights: str = ""  # their digest, which is filled in when a config is made


class YunetDetector(Detector[YunetSettings]):
    """The YuNet network: five points of the large, central face."""

    settings_type = YunetSettings
    state_shapes_results = False

    @property
    def supplied_key(self) -> str:
        return f"detector-{self.settings.weights[:16]}"

    def supplied_state(self) -> Arrays:
        return {WEIGHTS: of_bytes(weights_with(self.settings.weights))}

    def fit(self, faces: Sequence[Face]) -> Arrays:
        return self.supplied_state()

    @cached_property
    def _network(self) -> Yunet:
        return Yunet(as_bytes(self.state[WEIGHTS]))

    def find(self, pixels: Grey, colours: Path | NDArray[Any]) -> Detection:
        found, count = self._network.main_face(pixels)
        return Detection.of_points(found.points, faces=count)

    def denies(self, places: Sequence[Face]) -> bool:
        return not any(map(self._network.glimpses, places))
