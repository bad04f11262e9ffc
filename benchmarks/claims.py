"""Which of the two papers' claims hold on London and Pointing'04, as Markdown tables.

    python benchmarks/claims.py OUT_FOLDER [pie|fose|thesis]...

`pie` lays London out as a PIE disc. The stores stay in OUT_FOLDER, so a second run only prints.
It needs DFM_DATA.
"""

import os
import sys
from pathlib import Path

import pandas as pd
import xarray as xr
from yardstick import heading, row

import dfm
from dfm.api import sweeps
from dfm.data.protocols import read_protocol, shipped
from dfm.data.source import open_source
from dfm.sweep.cluster import ClusterOptions

BOX = ["x", "y", "w", "h"]
# London's views, by the end of their files' names, as the PIE cameras that are nearest to them.
CAMERAS = {"03": "27", "08": "07", "02": "02", "04": "14", "01": "22", "05": "34"}

# A range of 16 reaches every place that a turned face needs, at a quarter of the unlimited cost.
P2DW, FOSE = "p2dw@pie-pose,warp_range=16", "p2dw-fose@pie-pose,warp_range=16"
HALF_SIZE = "p2dw-fose@pie-pose,cell=2,columns=32,face_height=51,margin=8,rows=32,warp_range=8"
BLOCKS, UNBENT = "deformable-block@paper", "deformable-block@paper,adapted_radius=off"
EDGES = "block@paper,data_term=edges,truncation=1"
# Each claim has the config without it and the one with it. After a colon come score components.
CLAIMS = {
    "fose": {
        "Warping beats none": ("none@pie-pose", P2DW),
        "FOSE beats P2DW": (P2DW, FOSE),
        "`delta` 1 beats 0": (P2DW, "p2dw-fose@pie-pose,delta=1,warp_range=16"),
        "`delta` 3 beats 1": ("p2dw-fose@pie-pose,delta=1,warp_range=16", FOSE),
        "`delta` 5 beats 3": (FOSE, "p2dw-fose@pie-pose,delta=5,warp_range=16"),
        "FOSE beats CTRW-S at half its size": ("ctrw-s@pie-pose", FOSE),
        "FOSE beats CTRW-S, both at that size": ("ctrw-s@pie-pose", HALF_SIZE),
    },
    "thesis": {
        "Warping beats none": ("rgt@paper,warp_range=0", "rgt@paper"),
        "Edges beat grey levels (5.2.1)": ("block@paper", EDGES),
        "A quadratic penalty, with pruning, beats a crisp one (5.2.2)": (EDGES, UNBENT),
        "Bending the blocks helps (5.2.3)": (UNBENT, BLOCKS),
        "Pruning does no harm (5.2.4)": (f"{BLOCKS},kept_radius=36", BLOCKS),
        "Half faces help (5.1)": ("rgt@paper,side=full", "rgt@paper"),
        "Mahalanobis beats Euclid (5.3.1.3)": (f"{BLOCKS}:euclidean", f"{BLOCKS}:mahalanobis"),
        "Under pan, vertical shape beats horizontal (5.4.2)": (f"{BLOCKS}:x", f"{BLOCKS}:y"),
        "Texture beats shape (5.4.1.2)": (f"{BLOCKS}:mahalanobis", f"{BLOCKS}:texture"),
        "Adding shape helps (5.3)": (f"{BLOCKS}:texture", BLOCKS),
        "Three scales beat chapter 4 (6.6.2)": ("block@paper", "rgt@paper"),
        "Three scales equal chapter 5 (6.6.3.1)": (BLOCKS, "rgt@paper"),
        "LBP windows of 4 beat those of 16 (5.4.1.1)": ("rgt@paper", "rgt@paper,window=4"),
        "The shape prior helps (6.4)": ("rgt@paper,prior=false", "rgt@paper"),
        "HM beats SM (6.6.3.1)": ("rgt@paper", "heuristic@paper"),
        "Landmarks do no harm (7.5.3)": ("rgt@paper", "rgt@paper,init=landmarks"),
    },
}
COMPONENTS = {
    "euclidean": ["shape_euclidean_y", "shape_euclidean_x"],
    "mahalanobis": ["shape_mahalanobis_y", "shape_mahalanobis_x"],
    "y": ["shape_mahalanobis_y"],
    "x": ["shape_mahalanobis_x"],
    "texture": ["texture"],
}


def read(data: Path, name: str) -> pd.DataFrame:
    return pd.read_csv(data / name / "pose.csv", dtype={"subject": str})


def subsets(data: Path) -> dict[str, pd.DataFrame]:
    london, pointing = read(data, "london"), read(data, "pointing04")
    near = pointing.query("role == 'probe' and abs(pan) <= 45 and abs(tilt) <= 15")[::2]
    return {
        "london": london.query(
            "split == 'check' and (role == 'gallery' or view == 'three-quarter')"
        ),
        "pointing04": pd.concat([pointing.query("role == 'gallery'"), near]),
    }


def scores(ds: xr.Dataset, term: str) -> xr.Dataset:
    config, _, components = term.partition(":")
    weights = dict.fromkeys(COMPONENTS[components] if components else ["score"], 1)
    return ds.sel(config=[config]).dfm.fuse(weights, name=term)


def claims(data: Path, out: Path, paper: str) -> None:
    terms = [term for pair in CLAIMS[paper].values() for term in pair]
    configs = list(dict.fromkeys(term.partition(":")[0] for term in terms))
    datasets = []
    for name, table in subsets(data).items():
        source = open_source(table.drop(columns=BOX), data / name, detect=True)
        sweep = sweeps.plan(source, out / f"{name}.zarr", fields="none", config_names=configs)
        sweeps.execute(sweep, ClusterOptions(), quiet=True)
        datasets.append(dfm.open(sweep.path))
        print(f"{name}: {datasets[-1].sizes['gallery']} x {datasets[-1].sizes['probe']}")
    heading("Claim", "London", "p", "Pointing'04", "p")
    for claim, (without, with_it) in CLAIMS[paper].items():
        cells = []
        for ds in datasets:
            both = xr.concat([scores(ds, without), scores(ds, with_it)], "config")
            before, after = 100 * both.dfm.rank1().values
            p_value = both.dfm.compare(with_it, without)["p_value"]
            cells += [f"{before:.0f} to {after:.0f}", f"{p_value:.3f}"]
        row(claim, *cells)


def as_pie(data: Path, out: Path) -> None:
    """The `check` people, and as many others as the disc has room for."""
    london = read(data, "london").sort_values("split", kind="stable")
    names = read_protocol(shipped()["pie-pose"]).groups["people"].split()
    for name, subject in zip(names, london.subject.unique(), strict=False):
        folder = out / "pie" / name / "expression"
        folder.mkdir(parents=True, exist_ok=True)
        for shot in london[london.subject == subject].itertuples():
            link = folder / f"N_W_{CAMERAS[Path(shot.path).stem[-2:]]}.jpg"
            if not link.exists() and (shot.split == "check" or shot.role == "gallery"):
                link.symlink_to((data / "london" / shot.path).resolve())
    ds = dfm.run("pie-pose", out / "pie.zarr", data=out / "pie", preset="paper", fields="none")
    print(ds.dfm.rank1("camera").squeeze().to_series().round(3))


if __name__ == "__main__":
    real_data, folder = Path(os.environ["DFM_DATA"]), Path(sys.argv[1])
    for part in sys.argv[2:] or ["pie", *CLAIMS]:
        if part == "pie":
            as_pie(real_data, folder)
        else:
            claims(real_data, folder, part)
