"""What a paper's methods section needs to say of a run."""

import shlex
from collections import Counter
from collections.abc import Iterator
from typing import Any

import dask
import numpy as np
import pandas as pd
import xarray as xr

from dfm.analysis.coordinates import config_names, with_dimensions
from dfm.analysis.labelling import value_text
from dfm.analysis.tables import Printed, ReportTable
from dfm.errors import InputError
from dfm.methods.spec import MethodSpec
from dfm.store.root import Store
from dfm.store.schema import Status

_THESIS = (
    "S. R. Arashloo. Pose-Invariant 2D Face Recognition by Matching Using Graphical Models. "
    "PhD thesis, University of Surrey, 2010."
)
_FOSE = (
    "Pishchulin, Gass, Dreuw and Ney. The Fast and the Flexible. IbPRIA 2011. "
    "doi:10.1007/978-3-642-21257-4_7"
)
_TRWS = (
    "V. Kolmogorov. Convergent tree-reweighted message passing for energy minimization. "
    "IEEE TPAMI 28, 1568-1583, 2006."
)
_SIFT = (
    "D. G. Lowe. Distinctive image features from scale-invariant keypoints. "
    "IJCV 60(2), 91-110, 2004."
)
_YUNET = "Wu, Peng and Yu, 2023, for YuNet, which finds faces and checks doubtful crops."
_LONDON = (
    "DeBruine and Jones, 2017, for the Face Research Lab London Set, which gave the mean views. "
    "doi:10.6084/m9.figshare.5047666.v5"
)
# Each work, with the stages that stand on it.
CITED = {
    _THESIS: {"block", "deformable-block", "heuristic", "rgt", "pixelwise", "fusion"},
    _FOSE: {"p2dw", "p2dw-fose", "ctrw-s"},
    _TRWS: {"block", "deformable-block", "heuristic", "rgt", "pixelwise", "ctrw-s"},
    _SIFT: {"sift"},
    _YUNET: {"yunet"},
    _LONDON: {"pose", "upright"},
}
OUTCOMES = {
    Status.DONE: "scored",
    Status.FAILED: "failed",
    Status.SKIPPED: "skipped",
    Status.SAME: "same image",
    Status.PENDING: "pending",
}
PLACEMENTS = {
    "points": "by five given points",
    "box": "by a given box",
    "eyes": "by given eyes",
    "search": "by the detector",
    "image": "as the whole image",
}


class Record(Printed):
    """What `ds.dfm.record` gives. Its attribute `figures` has it all as plain data.

    Its counts are of the dataset's selection.
    """

    def __init__(self, ds: xr.Dataset) -> None:
        ds = with_dimensions(ds)
        settings, versions = ds.dfm.settings(), ds.dfm.versions()
        if unstored := set(config_names(ds)) - set(settings.index):
            raise InputError(f"{min(unstored)} is not a stored config, so it has no record")
        store, protocol = Store(ds.attrs["store"]), ds.dfm.protocol()
        has_faces = not store.is_scores_only
        configs = {
            name: {
                "settings": settings.loc[name].dropna().to_dict(),
                "versions": versions.loc[name].dropna().to_dict(),
                "pairs": pairs,
                "placed_by": _placements(ds, store, name) if has_faces else {},
                "failed_images": ds.dfm.failures(name).to_dict("records") if has_faces else [],
                "command": shlex.join(store.config(name).run.command),
            }
            for name, pairs in _pair_counts(ds).items()
        }
        stages = {own.rpartition(" ")[0] for own in ", ".join(versions.stages).split(", ")}
        self.figures: dict[str, Any] = {
            "protocol": protocol.get("title", ""),
            "incomplete": protocol.get("incomplete", ""),
            "differences": [*protocol.get("differences", ()), *ds.dfm.model_notes()],
            "images": _image_counts(ds, store),
            "configs": configs,
            "cite": [work for work, users in CITED.items() if users & stages],
        }

    def tables(self) -> list[ReportTable]:
        configs = self.figures["configs"]
        images = pd.DataFrame.from_dict(self.figures["images"], "index").map("{:,}".format)
        # Names are too long to head each table's rows on a page.
        numbered = {str(number): own for number, own in enumerate(configs.values(), start=1)}
        pairs = pd.DataFrame.from_dict({n: own["pairs"] for n, own in numbered.items()}, "index")
        pairs["failed images"] = [len(own["failed_images"]) for own in configs.values()]
        names = pd.DataFrame({"config": list(numbered), "name": list(configs)})
        found = [
            ReportTable("Images", images.reset_index(names="role")),
            ReportTable("Configs", names),
            ReportTable("Pairs", pairs.map("{:,}".format).reset_index(names="config")),
        ]
        for kind in ("settings", "versions"):
            rows = [own[kind] for own in configs.values()]
            frame = pd.DataFrame(rows, index=list(numbered), dtype=object)
            found += shared_and_own(kind.capitalize(), frame, may_turn=True)
        return found

    def notes(self) -> list[str]:
        return list(self._notes())

    def _notes(self) -> Iterator[str]:
        facts, configs = self.figures, self.figures["configs"]
        if facts["protocol"]:
            yield f"Protocol: {facts['protocol']}"
        if facts["incomplete"]:
            yield f"The database is incomplete: {facts['incomplete']}"
        yield from (f"Note: {difference}" for difference in facts["differences"])
        for counts in dict.fromkeys(tuple(own["placed_by"].items()) for own in configs.values()):
            names = [name for name, own in configs.items() if own["placed_by"] == dict(counts)]
            where = "" if len(names) == len(configs) else f" in {'; '.join(names)}"
            if counts:
                ways = ", ".join(f"{count:,} {PLACEMENTS[way]}" for way, count in counts)
                yield f"Faces were placed{where}: {ways}."
        yield "dfm raises the version of a stage, or of its reading of images, if results change."
        failures = (each for own in configs.values() for each in own["failed_images"])
        yield from dict.fromkeys(f"Failed: {f['path']} ({f['reason']})" for f in failures)
        yield from (f"Cite: {work}" for work in facts["cite"])
        commands = dict.fromkeys(own["command"] for own in configs.values())
        yield from (f"To repeat it: {command} --out NEW.zarr" for command in commands if command)
        if unknown := [name for name, own in configs.items() if not own["command"]]:
            yield f"The store has no command for {'; '.join(unknown)}."


