"""The work on each pair: solving and scoring it, on each side of the face that is to be tried."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from dfm.errors import Fault
from dfm.faces.framing import Side
from dfm.methods.calibration import CALIBRATION, RAW_SCORE, Scale
from dfm.methods.contracts import PrunableSolver
from dfm.methods.image_values import Role
from dfm.methods.pair_values import Images, Matches, PairBatch, Pairs, Solution
from dfm.methods.pipeline import Pipeline
from dfm.named_arrays import Arrays
from dfm.solvers.simd.device import active

PROTOTYPE = "prototype"  # the one prepared array that depends on labels
SIDE = "side"
REHEARSED_PAIRS = 4  # fewer would take the kernels for single pairs
MOST_REHEARSED_SECONDS = 0.01  # of a pair: its batch must not outlast the fit that it runs beside

Positions = NDArray[np.intp]  # of some pairs among all that were asked for


class Matching:
    """Its methods take prepared gallery images and probes, and each pair's index into both."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._solver, self._score = pipeline, pipeline.solver, pipeline.score
        self._side = pipeline.spec.frame.side

    def device_arrays(self, role: Role) -> list[str]:
        """The prepared arrays that kernels read."""
        descriptors = self._pipeline.descriptors
        names = [each.array for part, each in descriptors.items() if part != "picture"]
        has_prototypes = role == "gallery" and self._pipeline.has_prototypes
        return [*names, PROTOTYPE] if has_prototypes else names

    def host_arrays(self, role: Role) -> list[str]:
        names = [SIDE] if role == "probe" and self._side == "auto" else []
        return [*names, CALIBRATION] if self._pipeline.cohort else names

    def match(self, gallery: Arrays, probes: Arrays, pairs: Pairs, *, fields: bool) -> Matches:
        def match_side(batch: PairBatch, _: Positions) -> Matches:
            return self.match_batch(batch, fields=fields)

        found = self._best_side(gallery, probes, pairs, match_side)
        return self._calibrated(found, self._scale(gallery, probes, pairs))

    def guess(self, gallery: Arrays, probes: Arrays, pairs: Pairs) -> Matches:
        """Much cheaper scores in about the same order."""

        def guess_side(batch: PairBatch, _: Positions) -> Matches:
            return self._scored(batch, [self._prunable.guess(batch)], fields=False)

        return self._best_side(gallery, probes, pairs, guess_side)

    def match_within(
        self, gallery: Arrays, probes: Arrays, pairs: Pairs, limits: NDArray[np.float32]
    ) -> Matches:
        """As `match`, but a score over its limit may come out as any other that is over it."""
        scale = self._scale(gallery, probes, pairs)
        limits = scale.raw_limits(limits) if scale else limits

        def match_side(batch: PairBatch, positions: Positions) -> Matches:
            solution = self._prunable.solve_within(batch, limits[positions])
            return self._scored(batch, [solution], fields=False)

        return self._calibrated(self._best_side(gallery, probes, pairs, match_side), scale)

    def match_batch(self, batch: PairBatch, *, fields: bool) -> Matches:
        solutions = self._solver.solve(batch, fields=fields or not self._score.is_energy)
        return self._scored(batch, solutions, fields=fields and self._solver.has_fields)

    def rehearse(self) -> None:
        """Solve some blank pairs, to have the solver's kernels compiled. It needs no fit."""
        solver, pipeline = self._solver, self._pipeline
        is_plain = not pipeline.programs and "solver_descriptor" not in pipeline.descriptors
        if not (is_plain and solver.has_fields and solver.pair_seconds < MOST_REHEARSED_SECONDS):
            return

        def blank(margin: int) -> Images:
            rows, columns = (n + 2 * (margin + solver.context) for n in solver.layout.shape)
            shape = 1, len(solver.blurs), rows, columns, solver.layout.features.channels
            return Images(features=np.zeros(shape, np.int8), score_features=np.zeros(0))

        first = np.zeros(REHEARSED_PAIRS, np.intp)
        batch = self._batch(blank(0), blank(solver.margin), (first, first))
        list(solver.solve(replace(batch, uses_shape_model=False), fields=True))

    def learning_batch(self, templates: Arrays, targets: Arrays, pairs: Pairs) -> PairBatch:
        """Of images with only their `compared_parts`, matched without any model of shape."""
        batch = self._batch(self.compared(templates), self.compared(targets), pairs)
        return replace(batch, uses_shape_model=False)

    def compared(self, prepared: Arrays) -> Images:
        descriptors = [self._pipeline.descriptors[part] for part in self._pipeline.compared_parts]
        features = [each.as_layers(prepared[each.array]) for each in descriptors]
        return Images(features=features[0], score_features=features[-1])

    @property
    def _prunable(self) -> PrunableSolver:
        assert isinstance(self._solver, PrunableSolver)
        return self._solver

    def _scale(self, gallery: Arrays, probes: Arrays, pairs: Pairs) -> Scale | None:
        """None unless both sides have been calibrated."""
        if CALIBRATION not in gallery or CALIBRATION not in probes:
            return None
        sides = probes[SIDE][pairs[1]] if self._side == "auto" else np.zeros(len(pairs[1]), int)
        return Scale(gallery[CALIBRATION][pairs[0]], probes[CALIBRATION][pairs[1]], sides)

    def _calibrated(self, found: Matches, scale: Scale | None) -> Matches:
        if self._pipeline.cohort is None:
            return found
        raw = found.values["score"]
        score = scale.calibrated(raw) if scale else raw
        return replace(found, values=found.values | {"score": score, RAW_SCORE: raw})

    def _images(self, prepared: Arrays, role: Role) -> Images:
        images = self.compared(prepared)
        if extra := self._pipeline.descriptors.get("solver_descriptor"):
            images = replace(images, solver_extras=extra.as_layers(prepared[extra.array]))
        if role == "gallery" and self._pipeline.has_prototypes:
            images = replace(images, prototypes=prepared[PROTOTYPE])
        return images

    def _batch(self, templates: Images, targets: Images, pairs: Pairs) -> PairBatch:
        frame = self._pipeline.frame
        return PairBatch(
            templates=templates,
            targets=targets,
            pairs=pairs,
            shape=(frame.rows, frame.columns),
            margin=self._solver.margin,
            context=self._solver.context,
        )

    def _scored(self, batch: PairBatch, solutions: Iterable[Solution], *, fields: bool) -> Matches:
        device, energies, kept = active(), [], []
        faults: dict[int, Fault] = {}

        def recorded() -> Iterator[Solution]:
            for found in solutions:
                energies.append(device.get(found.energy))
                faults.update(found.faults)
                if fields:
                    kept.append(device.get(found.matched_field))
                yield found

        scores = self._score.score(batch, recorded())
        values = {"score": scores.score, "energy": np.concatenate(energies)} | scores.components
        field = None
        if fields:
            field = kept[0] if len(kept) == 1 else np.concatenate(kept)
        return Matches(values, field, faults={**scores.faults, **faults})

    def _best_side(
        self,
        gallery: Arrays,
        probes: Arrays,
        pairs: Pairs,
        match_side: Callable[[PairBatch, Positions], Matches],
    ) -> Matches:
        """Each pair's lowest result over its sides."""
        enrolled, tried = self._images(gallery, "gallery"), self._images(probes, "probe")
        if self._solver.template_role == "gallery":
            whole = self._batch(enrolled, tried, pairs)
        else:
            whole = self._batch(tried, enrolled, (pairs[1], pairs[0]))
        sides = self._sides(probes, pairs[1])
        if list(sides) == [Side.FULL]:
            return match_side(whole, sides[Side.FULL])

        names = ("score", "energy", *self._score.components)
        values = {name: np.full(len(whole), np.inf) for name in names}
        field = None
        faults: dict[int, Fault] = {}
        for side, positions in sides.items():
            own_pairs = whole.pairs[0][positions], whole.pairs[1][positions]
            batch = replace(whole, side=side, pairs=own_pairs)
            found = match_side(batch, positions)
            faults |= {int(positions[n]): fault for n, fault in found.faults.items()}
            better = found.values["score"] < values["score"][positions]
            for name, numbers in found.values.items():
                values[name][positions[better]] = numbers[better]
            if found.field is not None:
                if field is None:
                    field = np.empty((len(whole), *whole.shape, 2), np.int16)
                field[positions[better]] = np.iinfo(field.dtype).min
                field[positions[better], :, batch.columns] = found.field[better]
        return Matches(values, field, faults)

    def _sides(self, probes: Arrays, probe_of: NDArray[np.intp]) -> dict[Side, Positions]:
        """The parts of the template to match, each with the pairs that use it."""
        everyone = np.arange(len(probe_of))
        if self._side == "auto":
            visible = probes[SIDE][probe_of]
            return {Side(side): everyone[visible == side] for side in np.unique(visible)}
        if self._side == "best":
            return dict.fromkeys(Side, everyone)
        return {Side[self._side.upper()]: everyone}
