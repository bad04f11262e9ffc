"""The matchers of Arashloo's thesis, each a schedule of levels of the two-layer model."""

from dataclasses import replace
from math import ceil
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dfm.methods.base import Usage, rounded_away
from dfm.methods.starting import StartedMethod, StartSettings
from dfm.methods.two_layer import Context, TwoLayerMethod
from dfm.methods.two_layer_settings import TwoLayerSettings
from dfm.scoring.projective import NODE, projective_motion
from dfm.solvers.trws.multilevel import Level

PAPER = {
    "rows": 208,
    "columns": 160,
    "face_height": 240,
    "frontalise": False,
    "warp_range": 36,
    "data_term": "edges",
    "texture": "lbp",
    "smoothness": 0.02,
}
NARROWED = 0.4  # of the range, for a search that starts from landmarks
Presets = dict[str, dict[str, Any]]
Radius = Annotated[int, Field(ge=0, le=100)]


class BlockSettings(TwoLayerSettings):
    jump_cost: Annotated[float, Field(ge=0, le=6)] = Field(
        4.0, description="c_g, per pixel of a block's side; smoothness is c_s"
    )


class Block(TwoLayerMethod[BlockSettings]):
    name = "block"
    summary = "Thesis, chapter 4: 4 x 4 blocks whose neighbours may differ by a pixel"
    results_version = 3
    settings_type = BlockSettings
    presets: ClassVar[Presets] = {
        "paper": PAPER
        | {"data_term": "grey", "truncation": 4.0, "window": 4, "jump_cost": 1.0, "iterations": 12}
    }

    def levels(self, context: Context) -> list[Level]:
        return [self.level(4, context.reach, jump=4 * self.cost(self.settings.jump_cost))]

    def idle_settings(self, usage: Usage) -> dict[str, str]:
        idle = rounded_away(self.settings, ("jump_cost",), self.cost_unit)
        return idle | super().idle_settings(usage)


class DeformableSettings(TwoLayerSettings):
    kept_radius: Radius = Field(8, description="labels kept by pruning, on each side of the best")
    adapted_radius: Radius = Field(8, description="the second match's range around the transform")


class DeformableBlock(TwoLayerMethod[DeformableSettings]):
    name = "deformable-block"
    summary = "Thesis, chapter 5: a second match, with blocks bent by a projective transform"
    results_version = 4
    settings_type = DeformableSettings
    presets: ClassVar[Presets] = {"paper": PAPER | {"window": 4}}

    def levels(self, context: Context) -> list[Level]:
        settings = self.settings

        def transformed(nodes: NDArray[np.int16], _: slice) -> NDArray[Any]:
            return projective_motion(nodes, per_pixel=True)

        pruning = settings.kept_radius < context.reach
        return [
            self.level(4, context.reach),
            *([self.level(4, settings.kept_radius)] if pruning else []),
            self.level(4, settings.adapted_radius, guide=transformed, adapted=True),
        ]


class Heuristic(StartedMethod[StartSettings]):
    name = "heuristic"
    summary = "Thesis, section 6.2: four levels of blur and block size, down to pixels"
    results_version = 4
    settings_type = StartSettings
    presets: ClassVar[Presets] = {
        "paper": PAPER | {"warp_range": 40, "shape": "pca", "iterations": 8}
    }
    filter_orders = (20, 15, 5, 0)

    def levels(self, context: Context) -> list[Level]:
        """Table 6.1: the block and the range halve from level to level."""
        blurred = self.settings.data_term == "edges"
        efforts = {8: 0.375, 4: 0.375, 2: 0.75, 1: 1}  # the coarse levels settle soonest
        reach = context.reach * (NARROWED if context.start else 1)
        levels = [
            self.level(block, ceil(reach * block / 8), effort, layer=layer if blurred else 0)
            for layer, (block, effort) in enumerate(efforts.items())
        ]
        return _started(levels, context)


def _started(levels: list[Level], context: Context) -> list[Level]:
    start, stride = context.start, levels[0].block // NODE
    if start is None:
        return levels
    first = replace(levels[0], guide=lambda _, batch: start(batch)[:, ::stride, ::stride])
    return [first, *levels[1:]]


class RgtSettings(StartSettings):
    label_step: Annotated[int, Field(ge=1, le=8)] = Field(
        2, description="pixels between the labels of the first round"
    )
    prior: bool = Field(True, description="centre the second round on the shape model's estimate")
    prior_radius: Radius = Field(4, description="the second round's range")


class Rgt(StartedMethod[RgtSettings]):
    name = "rgt"
    summary = "Thesis, sections 6.3 and 6.4: one energy at three scales, with a shape prior"
    results_version = 4
    settings_type = RgtSettings
    presets: ClassVar[Presets] = {"paper": PAPER | {"shape": "pca", "label_step": 3}}

    def levels(self, context: Context) -> list[Level]:
        settings, shape_model, prototypes = self.settings, context.shape_model, context.prototypes

        def plausible(nodes: NDArray[np.int16], batch: slice) -> NDArray[Any]:
            assert shape_model is not None and prototypes is not None
            expected = projective_motion(nodes) + prototypes(batch)
            return expected + shape_model.measure(nodes - expected)[1]

        guide = plausible if settings.prior and shape_model is not None else None
        reach = ceil(context.reach * (NARROWED if context.start else 1))
        levels = [
            self.level(4, reach // settings.label_step, step=settings.label_step),
            self.level(4, settings.prior_radius, guide=guide),
            self.level(2, 2, effort=0.5),
            self.level(1, 1, effort=0.6),
        ]
        return _started(levels, context)
