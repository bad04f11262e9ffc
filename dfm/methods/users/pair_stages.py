"""Users' solvers and scores. They get one pair at a time, as floats."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dfm.errors import Fault
from dfm.features.pca import UNIT
from dfm.methods.contracts import Score, Solver, TrainingPairs
from dfm.methods.pair_values import PairBatch, Scores, Solution
from dfm.methods.settings import THRESHOLD, Settings, Threshold
from dfm.methods.users import calls
from dfm.methods.users.program import Program
from dfm.named_arrays import Arrays

PIXELS_AT_ONCE = 2**17  # of the pairs in one message to the user's process: 32 MB at 30 channels
SOLVE_SECONDS, SCORE_SECONDS = 0.02, 0.001  # about what the examples in the docs take


def _as_floats(features: NDArray[np.int8]) -> NDArray[np.float32]:
    """In the units of the settings, where a descriptor's L1 length is 1 at most."""
    return np.divide(features, UNIT, dtype=np.float32)


def _parts(whole: slice, batch: PairBatch) -> Iterator[slice]:
    rows, columns = batch.field_shape
    size = max(1, PIXELS_AT_ONCE // (rows * columns))
    stop = min(whole.stop, len(batch))
    return (slice(start, min(start + size, stop)) for start in range(whole.start, stop, size))


def _warped(
    target: NDArray[Any], field: NDArray[np.int16], origin: tuple[int, int]
) -> NDArray[Any]:
    """The target's pixel for each of the template's."""
    y, x = np.indices(field.shape[:2])
    return np.asarray(target[origin[0] + y + field[..., 0], origin[1] + x + field[..., 1]])


def _training_templates(training: TrainingPairs) -> list[NDArray[np.float32]]:
    batch = training.batch()
    return list(_as_floats(batch.without_context(batch.templates.features)))


class UserSolverSettings(Settings):
    warp_range: Annotated[int, Field(ge=0, le=100)] = Field(
        8, description="the largest displacement, by which the target is larger on each side"
    )
    threshold: Threshold = THRESHOLD


class UserSolver(Solver[UserSolverSettings]):
    settings_type = UserSolverSettings
    runs_on_gpu = False
    program: Program

    @property
    def margin(self) -> int:
        return self.settings.warp_range

    @property
    def pair_seconds(self) -> float:
        return self.program.traits.pair_seconds or SOLVE_SECONDS

    def fit(self, training: TrainingPairs) -> Arrays:
        return self.program.fit(lambda: _training_templates(training))

    def solve(self, batch: PairBatch, *, fields: bool) -> Iterator[Solution]:
        for part in _parts(slice(0, len(batch)), batch):
            yield self._solve_part(batch, part)

    def _solve_part(self, batch: PairBatch, part: slice) -> Solution:
        (rows, columns), both = batch.field_shape, 2 * batch.margin
        reached = slice(batch.columns.start, batch.columns.stop + both)
        template = cache(lambda n: _as_floats(batch.templates.features[n, -1, :, batch.columns]))
        target = cache(lambda n: _as_floats(batch.targets.features[n, -1, : rows + both, reached]))
        pairs = [(template(m), target(n)) for m, n in zip(*batch.indices(part), strict=True)]

        field = np.zeros((len(pairs), rows, columns, 2), np.int16)
        energy, faults = np.zeros(len(pairs)), {}
        for n, answer in enumerate(self.program.call_each(calls.solve, pairs, self.state)):
            if isinstance(answer, Fault):
                faults[part.start + n] = answer
                continue
            field[n], given = answer
            energy[n] = self._data_energy(*pairs[n], field[n]) if given is None else given
        return Solution(part, energy, energy_unit=rows * columns, field=field, faults=faults)

    def _data_energy(
        self, template: NDArray[np.float32], target: NDArray[np.float32], field: NDArray[np.int16]
    ) -> float:
        """In whole numbers, so that the order of the sum does not matter."""
        reach = (len(target) - len(template)) // 2
        differences = np.rint(UNIT * (template - _warped(target, field, (reach, reach))))
        distances = np.abs(differences).sum(axis=-1).astype(np.int64)
        return int(distances.clip(0, round(self.settings.threshold * UNIT)).sum()) / UNIT


class UserScore(Score[Settings]):
    runs_on_gpu = False
    program: Program

    @property
    def pair_seconds(self) -> float:
        return self.program.traits.pair_seconds or SCORE_SECONDS

    def fit(self, training: TrainingPairs) -> Arrays:
        return self.program.fit(lambda: _training_templates(training))

    def score(self, batch: PairBatch, solutions: Iterable[Solution]) -> Scores:
        templates = batch.without_context(batch.templates.features)[:, :, batch.columns]
        targets = batch.without_context(batch.targets.features)
        answers: list[float | Fault] = []
        for found in solutions:
            for part in _parts(found.part, batch):
                fields = found.matched_field[part.start - found.part.start :]
                pairs = [
                    (_as_floats(templates[m]), _as_floats(_warped(targets[n], f, batch.origin)), f)
                    for m, n, f in zip(*batch.indices(part), fields, strict=False)
                ]
                answers += self.program.call_each(calls.score, pairs, self.state)
        faults = {n: answer for n, answer in enumerate(answers) if isinstance(answer, Fault)}
        scores = [np.nan if n in faults else answer for n, answer in enumerate(answers)]
        return Scores(np.array(scores), faults=faults)
