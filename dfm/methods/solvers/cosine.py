"""The comparison of two embeddings."""

from dfm.methods.contracts import Solver
from dfm.methods.pair_values import PairBatch, Solution
from dfm.methods.settings import Settings
from dfm.solvers.embeddings import UNIT, squared_distances


class Cosine(Solver[Settings]):
    """Its score is 1 less the cosine, which is half the squared distance of unit vectors."""

    has_fields = False
    runs_on_gpu = False
    margin = 0
    pair_seconds = 1e-6  # storing it included

    def solve(self, batch: PairBatch, *, fields: bool) -> list[Solution]:
        energy = squared_distances(batch.templates.features, batch.targets.features, batch.pairs)
        return [Solution(slice(0, len(batch)), energy, energy_unit=2 * UNIT**2, field=None)]
