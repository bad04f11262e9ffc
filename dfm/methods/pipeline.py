"""A method's stages, built from its spec, and what follows from them together."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dfm.faces.framing import Frame
from dfm.faces.transforms import transform_grid
from dfm.methods.calibration import RAW_SCORE, Cohort
from dfm.methods.catalogue import CATALOGUE
from dfm.methods.contracts import (
    Aligner,
    Descriptor,
    Detector,
    PairStage,
    PrunableSolver,
    Score,
    Solver,
    Stage,
)
from dfm.methods.image_values import Role, SourceImage
from dfm.methods.pair_values import Layout
from dfm.methods.spec import MethodSpec, Part, stage_of
from dfm.methods.users.adapters import adapter_for
from dfm.methods.users.code import Code
from dfm.methods.users.program import Program, Runner, run_here
from dfm.named_arrays import Arrays
from dfm.solvers.embeddings import Distance

MOST_MATES = 7  # other gallery images of its subject that shape a face's prototype
PICTURE_BYTES = 8  # for each pixel, with room for a score's own features


class View(NamedTuple):
    """How an image is prepared."""

    role: Role
    margin: int


class Pipeline:
    def __init__(
        self, spec: MethodSpec, code: Code | None = None, runner: Runner = run_here
    ) -> None:
        """`code` has the users' classes that may be run, and `runner` runs them."""
        self.spec, self.name = spec, spec.recipe
        self._code, self._runner = code or {}, runner
        self.stages: dict[Part, Stage[Any]] = {}
        self.programs: dict[Part, Program] = {}
        self.detector: Detector[Any] = self._build("detector")
        self.aligner: Aligner[Any] = self._build("aligner")
        self.descriptors: dict[Part, Descriptor[Any]] = {
            part: self._build(part) for part in spec.parts if stage_of(part) == "descriptor"
        }
        self.descriptor = self.descriptors["descriptor"]
        layout = Layout((spec.frame.rows, spec.frame.columns), self.descriptor.kind)
        self.solver: Solver[Any] = self._build("solver", layout)
        self.score: Score[Any] = self._build("score", layout)
        self.cohort: Cohort | None = (
            self._build("cohort", layout) if "cohort" in spec.parts else None
        )

    def _build(self, part: Part, *arguments: Any) -> Any:
        spec, stage = self.spec.parts[part], stage_of(part)
        if spec.user is None:
            kind = CATALOGUE[stage][spec.name].kind
        else:
            kind = adapter_for(stage, is_matcher=spec.user.is_matcher)
        built: Any = kind(kind.settings_type(**spec.settings), *arguments)
        if spec.user is not None:
            # A matcher plays two parts with one object.
            is_second = spec.user.is_matcher and part == "solver"
            own = Program(stage, spec, self._code.get(spec.name), self._runner)
            built.program = self.programs[part] = self.programs["descriptor"] if is_second else own
        self.stages[part] = built
        return built

    def learns(self, part: Part) -> bool:
        """Whether a part's fit can give it a state."""
        user = self.spec.parts[part].user
        if user and stage_of(part) != "descriptor":  # a descriptor's channels are always reduced
            return user.has_fit
        fit = type(self.stages[part]).fit  # type: ignore[attr-defined]
        return fit not in (Detector.fit, Aligner.fit, Descriptor.fit, PairStage.fit)

    def load_states(self, states: Mapping[str, Arrays]) -> "Pipeline":
        for part, stage in self.stages.items():
            stage.state = states.get(part, {})
        return self

    @cached_property
    def frame(self) -> Frame:
        settings, version = self.spec.frame, self.spec.parts["aligner"].version
        drop = self.aligner.earlier_drops.get(version, self.aligner.drop)
        return Frame(settings.rows, settings.columns, settings.face_height, drop)

    @property
    def border(self) -> int:
        """Of the one crop that all its descriptors get."""
        return max(self.spec.least_border, *(each.border for each in self.descriptors.values()))

    @property
    def compared_parts(self) -> list[Part]:
        """The descriptors that the data term and the score compare."""
        return [part for part in self.descriptors if part in ("descriptor", "score_descriptor")]

    def view(self, role: Role) -> View:
        return View(role, 0 if role == self.solver.template_role else self.solver.margin)

    @property
    def learning_views(self) -> tuple[View, View]:
        """Of gallery or training faces that are matched with each other: template, then target."""
        return View("gallery", 0), View("gallery", self.solver.margin)

    def searches(self, image: SourceImage) -> bool:
        if image.has_only_eyes:
            return self.spec.searches_eyed
        return not image.is_placed and (image.detect or self.spec.searches_unplaced)

    @property
    def has_prototypes(self) -> bool:
        is_used = self.solver.uses_prototypes or self.score.uses_prototypes
        return is_used and self.solver.template_role == "gallery"

    @property
    def most_mates(self) -> int:
        return MOST_MATES if self.has_prototypes else 0

    @property
    def components(self) -> tuple[str, ...]:
        """What is stored beside the score and the energy."""
        return (*self.score.components, RAW_SCORE) if self.cohort else self.score.components

    @property
    def can_prune(self) -> bool:
        is_prunable = isinstance(self.solver, PrunableSolver) and self.score.is_energy
        return is_prunable or self.distance is not None

    @property
    def distance(self) -> Distance | None:
        """If the score is no more than a distance between two embeddings."""
        return self.solver.distance if self.score.is_energy and not self.cohort else None

    @property
    def runs_on_gpu(self) -> bool:
        return self.solver.runs_on_gpu and self.score.runs_on_gpu

    @property
    def field_shape(self) -> tuple[int, int]:
        return (self.frame.rows, self.frame.columns) if self.solver.has_fields else (1, 1)

    @property
    def pair_seconds(self) -> float:
        return self.solver.pair_seconds + self.score.pair_seconds

    @property
    def image_bytes(self) -> int:
        """About how large a prepared image is."""
        target = self.frame.grown(self.solver.margin, self.solver.margin)
        return target.rows * target.columns * (self.descriptor.kind.channels + PICTURE_BYTES)

    @cached_property
    def image_work(self) -> str:
        """Equal for methods that prepare images alike."""
        per_image = {p: s for p, s in self.spec.parts.items() if p not in ("solver", "score")}
        views = self.view("gallery"), self.view("probe")
        crop = self.frame, self.border, self.solver.context, self.solver.blurs
        return repr((per_image, self.spec.searches, views, crop))

    def to_source(self, image: Arrays, x: ArrayLike, y: ArrayLike) -> NDArray[Any]:
        """Where points of the template's frame lie in one prepared image's source: (x, y)."""
        across, down = np.broadcast_arrays(x, y)
        flat = np.array(transform_grid(image["transform"], across, down))
        in_face = transform_grid(self.frame.to_face, across, down)
        return np.asarray(flat + self.aligner.parallax(image, *in_face))
