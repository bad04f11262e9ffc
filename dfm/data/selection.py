"""Applying a protocol to a folder: its rows, and what the folder lacks."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from dfm.data.databases import READERS
from dfm.data.names import composed, field_key
from dfm.data.protocols import ImageSet, Protocol, Values
from dfm.data.readers import Reader, Record, pattern_reader, people_reader
from dfm.data.scan import Tree, compile_pattern, stem, without_suffixes
from dfm.data.table import column_name
from dfm.errors import InputError

PEOPLE = "people"  # the reader of one folder per person
LAST_FOLDER = "{subject}/*"


@dataclass(frozen=True)
class Tally:
    """One set of a protocol, as found."""

    name: str
    found: int
    expected: int | None
    missing: Sequence[str]
    complete: bool

    @classmethod
    def of(cls, part: ImageSet, members: Sequence[Record], missing: Sequence[str]) -> "Tally":
        name = f"{part.role} ({part.name})" if part.name else part.role
        if part.subjects is not None:
            people = len({record["subject"] for record in members})
            return cls(f"{name} subjects", people, part.subjects, missing, people >= part.subjects)
        complete = part.count in (None, len(members)) and not missing
        return cls(name, len(members), part.count, missing, complete)

    def __str__(self) -> str:
        expected = self.found + len(self.missing) if self.expected is None else self.expected
        known = self.expected is not None or self.missing
        return f"{self.name} {self.found:,}" + (f" of {expected:,}" if known else "")


def select(protocol: Protocol, tree: Tree) -> tuple[list[Record], list[Tally]]:
    """The images in the order of the sets. Each takes the role of the first set that has it."""
    reader = _reader(protocol, tree)
    records = reader.read(tree)
    if not records:
        raise InputError(f"{tree.root} has no image named like {reader.example}")
    if protocol.reader in READERS and not protocol.pattern:
        refuse_namesakes(records)
    if protocol.pattern:
        _refuse_split_names(protocol.pattern, records)
    if protocol.pattern == LAST_FOLDER:
        _refuse_shared_folder_names(records)
    chosen: dict[str, Record] = {}
    flags: dict[str, set[str]] = {}
    tallies = []
    for part in protocol.sets:
        members, missing = _members(part, protocol, records, tree)
        members = [r for r in members if chosen.get(r["path"], {}).get("role") in (None, part.role)]
        for record in members:
            chosen.setdefault(record["path"], record | {"role": part.role})
        if part.name:
            flags.setdefault(column_name(part.name), set()).update(r["path"] for r in members)
        if not part.lists and not Tally.of(part, members, ()).complete:
            missing = _gaps(members, _conditions(part.where, protocol).get("subject", []), records)
        tallies.append(Tally.of(part, members, missing))

    rows = list(chosen.values())
    unused = [record["path"] for record in records if record["path"] not in chosen]
    tree.passed_over["pictures in none of the protocol's sets"] += unused
    for role in ("gallery", "probe"):
        if not any(row["role"] == role for row in rows):
            raise InputError(
                f"{protocol.name}: none of the {len(records):,} images found is a {role} image"
            )
    reader.geometry(tree, rows)
    for name, paths in flags.items():
        if name in rows[0]:
            raise InputError(f"{protocol.name}: a set and a column are both named '{name}'")
        for row in rows:
            row[name] = str(row["path"] in paths)
    return rows, tallies


def _reader(protocol: Protocol, tree: Tree) -> Reader:
    if protocol.pattern:
        return pattern_reader(protocol.pattern)
    if not protocol.reader:
        fields = dict.fromkeys(["subject", *(key for part in protocol.sets for key in part.where)])
        example = "_".join(f"{{{name}}}" for name in fields)
        raise InputError(
            f"{protocol.name} needs a --pattern for your file names, such as '{example}'"
        )
    if protocol.reader == PEOPLE:
        return people_reader(tree)
    if protocol.reader not in READERS:
        raise InputError(
            f"no reader {protocol.reader!r}; there are {', '.join([PEOPLE, *READERS])}"
        )
    return READERS[protocol.reader]


def refuse_namesakes(records: Sequence[Record]) -> None:
    seen: dict[object, str] = {}
    for record in records:
        path = record["path"]
        if (other := seen.setdefault(frozenset((record | {"path": ""}).items()), path)) != path:
            raise InputError(f"both {other} and {path} fit one place: give a narrower --data")


def _refuse_split_names(pattern: str, records: Sequence[Record]) -> None:
    """`{subject}_*` would make one person of `Ann_Lee_0001` and `Ann_Ray_0001`.

    That is suspected where a longer subject would leave every name with only a number after it.
    """
    longest, clash = compile_pattern(pattern, longest_subject=True), None
    first: dict[str, tuple[str, str]] = {}
    for record in records:
        bare = without_suffixes(composed(record["path"]))
        found = longest.search(bare)
        if found is None or record["subject"][-1].isdigit():  # a number is a whole id
            continue
        if found["subject"] != record["subject"] and not bare[found.end("subject") + 1 :].isdigit():
            return
        whole, path = first.setdefault(record["subject"], (found["subject"], record["path"]))
        if whole != found["subject"]:
            clash = clash or f"{path} and {record['path']} would both be {record['subject']!r}"
    if clash:
        raise InputError(
            f"with the pattern {pattern!r}, {clash}. If they are two people, give the number's "
            "length, as in '{subject}_{n:4}'; if one, name each part, as in '{subject}_*_*'"
        )


def _refuse_shared_folder_names(records: Sequence[Record]) -> None:
    """In `ann/day1/` and `bob/day1/`, the folder of the images is not the person."""
    folders: dict[str, str] = {}
    for record in records:
        folder = record["path"].rpartition("/")[0]
        if (other := folders.setdefault(record["subject"], folder)) != folder:
            raise InputError(
                f"{other} and {folder} would be one person: give a --pattern like '{{subject}}/*/*'"
            )


def _wanted(values: Values, protocol: Protocol) -> list[str]:
    words: list[str | int] = []
    for value in values if isinstance(values, list) else [values]:
        if not str(value).startswith("@"):
            words.append(value)
        elif str(value)[1:] in protocol.groups:
            words += protocol.groups[str(value)[1:]].split()
        else:
            raise InputError(f"{protocol.name} has no group {value}")
    return [field_key(word) for word in words]


def _conditions(given: dict[str, Values], protocol: Protocol) -> dict[str, list[str]]:
    return {column_name(key): _wanted(values, protocol) for key, values in given.items()}


def _members(
    part: ImageSet, protocol: Protocol, records: Sequence[Record], tree: Tree
) -> tuple[list[Record], list[str]]:
    """A set's images, and the names of those that should be there too."""
    where, unless = _conditions(part.where, protocol), _conditions(part.unless, protocol)
    one_per = list(map(column_name, part.one_per))
    for key in (*where, *unless, *one_per):
        if key not in records[0]:
            raise InputError(
                f"{protocol.name} needs a field '{key}'; there are {', '.join(records[0])}"
            )
    members, missing = list(records), list[str]()
    if part.lists:
        members, missing = _named(_listed(part.lists, tree), records)
    for key, values in where.items():
        allowed = set(values)
        members = [record for record in members if field_key(record[key]) in allowed]
    for key, values in unless.items():
        members = [record for record in members if field_key(record[key]) not in values]
    if one_per:
        kept: dict[tuple[str, ...], Record] = {}
        # The order of the values in `where` is an order of preference.
        for record in sorted(
            members, key=lambda r: [v.index(field_key(r[k])) for k, v in where.items()]
        ):
            kept.setdefault(tuple(record[key] for key in one_per), record)
        paths = {record["path"] for record in kept.values()}
        members = [record for record in members if record["path"] in paths]
    return members, missing


