"""What each of the five stages must do.

A stage's result may depend on its input, its settings and its fitted state, and on nothing else.
State and stored results are arrays of signed integers or floats. They never hold NaN or their
type's least value, which the store keeps for "not written".
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from dfm.data.images import Grey
from dfm.errors import ImageError
from dfm.faces.face import Face
from dfm.methods.image_values import (
    AlignedFace,
    Alignment,
    Crop,
    Detection,
    FeatureKind,
    Role,
    SourceImage,
)
from dfm.methods.pair_values import Layout, PairBatch, Scores, Solution
from dfm.methods.settings import Settings, Usage
from dfm.named_arrays import Arrays
from dfm.solvers.embeddings import Distance

Failure = ImageError | OSError  # of an image, or of the machine while it worked on that image
# Tries a way to find a face on some training images, and gives the faces that it found.
Search = Callable[[Sequence[SourceImage], Callable[[Grey], Face]], list[Face]]

EMBEDDING_SECONDS = 1e-7  # for a pair of 512 values; storing it takes longer
MOST_FAULTS = 3  # on images from all over the manifest: by then the fault is the code's


def outcome_of[Given, Result](step: Callable[[Given], Result], given: Given) -> Result | Failure:
    try:
        return step(given)
    except (ImageError, OSError) as error:
        return error


def spread_out(count: int) -> list[int]:
    """The first, the last, the middle one, then the rest: neighbours often share a fault."""
    return list(dict.fromkeys([0, count - 1, count // 2, *range(count)]))[:count]


class Stage[OwnSettings: Settings]:
    version: ClassVar[int] = 1  # rises whenever the same inputs give other results
    settings_type: ClassVar[type[Settings]] = Settings
    # If not, the state serves only for checks, and a mended training image changes no result.
    state_shapes_results: ClassVar[bool] = True

    def __init__(self, settings: OwnSettings) -> None:
        self.settings = settings
        self.state: Arrays = {}  # what `fit` returned

    @property
    def supplied_key(self) -> str | None:
        """Of a state that is no fit but a file, which only the driver reads and then stores."""
        return None

    def supplied_state(self) -> Arrays:
        return {}

    def idle_settings(self, usage: Usage) -> dict[str, str]:
        """The settings whose values make no difference, each with the reason."""
        return {}


class Detector[OwnSettings: Settings](Stage[OwnSettings], ABC):
    """Finds the faces that the manifest does not place."""

    # Whether later stages are fitted on the faces that `find` gives, besides the placed ones.
    finds_training_faces: ClassVar[bool] = True

    def first_faces(
        self, placed: int, unplaced: Sequence[SourceImage], search: Search
    ) -> list[Face]:
        """More faces to fit on than the `placed` ones, found without any state."""
        return []

    def fit(self, faces: Sequence[Face]) -> Arrays:
        return {}

    @abstractmethod
    def find(self, pixels: Grey, colours: Path | NDArray[Any]) -> Detection:
        """Raises an ImageError if there is no face."""

    def denies(self, places: Sequence[Face]) -> bool:
        """Whether it is sure that none of them shows a face."""
        return False


class Aligner[OwnSettings: Settings](Stage[OwnSettings], ABC):
    """Puts each face in its place in the frame, and says which side of it can be seen."""

    depends_on_role: ClassVar[bool] = False
    drop: ClassVar[float] = 0.0  # of the frame's centre below the face's, in face units
    earlier_drops: ClassVar[Mapping[int, float]] = {}  # by version: stored crops lead back by it
    most_training_faces: ClassVar[int | None] = None  # that it aligns for later stages' fits

    def fit(self, faces: Sequence[Face]) -> Arrays:
        return {}

    @abstractmethod
    def align(self, faces: Sequence[Face], role: Role) -> Sequence[Alignment | Failure]: ...

    def doubted(self, face: Face, alignment: Alignment) -> Face | None:
        """The face as it was placed, if that may show no face."""
        return None

    def show(self, face: Face, alignment: Alignment) -> Face:
        """The face as it is to be cropped."""
        return replace(face, placement=alignment.placement)

    def parallax(self, image: Arrays, x: NDArray[Any], y: NDArray[Any]) -> NDArray[Any] | float:
        """How far points in face units lie from where a prepared image's transform puts them."""
        return 0.0


class TrainingFaces(Protocol):
    """What a descriptor is fitted on. Nothing is decoded or aligned before it is asked for."""

    def found(self) -> Sequence[Face]: ...

    def aligned(self) -> Sequence[AlignedFace]: ...

    def crops(self, border: int) -> Iterator[Grey]:
        """The frame and a border, of each aligned face and then of its mirror image."""


