"""Which displacement fields a run keeps."""

import re
from dataclasses import dataclass

from dfm.errors import InputError
from dfm.store.cells import Cells, Mask, are_among, cells_of, joined, some
from dfm.store.config import ConfigStore
from dfm.store.schema import Status, Tile
from dfm.sweep.leaders import Leaders


@dataclass(frozen=True)
class FieldPolicy:
    text: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"all|none|best:[0-9]{1,9}", self.text):
            raise InputError(f"fields must be best:K, all or none, not {self.text!r}")

    @property
    def keeps_all(self) -> bool:
        return self.text == "all"

    @property
    def keeps_none(self) -> bool:
        return self.text == "none"

    @property
    def best(self) -> int:
        return int(self.text.partition(":")[2] or 0)

    def wanted_at_any_rank(self, genuine: Mask) -> Mask:
        """Listed pairs are not ranked, so for a list these are all."""
        return (genuine | self.keeps_all) & (not self.keeps_none)


def missing_fields(config: ConfigStore, region: Tile, chosen: Mask, policy: FieldPolicy) -> Cells:
    """The wanted fields that are not stored. For the best, the region must hold whole rows."""
    results, parts = config.results, config.spec.regions_in(region)
    is_ranked = not (config.spec.is_list or policy.keeps_all)
    found = []
    for part in parts:
        status = config.statuses(part)
        is_wanted = policy.keeps_all or policy.wanted_at_any_rank(config.genuine(part))
        found.append(cells_of(part, (status == Status.DONE.value) & chosen & is_wanted))
        if is_ranked:
            chosen = chosen & (status.min(axis=1, keepdims=True) != Status.PENDING)
    cells = joined(found)
    if is_ranked and policy.best:
        best = _best_pairs(config, region, min(policy.best, config.shape[1]))
        cells = joined([some(cells, ~are_among(cells, best, config.shape)), best])
    if is_ranked:
        cells = some(cells, chosen[cells[0] - region[0].start, 0])
    return some(cells, ~results.take("has_field", cells))


def _best_pairs(config: ConfigStore, rows: Tile, count: int) -> Cells:
    leaders = Leaders(rows[0], count, tie_order=lambda places: places)
    for part in config.spec.regions_in(rows):
        cells, scores = config.results.leading(part, count)
        leaders.add(cells, {"score": scores})
    return leaders.found()[0]
