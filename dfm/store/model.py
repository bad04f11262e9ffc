"""A config's frozen model: what it was fitted on, and which shared results it stands on."""

from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from dfm.data.names import composed
from dfm.named_arrays import Arrays
from dfm.store.arrays import read_attributes
from dfm.store.frozen import SharedStates, read_frozen
from dfm.store.schema import AXES, KNOWN, SHARED, Axis, Outcome

# Format 1 has all of a config's fitted arrays in one group. These are its solver's and score's.
_OF_SHAPE = ("full_", "left_", "right_", "shape_scale")
_PER_IMAGE = ("detector", "aligner", "descriptor", "solver_descriptor", "score_descriptor")


Key = Annotated[str, Field(pattern=r"^[a-z_]+-[0-9a-z]+$")]  # it names a folder


class Links(BaseModel):
    """From a config to the store's shared results."""

    states: dict[str, Key]  # the key of each part's fitted state, if it has one
    known_images: Key  # the key of the known tile's prepared images
    keys: dict[str, Key]  # of each kind of result for an image
    arrays: dict[Axis, dict[Key, list[str]]]  # the prepared arrays under each of those keys
    is_learned: bool  # whether the results depend on the training images


class ModelRecord(BaseModel):
    """The attributes of the model's group."""

    images: dict[str, Outcome]  # that the fit tried, by label
    known: list[str]  # the arrays of the known tile that the group holds
    known_images: list[str] | None = None  # their labels
    sources: dict[str, str] = {}  # the digests of the modules of users' code
    links: Links | None = None  # format 1 has none
    arrays: list[str] = []  # the fitted arrays that the group holds, in format 1


class StoredModel:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.shared = SharedStates(folder.parent.parent / SHARED)

    @cached_property
    def record(self) -> ModelRecord:
        return ModelRecord(**read_attributes(self.folder))

    @property
    def is_learned(self) -> bool:
        links = self.record.links
        return links.is_learned if links else bool(self.record.arrays)

    @property
    def shared_groups(self) -> list[str]:
        links = self.record.links
        return [*links.states.values(), links.known_images] if links else []

    def states(self) -> dict[str, Arrays]:
        """By the part of the method that each belongs to."""
        if links := self.record.links:
            return {part: self.shared.read(key) for part, key in links.states.items()}
        fitted = read_frozen(self.folder)
        shape = {name: values for name, values in fitted.items() if name.startswith(_OF_SHAPE)}
        # A user's matcher kept the features that others are tried against only in its known tile.
        if "gallery-features" in self.record.known:
            fitted["known_features"] = self.known_tile()["gallery-features"]
        return dict.fromkeys(_PER_IMAGE, fitted) | {"solver": shape, "score": shape}

    def fitted_arrays(self) -> Arrays:
        """Of all parts together. Where two have a name, the later part's stands."""
        if self.record.links is None:
            return read_frozen(self.folder)
        return {name: values for state in self.states().values() for name, values in state.items()}

    def known_tile(self) -> Arrays:
        """A few prepared training images with their results, which every worker must reproduce."""
        own, links = read_frozen(self.folder, "known"), self.record.links
        return own | (self.shared.read(links.known_images) if links else {})

    def known_labels(self) -> list[str]:
        """The images of the known tile. Stores that do not list them used the first usable."""
        usable = [label for label, outcome in self.record.images.items() if not outcome.failure]
        return list(map(composed, self.record.known_images or usable[:KNOWN]))


def images_of(known_tile: Arrays) -> dict[Axis, Arrays]:
    """Its prepared images."""
    return {
        axis: {
            name.removeprefix(f"{axis}-"): values
            for name, values in known_tile.items()
            if name.startswith(f"{axis}-")
        }
        for axis in AXES
    }
