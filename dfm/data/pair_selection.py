"""Applying a protocol of pairs to a folder: its images, its pairs, and what the folder lacks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dfm.data.manifest import FOLD
from dfm.data.pair_lists import SIDES, read_pairs
from dfm.data.pair_protocols import PAIRED_DATABASES, ListedPair, PairedDatabase
from dfm.data.protocols import Protocol
from dfm.data.readers import Record
from dfm.data.scan import Tree
from dfm.data.selection import Tally, refuse_namesakes
from dfm.data.table import Table
from dfm.errors import InputError


@dataclass(frozen=True)
class ChosenPairs:
    rows: list[Record]
    pairs: Table
    tallies: list[Tally]


def select_pairs(
    protocol: Protocol, tree: Tree, own_list: Path | None, *, frames: bool
) -> ChosenPairs:
    """`own_list` replaces the makers'. With `frames`, faces are placed as the makers left them."""
    assert protocol.pairs is not None
    if protocol.pairs.reader not in PAIRED_DATABASES:
        known = ", ".join(PAIRED_DATABASES)
        raise InputError(f"no reader of pairs {protocol.pairs.reader!r}; there are {known}")
    database = PAIRED_DATABASES[protocol.pairs.reader]
    records = database.reader.read(tree)
    if not records:
        raise InputError(f"{tree.root} has no image named like {database.reader.example}")
    refuse_namesakes(records)

    if own_list is None:
        listed = list(database.pairs(tree))
        selection = _select(database, tree, records, listed, expected=protocol.pairs.count)
    elif database.pairs_in and own_list.suffix.lower() == ".txt":
        selection = _select(database, tree, records, list(database.pairs_in(own_list)), None)
    else:
        rows = [record | {"role": "probe"} for record in records]
        selection = ChosenPairs(rows, read_pairs(own_list), tallies=[])
    if frames:
        database.frame(tree, selection.rows)
    return selection


def _select(
    database: PairedDatabase,
    tree: Tree,
    records: Sequence[Record],
    listed: Sequence[ListedPair],
    expected: int | None,
) -> ChosenPairs:
    def identity(record: Record) -> frozenset[tuple[str, str]]:
        return frozenset((record | {"path": ""}).items())

    found = {identity(record): record for record in records}
    depth = database.reader.example.count("/") + 1
    folder = records[0]["path"].split("/")[:-depth]
    missing: list[str] = []

    def record_of(name: str, place: str) -> Record:
        named = database.reader.record_of(name)
        if named is None:
            raise InputError(f"{place}: {name} is not named like {database.reader.example}")
        if identity(named) not in found:  # it stays in the list, and fails by name
            missing.append("/".join([*folder, *name.split("/")[-depth:]]))
            found[identity(named)] = named | {"path": missing[-1]}
        return found[identity(named)]

    rows: dict[tuple[str, str], Record] = {}
    columns: dict[str, list[str]] = {side: [] for side in SIDES}
    for pair in listed:
        ends = record_of(pair.gallery, pair.place), record_of(pair.probe, pair.place)
        if (ends[0]["subject"] == ends[1]["subject"]) != pair.is_genuine:
            kind = "one person" if pair.is_genuine else "two people"
            raise InputError(f"{pair.place}: {pair.gallery} and {pair.probe} are not of {kind}")
        for side, record in zip(SIDES, ends, strict=True):
            rows[side, record["path"]] = record | {"role": side}
            columns[side].append(record["path"])
    if any(pair.fold for pair in listed):
        columns[FOLD] = [str(pair.fold) for pair in listed]

    used = {path for _, path in rows}
    unused = [record["path"] for record in records if record["path"] not in used]
    tree.passed_over["pictures in none of the pairs"] += unused
    tallies = [
        Tally("pairs", len(listed), expected, (), complete=expected in (None, len(listed))),
        Tally("images", len(used) - len(missing), len(used), missing, complete=not missing),
    ]
    # By name, since the lists' order tells genuine pairs from others.
    in_order = [rows[key] for key in sorted(rows)]
    places = [pair.place for pair in listed]
    return ChosenPairs(in_order, Table(tree.root, columns, places, ","), tallies)
