"""From what a user names (a manifest, a protocol or a folder) to a manifest."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dfm.data.join import join_faces
from dfm.data.manifest import (
    BOX,
    DETECT,
    EYES,
    Manifest,
    build_manifest,
    data_folder,
    read_manifest,
)
from dfm.data.protocols import Protocol, read_protocol, shipped
from dfm.data.scan import scan
from dfm.data.selection import Tally, select
from dfm.data.table import Table, column_name
from dfm.errors import InputError

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Source:
    manifest: Manifest
    protocol: Protocol | None = None
    tallies: Sequence[Tally] = ()

    def about(self) -> dict[str, Any]:
        """What a store keeps of the protocol, for its reports."""
        if self.protocol is None:
            return {}
        kept = self.protocol.model_dump(
            include={"name", "title", "published", "differences", "impostors"}
        )
        named = (part.name for part in self.protocol.sets if part.name and part.role == "probe")
        kept["sets"] = " ".join(dict.fromkeys(map(column_name, named)))
        return kept | {"incomplete": "; ".join(str(t) for t in self.tallies if not t.complete)}


def open_source(
    source: PathLike,
    data: PathLike | None = None,
    pattern: str | None = None,
    gallery: Mapping[str, Sequence[Any]] | None = None,
    faces: PathLike | None = None,
    detect: bool | None = None,
) -> Source:
    path, folder = Path(source).expanduser(), data_folder(data)
    if os.fspath(source) in shipped() and not path.is_file():
        # A folder of the protocol's name, as in `dfm run orl`, is that protocol's data.
        folder = folder or (path.resolve() if path.is_dir() else None)
        path = shipped()[os.fspath(source)]
    elif path.is_dir():
        if folder is not None:
            raise InputError(f"{source} is a folder of images already: leave out --data")
        path, folder = shipped()["folder"], path.resolve()
    elif not path.exists():
        raise InputError(f"{source} is no file, folder or protocol; `dfm protocols` lists those")

    if path.suffix.lower() == ".toml":
        found = _apply(read_protocol(path), folder, pattern, gallery)
    elif pattern or gallery:
        raise InputError(
            "--pattern and --gallery are for folders and protocols, not for a manifest"
        )
    else:
        found = Source(read_manifest(path, folder))

    manifest = found.manifest
    if faces is not None:
        manifest = join_faces(manifest, Path(faces).expanduser())
    if detect is None and found.protocol is not None:
        detect = found.protocol.detect
    if detect is not None:
        manifest = _with_detection(manifest, detect)
    return replace(found, manifest=manifest)


def _apply(
    protocol: Protocol,
    folder: Path | None,
    pattern: str | None,
    gallery: Mapping[str, Sequence[Any]] | None,
) -> Source:
    if folder is None:
        raise InputError(f"{protocol.name} needs --data, the folder of its images")
    protocol.pattern = pattern or protocol.pattern
    if gallery:
        if any(part.role == "gallery" and (part.where or part.lists) for part in protocol.sets):
            raise InputError(f"{protocol.name} has its own gallery: leave out --gallery")
        for part in protocol.sets:
            if part.role == "gallery":
                part.where, part.one_per = {k: list(map(str, v)) for k, v in gallery.items()}, []
    if any(p.role == "gallery" and not (p.where or p.lists or p.one_per) for p in protocol.sets):
        raise InputError(f"{protocol.name} needs --gallery FIELD=VALUE to pick its gallery images")
    rows, tallies = select(protocol, scan(folder))
    for row in rows:
        if row["path"].encode(errors="replace").decode() != row["path"]:
            raise InputError(f"the name {row['path']!a} is not UTF-8: rename the file")
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: [row.get(name, "") for row in rows] for name in names}
    table = Table(folder, columns, [row["path"] for row in rows], ",")
    return Source(build_manifest(table, folder), protocol, tallies)


def _with_detection(manifest: Manifest, detect: bool) -> Manifest:
    columns = {name: cells for name, cells in manifest.columns.items() if name != DETECT}
    unplaced = np.ones(len(manifest), bool)
    for name in columns.keys() & {BOX[0], EYES[0]}:
        unplaced &= np.isnan(columns[name])
    return replace(manifest, columns=columns | ({DETECT: unplaced} if detect else {}))