def shared_and_own(
    title: str, by_config: pd.DataFrame, *, may_turn: bool = False
) -> Iterator[ReportTable]:
    """What all configs have in common is listed once."""
    cells = by_config.map(value_text)
    is_shared = cells.nunique() == 1
    if not (own := cells.loc[:, ~is_shared]).empty:
        listed = own.reset_index(names="config")
        if may_turn and len(own.columns) > len(own):  # the longer side runs down the page
            listed = own.T.add_prefix("config ").reset_index(names="name")
        yield ReportTable(f"{title} that differ", listed)
    if is_shared.any():
        shared = cells.loc[:, is_shared].iloc[0]
        named = pd.DataFrame({"name": shared.index, "value": shared.to_numpy()})
        yield ReportTable(f"{title} of all configs", named)


def _pair_counts(ds: xr.Dataset) -> dict[str, dict[str, int]]:
    others = [dimension for dimension in ds.status.dims if dimension != "config"]
    (counts,) = dask.compute({word: (ds.status == n).sum(others) for n, word in OUTCOMES.items()})
    return {
        name: {word: int(own[place]) for word, own in counts.items()}
        for place, name in enumerate(config_names(ds))
    }


def _placements(ds: xr.Dataset, store: Store, name: str) -> dict[str, int]:
    """How many of the selected images were placed in each way."""
    spec, manifest = store.config(name).spec, store.manifest
    if spec.imported:
        return {}
    if spec.method:
        method = MethodSpec(**spec.method)
        ways = manifest.placed_by(method.searches_unplaced, method.searches_eyed)
    else:
        ways = manifest.placed_by()
    selected = {*np.ravel(ds.gallery.values), *np.ravel(ds.probe.values)}
    by_path = dict(zip(manifest.columns["path"].tolist(), ways.tolist(), strict=True))
    return dict(Counter(way for path, way in by_path.items() if path in selected))


def _image_counts(ds: xr.Dataset, store: Store) -> dict[str, dict[str, int]]:
    """A list names an image once for each of its pairs."""
    train = store.manifest.rows("train")
    labels = {
        axis: (ds[axis].values, ds[f"{axis}_subject"].values) for axis in ("gallery", "probe")
    }
    labels["train"] = (
        store.manifest.columns["path"][train],
        store.manifest.columns["subject"][train],
    )
    return {
        role: {"images": len(set(np.ravel(paths))), "subjects": len(set(np.ravel(subjects)))}
        for role, (paths, subjects) in labels.items()
    }
