"""What a sweep needs of a method."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from dataclasses import field as dataclass_field
from typing import Any, ClassVar, Generic, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, ConfigDict

from dfm.data.images import Grey
from dfm.faces.face import Face

Role = Literal["gallery", "probe"]
Arrays = dict[str, NDArray[Any]]
Pairs = tuple[NDArray[np.intp], NDArray[np.intp]]  # indices into the gallery, and into the probes


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True)
class Fault:
    """How a user's matcher failed on one image or pair."""

    summary: str  # goes on from "the matcher", as in "raised KeyError: 3"
    traceback: str = ""


@dataclass(frozen=True)
class Matches:
    """The results of some pairs."""

    values: Arrays  # (pairs,) for "score", "energy" and each of the method's components
    field: NDArray[Any] | None  # (pairs, y, x, 2); the type's least value where nothing was matched
    # Why a user's matcher gave no score, by the pair's position. Those pairs' values are NaN.
    faults: Mapping[int, Fault] = dataclass_field(default_factory=dict)

    def __post_init__(self) -> None:
        """Give the values the precision that they have in a store."""
        for name, numbers in self.values.items():
            self.values[name] = numbers.astype(np.float64 if name == "energy" else np.float32)


@dataclass(frozen=True)
class Usage:
    """How a method is about to be used, as far as that decides which settings can act."""

    training_faces: int | None = None  # None where it is not known
    whole_images: bool = False


def as_displacements(field: NDArray[Any]) -> NDArray[np.float32]:
    """A field as users get it: floats, with NaN where nothing was matched."""
    return np.where(field == np.iinfo(field.dtype).min, np.float32("nan"), field.astype(np.float32))


OwnSettings = TypeVar("OwnSettings", bound=Settings)


class Method(ABC, Generic[OwnSettings]):
    """A way to compare faces.

    A pair's result may depend on the pair, the settings and the model, and on nothing else.
    Models and prepared images are arrays of signed integers or floats that never hold their
    type's least value or NaN: the store keeps those for "not written". Prepared images include
    `picture`, the crop in levels of 0..255, and `transform`, from the template's frame to the
    source image.
    """

    name: ClassVar[str]
    summary: ClassVar[str]
    results_version: ClassVar[int]  # rises whenever the same inputs give other results
    settings_type: ClassVar[type[Settings]]
    presets: ClassVar[Mapping[str, Mapping[str, Any]]]
    components: ClassVar[tuple[str, ...]] = ()

    has_fields: ClassVar[bool] = True
    runs_on_gpu: ClassVar[bool] = False  # whether `match` uses the active device

    # How many other gallery images of a subject `enrol` wants.
    most_mates: ClassVar[int] = 0

    def __init__(self, settings: OwnSettings) -> None:
        self.settings = settings

    @property
    def template_role(self) -> Role:
        """The image on whose grid the field lies."""
        return "gallery"

    @property
    @abstractmethod
    def margin(self) -> int:
        """How far a face's target crop extends beyond the template on each side."""

    @property
    @abstractmethod
    def field_shape(self) -> tuple[int, int]:
        """The rows and columns of a face's field."""

    @property
    @abstractmethod
    def largest_displacement(self) -> int: ...

    @property
    @abstractmethod
    def pair_seconds(self) -> float:
        """Roughly what a pair costs. It sizes the tiles, and never affects a result."""

    @property
    @abstractmethod
    def image_bytes(self) -> int:
        """About how large a prepared image is."""

    @abstractmethod
    def check(self) -> None:
        """Raise an InputError if the settings, each valid alone, ask too much together."""

    def idle_settings(self, usage: Usage) -> dict[str, str]:
        """The settings whose values make no difference, each with the reason."""
        return {}

    def shortcoming(self, usage: Usage) -> str:
        """What the method must do without in this use, to follow a config's name; or ""."""
        return ""

    @abstractmethod
    def fit(self, faces: Sequence[Face]) -> Arrays:
        """Learn the model from train or gallery faces."""

    @abstractmethod
    def prepare(self, faces: Sequence[Face], role: Role, model: Arrays) -> Arrays:
        """Do all the work that depends on one image. Each array has a row for each face."""

    def enrol(
        self, faces: Sequence[Face], mates: Sequence[Sequence[Face]], model: Arrays
    ) -> Arrays:
        """`prepare` for gallery faces, each with other gallery faces of its subject."""
        return self.prepare(faces, "gallery", model)

    def to_source(self, image: Arrays, model: Arrays, x: ArrayLike, y: ArrayLike) -> NDArray[Any]:
        """Where points of the template's frame lie in one prepared image's source: (x, y)."""
        points = np.broadcast_arrays(x, y, 1.0)
        return np.asarray(np.tensordot(image["transform"][:2], points, 1))

    @abstractmethod
    def fit_whole(self, image: Grey) -> Arrays:
        """`fit` for general registration: from one image, with no face handling."""

    @abstractmethod
    def prepare_whole(self, image: Grey, role: Role, model: Arrays) -> Arrays:
        """`prepare` for one image as it is."""

    @abstractmethod
    def match(
        self, gallery: Arrays, probes: Arrays, pairs: Pairs, model: Arrays, *, fields: bool
    ) -> Matches: ...


class Prunable(ABC):
    """A method that can give up on a pair, once it is sure that the score is too high."""

    @abstractmethod
    def guess(self, gallery: Arrays, probes: Arrays, pairs: Pairs) -> Matches:
        """Much cheaper scores in about the same order. They affect only the speed."""

    @abstractmethod
    def match_within(
        self, gallery: Arrays, probes: Arrays, pairs: Pairs, limits: NDArray[np.float32]
    ) -> Matches:
        """As `match`, but a score over its limit may come out as any other that is over it.

        It is quickest with the pairs in order of their hope.
        """


def rounded_away(settings: Settings, keys: Sequence[str], unit: float) -> dict[str, str]:
    """Those of some costs that are not 0, yet come to 0 in a solver's whole numbers."""
    lost = (
        key for key in keys if getattr(settings, key) and not round(getattr(settings, key) * unit)
    )
    return dict.fromkeys(lost, f"at this size: costs are rounded to steps of {1 / unit:.2g}")


def stack(rows: Sequence[Mapping[str, Any]]) -> Arrays:
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}
