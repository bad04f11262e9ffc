"""Looking a database over before a sweep."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from dfm.api.survey import Survey
from dfm.data.names import some_of
from dfm.data.source import Source
from dfm.sweep.census import copy_lines, source_lines
from dfm.sweep.file_digests import current_digests

MOST_NAMED = 8


class Check:
    """Iterating gives the report's lines. Afterwards `problems` says whether any was a fault."""

    def __init__(self, source: Source, sheet: Path) -> None:
        self._source, self._sheet, self.problems = source, sheet, False

    def __iter__(self) -> Iterator[str]:
        source, manifest = self._source, self._source.manifest
        if source.protocol:
            yield source.protocol.title
        for tally in source.tallies:
            self.problems |= not tally.complete
            yield f"{tally}{'' if tally.complete else '  INCOMPLETE'}"
            yield from self._faults("  missing", list(tally.missing))
        rows = {axis: manifest.rows(axis) for axis in ("gallery", "probe", "train")}
        labels = manifest.columns["path"].tolist()
        yield from source_lines(source)
        self.problems |= bool(source.incomplete)

        digests = current_digests(manifest)
        yield from self._faults(
            "Cannot be read", [n for n, d in zip(labels, digests, strict=True) if not d]
        )
        for line in copy_lines(manifest, digests):
            self.problems = True
            yield line
        known = defaultdict(list)
        for row in (*rows["gallery"], *rows["train"]):
            known[digests[row]].append(labels[row])
        copies = [
            f"{labels[row]} = {other}"
            for row in rows["probe"]
            for other in known[digests[row]]
            if digests[row] and other != labels[row]
        ]
        yield from self._faults("Probes that are copies of a gallery or train file", copies)
        survey = Survey(manifest, shows_faces=source.protocol is None or source.protocol.faces)
        yield from survey.lines()
        yield from self._faults("Unusable images", survey.failures)
        survey.draw(self._sheet)
        yield f"Contact sheet: {self._sheet}"

    def _faults(self, heading: str, names: list[str]) -> Iterator[str]:
        if names:
            self.problems = True
            yield f"{heading} ({len(names):,}): {some_of(names, MOST_NAMED)}"
