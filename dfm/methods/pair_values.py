"""The typed values that the solver and the score pass on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from dataclasses import field as dataclass_field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dfm.errors import Fault
from dfm.faces.framing import Side
from dfm.methods.image_values import FeatureKind
from dfm.named_arrays import Arrays
from dfm.scoring.projective import NODE
from dfm.solvers.simd.device import active

Pairs = tuple[NDArray[np.intp], NDArray[np.intp]]  # each pair's index on either side
Faults = Mapping[int, Fault]  # why a user's code gave no result, by the pair's position


class Layout(NamedTuple):
    """What a solver or a score will be given."""

    shape: tuple[int, int]  # of a face's template
    features: FeatureKind


@dataclass(frozen=True)
class Images:
    """Some prepared images. Features are (images, layers, rows, columns, channels)."""

    features: NDArray[Any]  # of the method's descriptor
    score_features: NDArray[Any]  # of the score's own descriptor, or else the same
    solver_extras: NDArray[Any] | None = None  # of the solver's own descriptor
    prototypes: NDArray[np.float32] | None = None  # (images, side, y, x, 2), of gallery faces


@dataclass(frozen=True)
class PairBatch:
    """Pairs to match on one side of their templates."""

    templates: Images
    targets: Images
    pairs: Pairs  # into the templates, and into the targets
    shape: tuple[int, int]  # of a whole template
    margin: int  # how far a target extends beyond the template on each side
    context: int  # pixels around both, which are not matched
    side: Side = Side.FULL
    # False for whole images, and while shapes are being learned.
    uses_shape_model: bool = True

    def __len__(self) -> int:
        return len(self.pairs[0])

    @property
    def columns(self) -> slice:
        return self.side.columns(self.shape[1])

    @property
    def field_shape(self) -> tuple[int, int]:
        return self.shape[0], self.columns.stop - self.columns.start

    @property
    def node_shape(self) -> tuple[int, int]:
        rows, columns = self.field_shape
        return -(-rows // NODE), -(-columns // NODE)

    @property
    def origin(self) -> tuple[int, int]:
        """The target pixel on which the first matched pixel lies when nothing moves."""
        return self.margin, self.margin + self.columns.start

    def indices(self, part: slice) -> Pairs:
        return self.pairs[0][part], self.pairs[1][part]

    def without_context(self, features: NDArray[Any]) -> NDArray[Any]:
        """The last and sharpest layer of some features: (images, rows, columns, channels)."""
        rows, columns = features.shape[2:4]
        inset = self.context
        return features[:, -1, inset : rows - inset, inset : columns - inset]

    def prototypes(self, part: slice) -> NDArray[np.float32]:
        """Of some pairs' templates, on the active device."""
        return self._prototypes[active().put(self.pairs[0][part])]

    @cached_property
    def _prototypes(self) -> NDArray[np.float32]:
        device, stored = active(), self.templates.prototypes
        if stored is None:
            return device.xp.zeros((len(self.templates.features), 1, 1, 2), np.float32)
        return device.put(stored[:, int(self.side), :, : self.node_shape[1]])


@dataclass(frozen=True)
class Solution:
    """Of a run of a batch's pairs. Its arrays may be on the active device."""

    part: slice
    energy: NDArray[Any]
    energy_unit: float  # the energy of a pair whose pixels cost 1 each
    field: NDArray[np.int16] | None  # (pairs, y, x, 2): dy and dx into the target
    faults: Faults = dataclass_field(default_factory=dict)  # by position in the batch

    @property
    def matched_field(self) -> NDArray[np.int16]:
        assert self.field is not None, "the solver was asked for fields"
        return self.field


@dataclass(frozen=True)
class Scores:
    """Of all of a batch's pairs. Lower is more alike."""

    score: NDArray[Any]
    components: Arrays = dataclass_field(default_factory=dict)
    faults: Faults = dataclass_field(default_factory=dict)


@dataclass(frozen=True)
class Matches:
    """The results of some pairs, as they are stored."""

    values: Arrays  # (pairs,) for "score", "energy" and each of the score's components
    field: NDArray[Any] | None  # (pairs, y, x, 2); the type's least value where nothing was matched
    faults: Faults = dataclass_field(default_factory=dict)  # those pairs' values are NaN

    def __post_init__(self) -> None:
        for name, numbers in self.values.items():
            self.values[name] = numbers.astype(np.float64 if name == "energy" else np.float32)
            self.values[name][list(self.faults)] = np.nan

    @classmethod
    def joined(cls, parts: Sequence["Matches"], positions: Sequence[NDArray[np.intp]]) -> "Matches":
        """Each part is of the pairs at some `positions`. Parts without fields add none."""
        order = np.argsort(np.concatenate(positions))
        values = {n: np.concatenate([p.values[n] for p in parts])[order] for n in parts[0].values}
        faults: dict[int, Fault] = {}
        fields, traced = [], []
        for part, own in zip(parts, positions, strict=True):
            faults |= {int(own[n]): fault for n, fault in part.faults.items()}
            if part.field is not None:
                fields.append(part.field)
                traced.append(own)
        field = np.concatenate(fields)[np.argsort(np.concatenate(traced))] if fields else None
        return cls(values, field, faults)


def as_displacements(field: NDArray[Any]) -> NDArray[np.float32]:
    """A field as users get it: floats, with NaN where nothing was matched."""
    return np.where(field == np.iinfo(field.dtype).min, np.float32("nan"), field.astype(np.float32))