def _named(names: Sequence[str], records: Sequence[Record]) -> tuple[list[Record], list[str]]:
    """The images that a list names, and the names that fit none."""
    by_stem: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        by_stem[stem(record["path"])].append(record)
    for name in names:
        if len(by_stem[name]) > 1:
            first, second = (record["path"] for record in by_stem[name][:2])
            raise InputError(f"a list's name {name!r} fits both {first} and {second}")
    members = [record for name in names for record in by_stem[name]]
    return members, [name for name in names if not by_stem[name]]


def _listed(endings: Sequence[str], tree: Tree) -> list[str]:
    for ending in endings:
        # FERET's disc has a sample gallery.names in a folder named test.
        found = [
            path
            for path in tree.ending(ending.lower())
            if f"/{path}".lower().endswith(f"/{ending.lower()}")
            and not f"/{path}".lower().endswith(f"/test/{ending.lower()}")
        ]
        if len({tuple(tree.text(path).split()) for path in found}) > 1:
            raise InputError(f"the lists {' and '.join(found)} differ: keep one")
        if found:
            words = []
            for line in tree.text(found[0]).splitlines():
                parts = line.split()
                # Colour FERET's lines start with the subject's number.
                numbered = len(parts) > 1 and parts[0].isdigit()
                words += parts[1:] if numbered else parts
            return list(dict.fromkeys(map(stem, words)))
    raise InputError(f"{tree.root} has none of the lists {', '.join(endings)}: copy one into it")


def _gaps(
    members: Sequence[Record], subjects: Sequence[str], records: Sequence[Record]
) -> list[str]:
    """The subjects that have fewer of a set's images than others do."""
    counts = Counter(field_key(record["subject"]) for record in members)
    spelled = {field_key(record["subject"]): record["subject"] for record in records}
    digits = min(map(len, spelled.values()))
    usual = max(counts.values(), default=1)
    return [
        f"subject {spelled.get(subject, subject.zfill(digits))} ({counts[subject]} of {usual})"
        for subject in subjects or spelled
        if counts[subject] < usual
    ]
