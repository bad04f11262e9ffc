"""Which detector serves where the user names none. A store settles that once."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from dfm.faces.yunet_file import NoWeightsError, digest_of_weights
from dfm.methods.spec import MethodSpec, StageSpec

BUILTIN, YUNET = "builtin", "yunet"


def is_default(method: MethodSpec) -> bool:
    """Whether neither the user nor a protocol has named its detector."""
    return method.parts["detector"].name in (BUILTIN, YUNET) and not method.searches_unplaced


@dataclass
class DefaultDetector:
    fetches: bool = False  # if not, it is the built-in one, unless a store has settled on another
    # Of the configs of the store, and of one that lends its model. Format 1 records none.
    stored: Iterable[MethodSpec | None] = field(default_factory=tuple)
    problem: str = ""  # why it is not YuNet, if that was tried

    @cached_property
    def name(self) -> str:
        for method in self.stored:
            if method is None or is_default(method):
                return method.parts["detector"].name if method else BUILTIN
        if not self.fetches:
            return BUILTIN
        try:
            _ = self._weights
        except NoWeightsError as error:
            self.problem = str(error)
            return BUILTIN
        return YUNET

    @property
    def in_words(self) -> str:
        if self.name == YUNET:
            return f"Detector: {YUNET}"
        reason = f", since {self.problem}" if self.problem else ""
        if not reason and self.stored:
            reason = ", as this store's model began with it (a new store can take YuNet)"
        return f"Detector: {self.name}{reason}. It cannot tell whether a box holds a face"

    def completed(self, detector: StageSpec) -> StageSpec:
        if detector.user or detector.name != YUNET:
            return detector
        return detector.model_copy(update={"settings": {"weights": self._weights}})

    @cached_property
    def _weights(self) -> str:
        for detector in (method.parts["detector"] for method in self.stored if method):
            if detector.name == YUNET and not detector.user:
                return str(detector.settings["weights"])
        return digest_of_weights()
