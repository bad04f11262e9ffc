"""The comparison of two embeddings."""

from dfm.methods.contracts import EMBEDDING_SECONDS, Solver
from dfm.methods.pair_values import PairBatch, Solution
from dfm.methods.settings import Settings
from dfm.solvers.embeddings import WholeSquares


class Cosine(Solver[Settings]):
    """Its score is 1 less the cosine, which is half the squared distance of unit vectors."""

    has_fields = False
    runs_on_gpu = False
    margin = 0
    pair_seconds = EMBEDDING_SECONDS

    @property
    def distance(self) -> WholeSquares:
        return WholeSquares()

    def solve(self, batch: PairBatch, *, fields: bool) -> list[Solution]:
        gallery, probes = batch.templates.features, batch.targets.features
        energy = self.distance.between(gallery, probes, batch.pairs)
        return [Solution(slice(0, len(batch)), energy, self.distance.unit, field=None)]
