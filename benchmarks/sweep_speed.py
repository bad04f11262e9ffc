"""What a pair costs in a sweep through `dfm.run` on one worker.

That is the time of the tasks that match, over their pairs: reading the prepared images, the data
term, inference, the field, the score and the flushed writes.
"""

import os
import resource
import tempfile
from collections import Counter
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from distributed import get_task_stream
from full_size import manifest
from yardstick import SOLVERS, beside_farneback, heading, row

import dfm
from dfm.methods.configs import parse_config
from dfm.sweep.cluster import ClusterOptions

UNLIMITED = "p2dw-fose@paper,warp_range=unlimited"
SMALL = "p2dw-fose@rows=30,columns=26,face_height=46,warp_range=3,margin=3,delta=1,context=3"
RUN_SECONDS = 4  # roughly, of matching


@contextmanager
def worker():
    with ClusterOptions(workers=1).connect(1) as connection:
        yield connection.client


def sweep(client, source: Path, name: str, whole_faces: bool = True, **options):
    """Seconds of matching, of preparing and of fitting; and the scores."""
    config, spent = parse_config(name), Counter()
    settings = dict(config.given) | ({"side": "full"} if whole_faces else {})
    options |= {"preset": "paper" if "@paper" in name else None}
    options |= {"solver": config.method.name, "settings": settings, "client": client, "quiet": True}
    with tempfile.TemporaryDirectory() as out, get_task_stream(client) as stream:
        ds = dfm.run(source, out, **options)[["score", "status"]].compute(scheduler="sync")
    for task in stream.data:
        spans = [span for span in task["startstops"] if span["action"] == "compute"]
        spent[task["key"].split("-")[0]] += sum(span["stop"] - span["start"] for span in spans)
    matching = spent["match_tile"] + spent["add_fields"]
    return np.array([matching, spent["prepare_images"], spent["fit_models"]]), ds


def pair_cost(client, args, name: str, gallery: int, probes: int | None = None):
    """For a pair and for an image: ms, and F."""
    pairs = RUN_SECONDS / parse_config(name).method.pair_seconds
    probes = probes or int(np.clip(pairs / gallery, 4, 64))
    sweep(client, manifest(args.folder, 4, 4), name, fields="all")  # compiles
    source, counts = manifest(args.folder, gallery, probes), [gallery * probes, gallery + probes]
    seconds, ratios = beside_farneback(
        lambda: sweep(client, source, name, fields="all")[0][:2] / counts, args.repeats
    )
    return 1e3 * seconds, ratios


def solvers(args) -> None:
    heading("Config", "ms a pair", "F", "ms to prepare an image", "Worker's peak, GB")
    presets = [f"{name}@paper" for name in SOLVERS]
    started = ["rgt@paper,init=landmarks", "heuristic@paper,init=landmarks"]
    for name in args.configs or [*presets, UNLIMITED, *started, *SOLVERS]:
        with worker() as client:
            (pair, image), (ratio, _) = pair_cost(client, args, name, 64)
            peak = max(client.run(lambda: resource.getrusage(0).ru_maxrss).values()) / 1e6
        row(f"`{name}`", pair, ratio, round(image), round(peak, 1))


def shapes(args) -> None:
    heading("Config", "ms a pair", "F", "ns a pixel")
    deltas = [f"p2dw-fose@paper,delta={delta}" for delta in range(6)]
    odd = [
        "p2dw-fose@paper,rows=37,columns=29",
        "p2dw-fose@paper,rows=101,columns=83",
        "rgt@paper,rows=105,columns=79",
        "rgt@paper,rows=251,columns=199",
    ]
    with worker() as client:
        for name in args.configs or [*deltas, *odd]:
            (pair, _), (ratio, _) = pair_cost(client, args, name, 64)
            pixels = np.prod(parse_config(name).method.field_shape)
            row(f"`{name}`", pair, ratio, 1e6 * pair / pixels)


def galleries(args) -> None:
    sizes = 1, 15, 68, 1196
    heading("F a pair", *(f"Gallery of {size:,}" for size in sizes), "15 over 1,196")
    with worker() as client:
        for name in args.configs or ["p2dw-fose@paper", "rgt@paper", "p2dw-fose", "rgt"]:
            slow = parse_config(name).method.pair_seconds > 0.003
            probes = (128, 64, 16, 4) if slow else (128, 128, 64, 32)
            sweeps = zip(sizes, probes, strict=True)
            costs = [pair_cost(client, args, name, *shape)[1][0] for shape in sweeps]
            row(f"`{name}`", *costs, costs[1] / costs[3])


def london(folder: Path, probes: str) -> tuple[Path, Path]:
    """A manifest of the whole gallery and some `check` probes, and the folder of its images."""
    source, path = Path(os.environ["DFM_DATA"], "london/pose.csv"), folder / "london.csv"
    table = pd.read_csv(source, dtype={"subject": str})
    table.query(f"role == 'gallery' or split == 'check' and ({probes})").to_csv(path, index=False)
    return path, source.parent


def narrowing(args) -> None:
    """Seconds are those of one worker's tasks. Fields are kept as by default."""
    frontal, turned = "expression == 'smiling'", "view == 'three-quarter'"
    both = f"{frontal} or {turned}"
    cases = [
        *(
            (name, label, probes, {"best": 1, "fields": "none"})
            for name in ("p2dw-fose", "p2dw-fose@paper")
            for label, probes in (("frontal", frontal), ("three-quarter", turned))
        ),
        ("heuristic", "both", both, {"shortlist": "8%", "shortlist_by": SMALL}),
        ("heuristic@paper", "both", both, {"shortlist": "8%"}),
    ]
    heading(
        "Config", "Probes", "Option", "Matching, s", "Times faster", "With fitting and preparing",
        "Rank-1 of all pairs", "Rank-1",
    )  # fmt: skip
    with worker() as client:
        for name, label, probes, options in cases:
            if args.configs and name not in args.configs:
                continue
            source, data = london(args.folder, probes)
            run = partial(sweep, client, source, name, False, data=data)
            sweep(client, manifest(args.folder, 8, 8), name, **options)  # compiles
            plain = {key: value for key, value in options.items() if key == "fields"}
            repeats = args.repeats if "best" in options else 1
            runs = [(run(**plain), run(**options)) for _ in range(repeats)]
            full, kept = np.median([[seconds for seconds, _ in pair] for pair in runs], axis=0)
            rates = (100 * float(ds.dfm.rank1()[-1]) for _, ds in runs[0])
            option = " ".join(f"{key}={options[key]}" for key in options if key != "fields")
            gains = full[0] / kept[0], full.sum() / kept.sum()
            row(f"`{name}`", label, f"`{option}`", kept[0], *gains, *rates)
