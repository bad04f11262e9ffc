"""What the thesis's matchers share: their features, and a score of texture and shape."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

from dfm.data.images import Grey
from dfm.faces.face import Face
from dfm.faces.framing import Side, subsample, trim
from dfm.features import edges, lbp
from dfm.features.pca import UNIT
from dfm.features.photometric import tan_triggs, unit_exposure
from dfm.methods.base import Arrays, Matches, Pairs, Role, Usage, rounded_away
from dfm.methods.framed import FramedMethod, FramedSettings
from dfm.methods.two_layer_settings import FACE_RANGE, TRAINING_PAIRS, WHOLE_RANGE, TwoLayerSettings
from dfm.scoring import texture
from dfm.scoring.projective import NODE, node_means, projective_motion
from dfm.scoring.shape import KINDS, ShapeModel, fit_shape_model
from dfm.solvers.simd.device import active
from dfm.solvers.trws import multilevel
from dfm.solvers.trws.multilevel import DataTerm, Level

SQUARED_SHIFT = 4
SQUARED_UNIT = edges.FULL_SCALE**2 / 2**SQUARED_SHIFT  # a squared difference of 1, as a cost
LEAST_TRAINING_FACES = 4
LEAST_SPREAD = 1e-6  # below this, shapes differ only by rounding, as when nothing can move
FILTER_BORDER = 10  # covers the blurs, Sobel and LBP


Prototypes = Callable[[slice], NDArray[Any]]  # (pairs, y, x, 2), for a batch


@dataclass(frozen=True)
class Context:
    """What a schedule of levels may depend on."""

    reach: int
    shape_model: ShapeModel | None = None
    prototypes: Prototypes | None = None  # given with a shape model
    start: Prototypes | None = None  # the displacements that the pairs' landmarks suggest


@dataclass(frozen=True)
class Aligned:
    """A batch of matched pairs. Fields and residuals stay on the active device."""

    batch: slice
    energy: NDArray[np.int64]
    field: NDArray[np.int16]
    texture: NDArray[np.float64]
    residual: NDArray[np.float64]  # of the nodes, without the projective motion


Own = TypeVar("Own", bound=TwoLayerSettings)


class TwoLayerMethod(FramedMethod[Own]):
    components = ("texture", *(f"shape_{kind}_{axis}" for kind in KINDS for axis in "yx"))
    most_mates = 7
    filter_orders: ClassVar[tuple[int, ...]] = (0,)  # of the blur of each layer of edge maps

    @abstractmethod
    def levels(self, context: Context) -> list[Level]: ...

    def cost(self, amount: float) -> int:
        """An amount in the units of the data term, as an integer."""
        return round(amount * self.cost_unit)

    @property
    def cost_unit(self) -> float:
        return UNIT if self.settings.data_term == "descriptors" else SQUARED_UNIT

    def level(self, block: int, radius: int, effort: float = 1, **options: Any) -> Level:
        """Supercoupling: q grows with a block's side, as its data term does with its area."""
        settings = self.settings
        iterations = ceil(effort * settings.iterations)
        weight = block * self.cost(settings.smoothness)
        return Level(block, radius, iterations, weight, sharpen=settings.sharpen, **options)

    @property
    def data(self) -> DataTerm:
        if self.settings.data_term == "descriptors":
            return DataTerm(min(self.cost(self.settings.threshold), 250))
        return DataTerm(self.cost(self.settings.truncation), SQUARED_SHIFT)

    @property
    def margin(self) -> int:
        return FACE_RANGE if self.settings.warp_range == "auto" else self.settings.warp_range

    @property
    def largest_displacement(self) -> int:
        return self.margin

    @property
    def border(self) -> int:
        return max(self.settings.border, FILTER_BORDER)

    @property
    def uses_descriptors(self) -> bool:
        return "descriptors" in (self.settings.data_term, self.settings.texture)

    @property
    def pair_seconds(self) -> float:
        problem, pixels = self._problem, self.settings.rows * self.settings.columns
        per_label = 0.4 if self.settings.data_term == "descriptors" else 0.1
        return 1e-9 * sum(
            pixels
            * problem.grid(level).labels ** 2
            * (per_label + level.iterations / level.block**2)
            for level in problem.levels
        )

    def check(self) -> None:
        self._problem.choose_lanes(1)

    def idle_settings(self, usage: Usage) -> dict[str, str]:
        settings, idle = self.settings, super().idle_settings(usage)
        idle |= rounded_away(settings, ("smoothness",), self.cost_unit)
        if settings.data_term == "descriptors":
            idle["truncation"] = "with data_term=descriptors, whose limit is `threshold`"
        if settings.data_term != "edges":
            idle["weak_edge"] = "unless data_term=edges"
        if settings.texture != "lbp":
            idle["window"] = "unless texture=lbp"
        if settings.texture_weight == 1:
            idle["shape"] = "with texture_weight=1"
        if settings.warp_range == 0:
            search = type(settings).model_fields.keys() - FramedSettings.model_fields.keys()
            search -= {"warp_range", "data_term", "truncation", "weak_edge"}
            search -= {"texture", "window", "texture_weight"}
            idle |= dict.fromkeys(search, "with warp_range=0")
        if self.shortcoming(usage):
            reason = f"without a shape model, which needs {LEAST_TRAINING_FACES} faces to fit on"
            idle |= dict.fromkeys(("shape", "shape_modes", "texture_weight", "prior"), reason)
        return idle

    def shortcoming(self, usage: Usage) -> str:
        if usage.training_faces is None or usage.training_faces >= LEAST_TRAINING_FACES:
            return ""
        return f"scores texture alone: a shape model needs {LEAST_TRAINING_FACES} faces to fit on"

    def describe(self, crop: Grey, margin: int, model: Arrays) -> Arrays:
        settings, levels, features = self.settings, unit_exposure(crop), {}
        inset = margin + self.border
        face = slice(inset, -inset), slice(inset, -inset)
        if self.uses_descriptors:
            features["descriptors"] = settings.describe(
                trim(crop, self.border - settings.border), model
            )
        if settings.data_term == "grey":
            features["grey"] = trim(edges.grey_channel(levels, face), self.border)[None]
        if settings.data_term == "edges":
            maps = (
                edges.edge_maps(levels, face, settings.weak_edge, n) for n in self.filter_orders
            )
            features["edges"] = np.stack([trim(layer, self.border) for layer in maps])
        if settings.texture == "lbp":
            features["lbp"] = trim(lbp.uniform_lbp(tan_triggs(levels)), self.border - lbp.RADIUS)
        return features

    def learn(self, faces: Sequence[Face], model: Arrays) -> Arrays:
        """Match the faces one to another, and learn how their shapes differ."""
        model = super().learn(faces, model)
        if len(faces) < LEAST_TRAINING_FACES:
            return model
        faces = subsample(faces, TRAINING_PAIRS)
        count = min(TRAINING_PAIRS, len(faces) * (len(faces) - 1))
        lap, first = np.divmod(np.arange(count), len(faces))
        field, textures = self._match_faces(faces, (first, (first + lap + 1) % len(faces)), model)
        for side in Side:
            residual = _residual(field[:, :, side.columns(self.settings.columns)])
            learned = fit_shape_model(residual, self.settings.shape_modes)
            model |= {f"{side.name.lower()}_{k}": v for k, v in learned._asdict().items()}

        # The spread of pairs that the shape model has not seen: each half measures the other.
        halves = np.array_split(_residual(field), 2)
        distances = [
            fit_shape_model(seen, self.settings.shape_modes).measure(unseen)[0]
            for seen, unseen in (halves, halves[::-1])
        ]
        spread = self._shape_term(np.concatenate(distances)).std()
        scale = textures.std() / spread if spread > LEAST_SPREAD else 0
        return model | {"shape_scale": np.array([scale], np.float32)}

    def prepare(self, faces: Sequence[Face], role: Role, model: Arrays) -> Arrays:
        prepared = super().prepare(faces, role, model)
        if role == "gallery":
            nodes = (-(-n // NODE) for n in self.field_shape)
            prepared["prototype"] = np.zeros((len(faces), len(Side), *nodes, 2), np.float32)
        return prepared

    def enrol(
        self, faces: Sequence[Face], mates: Sequence[Sequence[Face]], model: Arrays
    ) -> Arrays:
        """A face's prototype is its mean deformation into its subject's images, itself included."""
        prepared = self.prepare(faces, "gallery", model)
        owners = np.repeat(np.arange(len(faces)), [len(company) for company in mates])
        others = [mate for company in mates for mate in company]
        for start in range(0, len(others), TRAINING_PAIRS):
            part, batch = owners[start:][:TRAINING_PAIRS], others[start:][:TRAINING_PAIRS]
            targets = self.describe_faces(
                self.place(batch, "gallery", model)[0], self.margin, model
            )
            aligned = self._align(prepared, targets, (part, np.arange(len(part))), Side.FULL)
            field = np.concatenate([found.field for found in aligned])
            for side in Side:
                residuals = _residual(field[:, :, side.columns(self.settings.columns)])
                for owner, residual in zip(part, residuals, strict=True):
                    share = residual / (len(mates[owner]) + 1)
                    prepared["prototype"][owner, side, :, : share.shape[1]] += share
        return prepared

    def match_side(
        self,
        templates: Arrays,
        targets: Arrays,
        pairs: Pairs,
        side: Side | None,
        model: Arrays,
        *,
        fields: bool,
    ) -> Matches:
        rows, width = templates["picture"].shape[1:]
        columns = (side or Side.FULL).columns(width)
        nodes = -(-rows // NODE), -(-(columns.stop - columns.start) // NODE)
        device, learned = active(), None
        prototypes = device.xp.zeros((len(templates["picture"]), 1, 1, 2), np.float32)
        if side is not None:
            prototypes = device.put(templates["prototype"][:, int(side), :, : nodes[1]])
            if "shape_scale" in model:
                learned = ShapeModel(
                    *(model[f"{side.name.lower()}_{k}"] for k in ShapeModel._fields)
                )
        shape_model = learned or fit_shape_model(np.empty((0, *nodes, 2)), 1)

        def prototypes_of(batch: slice) -> NDArray[Any]:
            return prototypes[device.put(pairs[0][batch])]

        parts: list[tuple[NDArray[Any], ...]] = []
        kept = []
        for found in self._align(templates, targets, pairs, side, learned, prototypes_of):
            distances = shape_model.measure(found.residual - prototypes_of(found.batch))[0]
            parts.append((device.get(found.energy), found.texture, device.get(distances)))
            kept += [device.get(found.field)] if fields else []
        energy, textures, distances = map(np.concatenate, zip(*parts, strict=True))
        # From the components as they are stored, so that a notebook can repeat the sum exactly.
        textures, distances = (
            n.astype(np.float32).astype(np.float64) for n in (textures, distances)
        )
        score, weight = textures, self.settings.texture_weight
        if learned is not None:
            shape = model["shape_scale"].item() * self._shape_term(distances)
            score = weight * textures + (1 - weight) * shape
        numbers = (textures, *distances.reshape(len(energy), -1).T)
        values = {"score": score, "energy": energy} | dict(
            zip(self.components, numbers, strict=True)
        )
        return Matches(values, np.concatenate(kept) if fields else None)

    @property
    def _problem(self) -> multilevel.Problem:
        channels = {"descriptors": self.settings.components, "edges": 2, "grey": 1}
        levels = self.levels(Context(self.margin))
        return multilevel.Problem(
            self.field_shape, channels[self.settings.data_term], self.data, levels, self.margin
        )

    def _shape_term(self, distances: NDArray[np.float64]) -> NDArray[np.float64]:
        """A root, since the squares of a turned face would swamp its texture."""
        chosen = distances[:, KINDS.index(self.settings.shape)]
        return np.sqrt(chosen[:, 0] + chosen[:, 1])

    def _match_faces(
        self, faces: Sequence[Face], pairs: Pairs, model: Arrays
    ) -> tuple[NDArray[np.int16], NDArray[np.float64]]:
        templates, targets = (self.describe_faces(faces, n, model) for n in (0, self.margin))
        aligned = list(self._align(templates, targets, pairs, Side.FULL))
        fields, textures = [a.field for a in aligned], [a.texture for a in aligned]
        return np.concatenate(fields), np.concatenate(textures)

    def _align(
        self,
        templates: Arrays,
        targets: Arrays,
        pairs: Pairs,
        side: Side | None,
        shape_model: ShapeModel | None = None,
        prototypes: Prototypes | None = None,
    ) -> Iterator[Aligned]:
        settings, reach = self.settings, self.margin
        shape = templates["picture"].shape[1:]
        columns = (side or Side.FULL).columns(shape[1])
        if side is None:
            reach = WHOLE_RANGE if settings.warp_range == "auto" else reach
            names = {settings.data_term, settings.texture}
            targets = {name: _cover(targets[name], name, shape, reach) for name in names}
        origin = reach, reach + columns.start

        def layered(features: Arrays) -> NDArray[np.int8]:
            array = features[settings.data_term]
            return array[:, None] if settings.data_term == "descriptors" else array

        fixed, moving = layered(templates)[:, :, :, columns], layered(targets)
        start = _start(templates, targets, pairs, columns) if "deformation" in targets else None
        levels = self.levels(Context(reach, shape_model, prototypes, start))
        own = active().put(templates[settings.texture][:, :, columns])
        other = active().put(targets[settings.texture])
        for found in multilevel.solve(
            fixed, moving, pairs, self.data, levels, reach=reach, origin=origin
        ):
            batch = pairs[0][found.batch], pairs[1][found.batch]
            compared = own, other, batch, found.field, origin
            if settings.texture == "lbp":
                unlike = texture.chi_squared(*compared, settings.window)
            else:
                unlike = texture.descriptor_distance(*compared, round(settings.threshold * UNIT))
                unlike /= UNIT
            yield Aligned(found.batch, found.energy, found.field, unlike, _residual(found.field))


def _start(templates: Arrays, targets: Arrays, pairs: Pairs, columns: slice) -> Prototypes:
    device = active()
    nodes = device.put(np.arange(columns.start, columns.stop, NODE) // NODE)
    own, other = (device.put(side["deformation"]).take(nodes, 2) for side in (templates, targets))
    return lambda batch: other[device.put(pairs[1][batch])] - own[device.put(pairs[0][batch])]


def _residual(fields: NDArray[np.int16]) -> NDArray[np.float64]:
    nodes = node_means(fields)
    return nodes - projective_motion(nodes)


def _cover(features: NDArray[Any], name: str, shape: tuple[int, ...], reach: int) -> NDArray[Any]:
    """A whole target's features, with its edges extended until they cover the template's reach."""
    first = 2 if name in ("edges", "grey") else 1
    padding = [(0, 0)] * features.ndim
    for axis, size in enumerate(shape, first):
        padding[axis] = (reach, max(0, size + reach - features.shape[axis]))
    return np.pad(features, padding, mode="edge")
