"""Timings that the first release and this checkout can both run. `against_release.py` starts it.

For each line of JSON that it reads, a function's name and its arguments, it prints seconds.
"""

import json
import sys
import tempfile
import time
from functools import cache

import cv2
from distributed import Client, get_task_stream

import dfm


@cache
def client() -> Client:
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    return Client(processes=False, n_workers=1, threads_per_worker=1, **local)


def tasks(kind: str, sources: list[str], options: dict) -> float:
    """Those of a kind in the last of some runs into one store."""
    with tempfile.TemporaryDirectory() as out:
        for source in sources:
            with get_task_stream(client()) as stream:
                dfm.run(source, out, client=client(), quiet=True, **options)
    chosen = [task for task in stream.data if task["key"].startswith(kind)]
    spans = [span for task in chosen for span in task["startstops"] if span["action"] == "compute"]
    return sum(span["stop"] - span["start"] for span in spans)


def match(solver: str, settings: dict, faces: list[dict], size: list[int] | None = None) -> float:
    """Of two faces, or of their whole images at a size."""
    images, options = [cv2.imread(face["path"], 0) for face in faces], {"settings": settings}
    if size:
        images, options["crop"] = [cv2.resize(image, size) for image in images], False
    else:
        first, second = ([face[name] for name in "xywh"] for face in faces)
        options |= {"template_box": first, "target_box": second}
    began = time.perf_counter()
    dfm.match(*images, solver, **options)
    return time.perf_counter() - began


if __name__ == "__main__":
    cv2.setNumThreads(1)
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print({"tasks": tasks, "match": match}[name](*arguments), flush=True)
