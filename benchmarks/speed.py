"""What one more pair costs on one core, beside OpenCV's Farneback and DIS flow.

    python benchmarks/speed.py [--solver NAME]... [--preset paper] [--set KEY=VALUE]...

Each config sweeps rendered heads through `dfm.run` on one worker, with every field kept. The cost
is the time of its tile tasks over their pairs: reading the prepared images, the data term,
inference, the field, the score and the flushed writes. The peers run between the repeats.
"""

import argparse
import resource
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
from distributed import get_task_stream

import dfm
from dfm.cli.options import assignments
from dfm.data.heads import Head, Pose, write_heads
from dfm.methods.configs import METHODS, expand_configs
from dfm.sweep.cluster import Venue


def time_peers() -> dict[str, float]:
    cv2.setNumThreads(1)
    a, b = (cv2.resize(Head(0).render(Pose(yaw)).pixels, (160, 208)) for yaw in (0, 20))
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    peers = {
        "Farneback": lambda: cv2.calcOpticalFlowFarneback(a, b, None, 0.5, 3, 15, 3, 5, 1.2, 0),
        "DIS": lambda: dis.calc(a, b, None),
    }
    seconds = {}
    for name, flow in peers.items():
        marks = [time.perf_counter()]
        for _ in range(60):
            flow()
            marks.append(time.perf_counter())
        seconds[name] = float(np.median(np.diff(marks)))
    return seconds


def task_seconds(client, manifest: Path, **options) -> Counter:
    seconds = Counter()
    with tempfile.TemporaryDirectory() as out, get_task_stream(client) as stream:
        dfm.run(manifest, out, client=client, fields="all", quiet=True, **options)
    for task in stream.data:
        spans = [span for span in task["startstops"] if span["action"] == "compute"]
        seconds[task["key"].split("-")[0]] += sum(span["stop"] - span["start"] for span in spans)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--solver", action="append")
    parser.add_argument("--preset")
    parser.add_argument("--set", action="append")
    parser.add_argument("--people", type=int, default=64)
    parser.add_argument("--yaw", type=float, default=10, help="of the one probe of each person")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    solvers = args.solver or list(METHODS)
    configs = expand_configs(solvers, args.preset, assignments("--set", args.set))

    with tempfile.TemporaryDirectory() as folder, Venue(workers=1).connect(1) as connection:
        client = connection.client
        manifest = write_heads(Path(folder, "heads"), args.people, [Pose(args.yaw)])
        few = write_heads(Path(folder, "few"), 8, [Pose(args.yaw)])
        for config in configs:
            options = {"solver": config.method.name, "settings": dict(config.method.settings)}
            first = task_seconds(client, few, **options).total()
            runs = []
            for _ in range(args.repeats):
                seconds, peers = task_seconds(client, manifest, **options), time_peers()
                pair = seconds["match_tile"] / args.people**2
                image = seconds["prepare_images"] / (2 * args.people)
                runs.append((pair, pair / peers["Farneback"], image, *peers.values()))
            pair, ratio, image, farneback, dis = map(statistics.median, zip(*runs, strict=True))
            peak = max(client.run(lambda: resource.getrusage(0).ru_maxrss).values()) / 1e6
            print(
                f"{config.name}: {1e3 * pair:.2f} ms a pair = {ratio:.3f} F; "
                f"Farneback {1e3 * farneback:.2f} ms = 1 F; DIS {dis / farneback:.2f} F; "
                f"{1e3 * image:.1f} ms to prepare an image; worker's peak so far {peak:.2f} GB; "
                f"first use (compiling or loading) {first:.1f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
