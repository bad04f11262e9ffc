"""The peers that every timing is set against, and the Markdown tables that show them."""

import time
from collections.abc import Callable
from functools import cache

import cv2
import numpy as np

from dfm.synthetic.heads import Head, Pose

# Not the papers' slow rivals, whose time factors `dfm reproduce` gives.
SOLVERS = ("none", "p2dw", "p2dw-fose", "block", "deformable-block", "heuristic", "rgt")


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The median."""
    marks = [time.perf_counter()]
    for _ in range(repeats):
        work()
        marks.append(time.perf_counter())
    return float(np.median(np.diff(marks)))


@cache
def _pair() -> tuple[np.ndarray, ...]:
    cv2.setNumThreads(1)
    return tuple(cv2.resize(Head(0).render(Pose(yaw)).pixels, (160, 208)) for yaw in (0, 20))


def farneback() -> float:
    """1 F, in seconds."""
    a, b = _pair()
    return seconds(lambda: cv2.calcOpticalFlowFarneback(a, b, None, 0.5, 3, 15, 3, 5, 1.2, 0), 40)


def dis() -> float:
    flow, (a, b) = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM), _pair()
    return seconds(lambda: flow.calc(a, b, None), 40)


def beside_farneback(measure: Callable[[], object], repeats: int) -> tuple[np.ndarray, np.ndarray]:
    """The medians of some timings: in seconds, and over the F of just before and after each."""
    peers, runs = [farneback()], []
    for _ in range(repeats):
        runs.append(measure())
        peers.append(farneback())
    ratios = np.transpose(runs) / np.convolve(peers, [0.5, 0.5], "valid")
    return np.median(runs, axis=0), np.median(ratios, axis=-1)


def heading(*columns: str) -> None:
    print()
    row(*columns)
    print("|---" * len(columns) + "|")


def row(*cells: object) -> None:
    texts = (f"{float(f'{c:.3g}'):,g}" if isinstance(c, float) else str(c) for c in cells)
    print("|", " | ".join(texts), "|", flush=True)