class Descriptor[OwnSettings: Settings](Stage[OwnSettings], ABC):
    """Turns a crop into what pairs are compared by."""

    array: ClassVar[str] = "descriptors"  # of its results, the one that is matched
    depends_on_crop: ClassVar[bool] = True  # if not, on the aligned face and its frame alone
    needs_face: ClassVar[bool] = False  # and so has no use for whole images
    # Whether the fit goes on to describe the gallery images that it has decoded.
    is_quick: ClassVar[bool] = True
    batch: ClassVar[int] = 1  # so many crops at once are quickest

    @property
    def depends_on_role(self) -> bool:
        return False

    @property
    def kind(self) -> FeatureKind:
        return FeatureKind(channels=1)

    @property
    def border(self) -> int:
        """How many pixels it needs around those that it describes."""
        return 0

    def fit(self, training: TrainingFaces) -> Arrays:
        return {}

    @abstractmethod
    def describe(self, crop: Crop) -> Arrays:
        """Of all but the crop's border. Raises an ImageError if the image cannot be used."""

    def describe_all(self, crops: Sequence[Crop]) -> list[Arrays | Failure]:
        return [outcome_of(self.describe, crop) for crop in crops]

    def as_layers(self, described: NDArray[Any]) -> NDArray[Any]:
        """Some images' `array`, in the form that solvers and scores take."""
        return described[:, None]


class TrainingPairs(Protocol):
    """Training faces matched one to another. They are matched when first asked for."""

    @property
    def faces(self) -> int: ...

    def batch(self) -> PairBatch: ...

    def solutions(self) -> Sequence[Solution]: ...

    def in_both_roles(self, choose: Callable[[list[str]], list[int]]) -> Mapping[Role, Arrays]:
        """The prepared arrays of the faces that are chosen, given everyone's subject."""


class PairStage[OwnSettings: Settings](Stage[OwnSettings]):
    runs_on_gpu: ClassVar[bool] = True  # whether it works on the active device

    def __init__(self, settings: OwnSettings, layout: Layout) -> None:
        super().__init__(settings)
        self.layout = layout

    @classmethod
    def own_descriptor(cls, settings: OwnSettings) -> str | None:
        """The name of a descriptor that it needs besides the method's."""
        return None

    @property
    def uses_prototypes(self) -> bool:
        return False

    @property
    def pair_seconds(self) -> float:
        """Roughly what a pair costs. It sizes the tiles, and never affects a result."""
        return 0.0

    def shortcoming(self, usage: Usage) -> str:
        """What the stage must do without in this use, to follow a config's name; or ""."""
        return ""

    def fit(self, training: TrainingPairs) -> Arrays:
        return {}


class Solver[OwnSettings: Settings](PairStage[OwnSettings], ABC):
    """Finds the displacement of each of a template's pixels into a target."""

    has_fields: ClassVar[bool] = True
    blurs: ClassVar[tuple[int, ...]] = (0,)  # see `Crop`

    @property
    def template_role(self) -> Role:
        """The image on whose grid the field lies."""
        return "gallery"

    @property
    @abstractmethod
    def margin(self) -> int:
        """How far a face's target extends beyond the template on each side."""

    @property
    def whole_margin(self) -> int | None:
        """The same for a whole image, whose edges are extended; None to take it as it is."""
        return self.margin

    @property
    def context(self) -> int:
        """How many pixels it looks at around those that it matches."""
        return 0

    @property
    def largest_displacement(self) -> int:
        return self.margin

    @property
    def distance(self) -> Distance | None:
        """If its energy is a distance between two embeddings."""
        return None

    def check(self) -> None:
        """Raise an InputError if the settings, each valid alone, ask too much together."""

    @abstractmethod
    def solve(self, batch: PairBatch, *, fields: bool) -> Iterable[Solution]:
        """In the pairs' order. Without `fields`, it may leave them out."""


class PrunableSolver[OwnSettings: Settings](Solver[OwnSettings]):
    """A solver that can give up on a pair, once it is sure that the energy is too high."""

    @abstractmethod
    def guess(self, batch: PairBatch) -> Solution:
        """Much cheaper energies in about the same order. They affect only the speed."""

    @abstractmethod
    def solve_within(self, batch: PairBatch, limits: NDArray[np.float32]) -> Solution:
        """An energy over its limit, in `energy_unit`s, may come out as any other that is over it.

        It is quickest with the likeliest pairs first.
        """


class Score[OwnSettings: Settings](PairStage[OwnSettings], ABC):
    """Says how unlike the two images of a solved pair are."""

    components: ClassVar[tuple[str, ...]] = ()  # which are stored beside the score
    is_energy: ClassVar[bool] = False  # if so it needs no field, and pairs can be pruned

    @abstractmethod
    def score(self, batch: PairBatch, solutions: Iterable[Solution]) -> Scores:
        """`solutions` can be read once, and each only until the next is asked for."""
