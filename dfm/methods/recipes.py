"""The built-in methods and their presets. Each is only a choice of stages and settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import Field

from dfm.methods.settings import Settings
from dfm.methods.spec import StageName


class Shorthands(Settings):
    """Settings that choose a built-in stage, or what it gets."""

    use_eyes: bool = Field(
        True, description="false: search for a face that the manifest places by eyes alone"
    )
    align: bool = Field(True, description="shift and scale each probe onto the mean face")
    frontalise: bool = Field(
        True, description="with align: find the pose of every face, and turn it to the front"
    )
    data_term: Literal["descriptors", "edges", "grey"] = Field(
        "descriptors", description="what the solver compares"
    )

    def aligner(self, side: str) -> str:
        if self.align:
            return "pose" if self.frontalise else "shift"
        return "side" if side == "auto" else "none"

    @property
    def descriptor(self) -> str:
        return "sift" if self.data_term == "descriptors" else self.data_term


CHOOSES: dict[str, StageName] = {
    "use_eyes": "detector",
    "align": "aligner",
    "frontalise": "aligner",
    "data_term": "descriptor",
}


@dataclass(frozen=True)
class Recipe:
    summary: str
    solver: str
    score: str = "energy"
    presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    shorthands: tuple[str, ...] = ("use_eyes", "align", "frontalise")
    # Of a crop. Exposure is measured on the whole crop, so this keeps it alike for all data terms.
    least_border: int = 0
    # Of a method that compares whole faces. Only its detector and aligner can then be swapped.
    descriptor: str | None = None


_FOSE_PAPER = {
    "rows": 64,
    "columns": 64,
    "face_height": 86,
    "align": False,
    "frontalise": False,
    "side": "full",
    "calibrate": False,
    "threshold": 1.0,
    "cell": 4,
    "root_sift": False,
    "shading_sigma": 0.0,
    "whitening": 0.0,
}
_FOSE_WARPING = {"warp_range": 8, "margin": 0, "step_penalty": 0.0}
_HALF_SIZE = {"rows": 32, "columns": 32, "face_height": 43, "cell": 2}  # the same crop
_THESIS = {
    "rows": 208,
    "columns": 160,
    "face_height": 240,
    "frontalise": False,
    "calibrate": False,
    "threshold": 1.15,
    "warp_range": 36,
    "data_term": "edges",
    "texture": "lbp",
    "smoothness": 0.02,
}


def _of_thesis(solver: str, summary: str, **paper: Any) -> Recipe:
    return Recipe(
        summary=summary,
        solver=solver,
        score="fusion",
        presets={"paper": _THESIS | paper},
        shorthands=tuple(CHOOSES),
        least_border=10,
    )


DENSE_RECIPES = {
    "none": Recipe(
        "No warping: descriptors compared in place", solver="none", presets={"paper": _FOSE_PAPER}
    ),
    "p2dw": Recipe(
        "Pseudo-2D warping: columns map to columns",
        solver="p2dw",
        presets={"paper": _FOSE_PAPER | _FOSE_WARPING},
    ),
    "p2dw-fose": Recipe(
        "Pseudo-2D warping with the first-order strip extension: columns map to strips",
        solver="p2dw-fose",
        presets={"paper": _FOSE_PAPER | _FOSE_WARPING | {"delta": 3}},
    ),
    "ctrw-s": Recipe(
        "Warping that is constrained along rows and columns alike, by TRW-S",
        solver="ctrw-s",
        presets={"paper": _FOSE_PAPER | _HALF_SIZE | {"warp_range": 8, "step_penalty": 0.0}},
    ),
    "block": _of_thesis(
        "block",
        "Thesis, chapter 4: 4 x 4 blocks whose neighbours may differ by a pixel",
        data_term="grey",
        truncation=4.0,
        window=4,
        jump_cost=1.0,
        iterations=12,
    ),
    "deformable-block": _of_thesis(
        "deformable-block",
        "Thesis, chapter 5: a second match, with blocks bent by a projective transform",
        window=4,
    ),
    "heuristic": _of_thesis(
        "heuristic",
        "Thesis, section 6.2: four levels of blur and block size, down to pixels",
        warp_range=40,
        shape="pca",
        iterations=8,
    ),
    "rgt": _of_thesis(
        "rgt",
        "Thesis, sections 6.3 and 6.4: one energy at three scales, with a shape prior",
        shape="pca",
        label_step=3,
    ),
    "pixelwise": _of_thesis(
        "pixelwise", "Thesis, section 6.6.1: rgt's energy at one scale, slowly", shape="pca"
    ),
}
RECIPES = DENSE_RECIPES | {
    "onnx": Recipe(
        "A face recognition network, from --set model=FILE",
        solver="cosine",
        shorthands=(),
        descriptor="embedding",
    )
}
