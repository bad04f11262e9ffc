"""The built-in stages by name. A new one is a file beside the others, and a line here."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dfm.methods.aligners.pose import PoseAligner, UprightAligner
from dfm.methods.aligners.shift import ShiftAligner
from dfm.methods.aligners.unmoved import Unmoved
from dfm.methods.calibration import Cohort
from dfm.methods.contracts import Stage
from dfm.methods.descriptors.edges import Edges
from dfm.methods.descriptors.embedding import Embedding
from dfm.methods.descriptors.grey import GreyLevels
from dfm.methods.descriptors.landmarks import Landmarks
from dfm.methods.descriptors.lbp import LbpBits, LbpCodes
from dfm.methods.descriptors.picture import Picture
from dfm.methods.descriptors.sift import Sift
from dfm.methods.detectors.builtin import MeanFaceDetector
from dfm.methods.detectors.cascade import CascadeDetector
from dfm.methods.detectors.yunet import YunetDetector
from dfm.methods.scores.energy import Energy
from dfm.methods.scores.fusion import Fusion
from dfm.methods.solvers.block import Block
from dfm.methods.solvers.cosine import Cosine
from dfm.methods.solvers.ctrws import Ctrws
from dfm.methods.solvers.deformable_block import DeformableBlock
from dfm.methods.solvers.heuristic import Heuristic
from dfm.methods.solvers.pixelwise import Pixelwise
from dfm.methods.solvers.pseudo2d import Pseudo2d
from dfm.methods.solvers.rgt import Rgt
from dfm.methods.spec import StageName


@dataclass(frozen=True)
class Listing:
    kind: type[Stage[Any]]
    fixed: Mapping[str, Any] = field(default_factory=dict)  # settings that users cannot change
    is_helper: bool = False  # only another stage can ask for it

    @property
    def keys(self) -> list[str]:
        return [key for key in self.kind.settings_type.model_fields if key not in self.fixed]


_NO_STRIPS = {"delta": 0, "deviation_penalty": 0}
_NO_WARPING = {"warp_range": 0, "margin": 0, "step_penalty": 0, "column_penalty": 0}

CATALOGUE: dict[StageName, dict[str, Listing]] = {
    "detector": {
        "builtin": Listing(MeanFaceDetector),
        "cascade": Listing(CascadeDetector),
        "yunet": Listing(YunetDetector, fixed={"weights": ""}),
    },
    "aligner": {
        "pose": Listing(PoseAligner),
        "upright": Listing(UprightAligner),
        "shift": Listing(ShiftAligner, fixed={"move": True}),
        "side": Listing(ShiftAligner, fixed={"move": False}),
        "none": Listing(Unmoved),
    },
    "descriptor": {
        "sift": Listing(Sift),
        "edges": Listing(Edges),
        "grey": Listing(GreyLevels),
        "lbp": Listing(LbpBits),
        "lbp-codes": Listing(LbpCodes, is_helper=True),
        "landmarks": Listing(Landmarks, is_helper=True),
        "embedding": Listing(Embedding, fixed={"weights": ""}, is_helper=True),
        "picture": Listing(Picture, is_helper=True),
    },
    "solver": {
        "none": Listing(Pseudo2d, fixed=_NO_STRIPS | _NO_WARPING),
        "p2dw": Listing(Pseudo2d, fixed=_NO_STRIPS),
        "p2dw-fose": Listing(Pseudo2d),
        "ctrw-s": Listing(Ctrws),
        "block": Listing(Block),
        "deformable-block": Listing(DeformableBlock),
        "heuristic": Listing(Heuristic),
        "rgt": Listing(Rgt),
        "pixelwise": Listing(Pixelwise),
        "cosine": Listing(Cosine, is_helper=True),
    },
    "score": {
        "energy": Listing(Energy),
        "fusion": Listing(Fusion),
        "cohort": Listing(Cohort, is_helper=True),
    },
}

# (solver, earlier version, later version) that match prepared images alike. The earlier one's
# stores still give fields. They go on if the later one would have prepared their images alike too.
SAME_MATCHING = {("block", 2, 3), ("deformable-block", 3, 4), ("heuristic", 3, 4), ("rgt", 3, 4)}


def offered(stage: StageName) -> list[str]:
    """The names that users can choose."""
    return [name for name, listing in CATALOGUE[stage].items() if not listing.is_helper]
