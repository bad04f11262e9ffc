"""From what a user names (a manifest, a protocol or a folder) to a manifest."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dfm.data.archives import refuse_archive
from dfm.data.join import join_faces
from dfm.data.manifest import DETECT, Manifest
from dfm.data.manifest_reading import build_manifest, data_folder, read_manifest
from dfm.data.names import field_key, from_system, loose_key, some_of
from dfm.data.pair_lists import read_pairs, with_pairs
from dfm.data.pair_selection import select_pairs
from dfm.data.protocols import Protocol, read_protocol, shipped
from dfm.data.readers import Record
from dfm.data.scan import DANGLING, Tree, image_suffix, scan
from dfm.data.selection import PEOPLE, Tally, select
from dfm.data.table import FRAME, Table, column_name
from dfm.errors import InputError
from dfm.remote import as_path, is_remote, reached_path

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Source:
    manifest: Manifest
    protocol: Protocol | None = None
    tallies: Sequence[Tally] = ()
    passed_over: Mapping[str, Sequence[str]] = field(default_factory=dict)  # files, by reason
    unused_faces: int = 0  # rows of the table of faces
    words: tuple[str, ...] = ()  # that name it in a command, wherever that is typed

    @property
    def incomplete(self) -> str:
        """What the folder lacks, in words."""
        gaps = [str(tally) for tally in self.tallies if not tally.complete]
        # Where no count would show a missing person, a link that leads nowhere may be one.
        if self.passed_over.get(DANGLING) and not any(t.expected for t in self.tallies):
            gaps.append(f"{DANGLING}: {some_of(self.passed_over[DANGLING])}")
        return "; ".join(gaps)

    def about(self) -> dict[str, Any]:
        """What a store keeps of the protocol, for its reports."""
        if self.protocol is None:
            return {}
        kept = self.protocol.model_dump(
            include={"name", "title", "published", "differences", "impostors", "by"}
        )
        named = (part.name for part in self.protocol.sets if part.name and part.role == "probe")
        kept["sets"] = " ".join(dict.fromkeys(map(column_name, named)))
        return kept | {"incomplete": self.incomplete}


def open_source(
    source: "PathLike | pd.DataFrame",
    data: PathLike | None = None,
    pattern: str | None = None,
    gallery: Mapping[str, Sequence[Any]] | None = None,
    faces: PathLike | None = None,
    detect: bool | None = None,
    pairs: PathLike | None = None,
) -> Source:
    path, folder = _located(source, data_folder(data))
    tree, listed = None, None
    own_list = None if pairs is None else as_path(pairs)
    if path.suffix.lower() == ".toml":
        protocol = read_protocol(path)
        if folder is None:
            raise InputError(f"{protocol.name} needs --data, the folder of its images")
        _adapt(protocol, pattern, gallery, own_list)
        tree = scan(folder)
        if protocol.pairs:
            selection = select_pairs(protocol, tree, own_list, frames=not detect)
            rows, tallies, listed = selection.rows, selection.tallies, selection.pairs
        else:
            rows, tallies = select(protocol, tree)
        found = _source_of(protocol, tree, rows, tallies, for_pairs=bool(listed or own_list))
        _refuse_unused_values(found.manifest, gallery or {})
    elif image_suffix(path.name):
        raise InputError(f"{source} is a picture: name a manifest, or a folder of people")
    elif pattern or gallery:
        if path != FRAME:
            refuse_archive(path)
        raise InputError(
            "--pattern and --gallery are for folders and protocols, not for a manifest"
        )
    else:
        is_placed, for_pairs = faces is not None, own_list is not None
        table = path if isinstance(source, str | os.PathLike) else source
        found = Source(read_manifest(table, folder, placed_apart=is_placed, for_pairs=for_pairs))

    manifest, unused = found.manifest, 0
    if faces is not None:
        manifest, unused = join_faces(manifest, as_path(faces), tree)
    if detect is None and found.protocol is not None:
        detect = found.protocol.detect
    if detect is not None:
        manifest = _with_detection(manifest, detect)
    if own_list and not listed:
        listed = read_pairs(own_list)
    if listed:
        manifest = with_pairs(manifest, listed)
    is_shipped = path in shipped().values()
    named = "FRAME.csv" if path == FRAME else path.stem if is_shipped else _whole(path)
    options: list[tuple[str, object]] = [("--data", str(manifest.folder)), ("--pattern", pattern)]
    options += [("--faces", faces and _whole(faces)), ("--pairs", pairs and _whole(pairs))]
    options += [("--gallery", f"{k}={','.join(map(str, v))}") for k, v in (gallery or {}).items()]
    words = [named, *(word for name, value in options if value for word in (name, str(value)))]
    words += [] if detect is None else ["--detect" if detect else "--no-detect"]
    return replace(found, manifest=manifest, unused_faces=unused, words=tuple(words))


def _whole(name: PathLike) -> str:
    return str(name if is_remote(name) else reached_path(name))


def _located(source: "PathLike | pd.DataFrame", folder: Path | None) -> tuple[Path, Path | None]:
    """The file of a manifest or a protocol, and the folder of the images if that is known."""
    if not isinstance(source, str | os.PathLike):
        import pandas as pd

        if not isinstance(source, pd.DataFrame):
            raise InputError(f"a source is a path or a data frame, not a {type(source).__name__}")
        return FRAME, folder
    path = reached_path(source) if is_remote(source) else as_path(source)
    if os.fspath(source) in shipped() and not path.is_file():
        # A folder of the protocol's name, as in `dfm run orl`, is that protocol's data.
        return shipped()[os.fspath(source)], folder or (path.resolve() if path.is_dir() else None)
    if path.is_dir():
        if folder is not None:
            raise InputError(f"{source} is a folder of images already: leave out --data")
        return shipped()["folder"], path.resolve()
    if not path.exists():
        raise InputError(f"{source} is no file, folder or protocol; `dfm protocols` lists those")
    return path, folder


def _adapt(
    protocol: Protocol,
    pattern: str | None,
    gallery: Mapping[str, Sequence[Any]] | None,
    own_list: Path | None,
) -> None:
    """Put the user's names, gallery and pairs in place of the protocol's, and say so."""
    if protocol.pairs and (pattern or gallery):
        raise InputError(f"{protocol.name} has its own names and pairs: leave out the option")
    pattern = pattern and from_system(pattern)
    protocol.pattern = pattern or protocol.pattern
    if gallery:
        if any(part.role == "gallery" and (part.where or part.lists) for part in protocol.sets):
            raise InputError(f"{protocol.name} has its own gallery: leave out --gallery")
        for part in protocol.sets:
            if part.role == "gallery":
                part.where, part.one_per = {k: list(map(str, v)) for k, v in gallery.items()}, []
    if any(p.role == "gallery" and not (p.where or p.lists or p.one_per) for p in protocol.sets):
        raise InputError(f"{protocol.name} needs --gallery FIELD=VALUE to pick its gallery images")

    picked = " and ".join(f"{k}={','.join(map(str, v))}" for k, v in (gallery or {}).items())
    if protocol.name == "folder" and protocol.reader == PEOPLE and (pattern or gallery):
        names = f"Images named {pattern}" if pattern else "One folder per person"
        enrolled = f"those with {picked} are" if gallery else "each person's first is"
        protocol.title = f"{names}: {enrolled} the gallery, and the rest are probes"
    elif gallery:
        protocol.title += f"; here the gallery is {picked}"
    if own_list:
        protocol.title = f"The pairs in {from_system(own_list.name)}, of {protocol.name}'s images"
        protocol.published, protocol.impostors = [], ""


def _source_of(
    protocol: Protocol,
    tree: Tree,
    rows: Sequence[Record],
    tallies: Sequence[Tally],
    *,
    for_pairs: bool,
) -> Source:
    for row in rows:
        if row["path"].encode(errors="replace").decode() != row["path"]:
            raise InputError(f"the name {row['path']!a} is not UTF-8: rename the file")
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: [row.get(name, "") for row in rows] for name in names}
    table = Table(tree.root, columns, [row["path"] for row in rows], ",")
    passed_over = {reason: paths for reason, paths in tree.passed_over.items() if paths}
    manifest = build_manifest(table, tree.root, for_pairs=for_pairs)
    return Source(manifest, protocol, tallies, passed_over)


def _refuse_unused_values(manifest: Manifest, gallery: Mapping[str, Sequence[Any]]) -> None:
    for key, values in gallery.items():
        enrolled = manifest.columns[column_name(key)][manifest.rows("gallery")].tolist()
        present = {loose_key(field_key(cell)) for cell in enrolled}
        for value in map(str, values):
            if not (value.startswith("@") or loose_key(field_key(value)) in present):
                raise InputError(f"gallery: no image has {key}={value}")


def _with_detection(manifest: Manifest, detect: bool) -> Manifest:
    columns = {name: cells for name, cells in manifest.columns.items() if name != DETECT}
    boxed, eyed, _ = manifest.placements()
    unplaced = ~(boxed | eyed)
    return replace(manifest, columns=columns | ({DETECT: unplaced} if detect else {}))
