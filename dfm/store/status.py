"""How far a store has got, and what failed."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from dfm.data.names import composed, some_of
from dfm.store.config import ConfigStore
from dfm.store.root import Store
from dfm.store.schema import AXES, Status

MOST_FAILURES_SHOWN = 10
HEARTBEAT_LIFE = 90  # seconds: a driver that has been silent for so long counts as gone


def failed_images(store: Store, config: ConfigStore) -> list[dict[str, str]]:
    manifest = store.manifest
    found: list[tuple[str, str, str]] = []
    for axis in AXES:
        failed = config.image_notes(axis, "status", len(manifest.rows(axis))) == Status.FAILED
        if failed.any():
            labels = manifest.labels(axis)
            reasons = config.image_notes(axis, "failure", len(labels))
            found += [
                (label, axis, why)
                for label, why in zip(labels[failed], reasons[failed], strict=True)
            ]
    train = set(map(composed, manifest.labels("train").tolist()))
    for label, outcome in config.model_images().items():
        if outcome.failure and composed(label) in train:
            found.append((label, "train", outcome.failure))
    return [dict(zip(("path", "role", "reason"), failure, strict=True)) for failure in found]


def count_statuses(config: ConfigStore, shape: Sequence[int]) -> dict[Status, int]:
    counts = dict.fromkeys(Status, 0)
    for status in map(config.statuses, config.spec.regions(shape)):
        for kind in map(Status, range(status.min(), min(status.max(), max(Status)) + 1)):
            counts[kind] += int(np.count_nonzero(status == kind.value))
    return counts


def read_status(store: Store, names: Iterable[str] | None = None) -> dict[str, Any]:
    """Counts of pairs, in all and for each config, and the failed images with their reasons."""
    stored, configs = store.configs(), {}
    failures: dict[tuple[str, str], dict[str, str]] = {}
    total = prod(store.manifest.shape)
    for name in stored if names is None else names:
        found = count_statuses(stored[name], store.manifest.shape)
        counts = {f"pairs_{status.name.lower()}": count for status, count in found.items()}
        configs[name] = {"pairs_total": total, **counts}
        failures |= {(f["path"], f["role"]): f for f in failed_images(store, stored[name])}
    totals = {key: sum(c[key] for c in configs.values()) for key in next(iter(configs.values()))}
    return totals | {
        "configs": {name: counts | _speed(stored[name]) for name, counts in configs.items()},
        "failed_images": list(failures.values()),
        "protocol": store.protocol.get("name", ""),
        "incomplete": store.protocol.get("incomplete", ""),
    }


def _speed(config: ConfigStore) -> dict[str, float | None]:
    """None, unless a driver is at work on the config."""
    heartbeat = config.heartbeat
    live = (
        heartbeat
        and heartbeat.run_id == config.run.id
        and time.time() - heartbeat.time < HEARTBEAT_LIFE
    )
    if not (heartbeat and live and heartbeat.pairs_left and heartbeat.pairs_per_second):
        return {"pairs_per_second": None, "seconds_left": None}
    rate = heartbeat.pairs_per_second
    return {"pairs_per_second": rate, "seconds_left": heartbeat.pairs_left / rate}


def incomplete_line(protocol: str, counts: str) -> str:
    return f"INCOMPLETE DATABASE, so figures are not those of the {protocol} protocol: {counts}"


def failure_lines(status: Mapping[str, Any]) -> Iterator[str]:
    if status["incomplete"]:
        yield incomplete_line(status["protocol"], status["incomplete"])
    failures = status["failed_images"]
    if same := max(counts["pairs_same"] for counts in status["configs"].values()):
        yield f"Pairs of an image and itself or its copy, not compared: {same:,}."
    if failures or status["pairs_failed"]:
        yield f"Failed images: {len(failures):,}. Failed pairs: {status['pairs_failed']:,}."
    for failure in failures[:MOST_FAILURES_SHOWN]:
        yield "  {path} ({role}): {reason}".format(**failure)
    if len(failures) > MOST_FAILURES_SHOWN:
        yield "  `dfm status --json` lists them all"


def unfitted_lines(store: Store, names: Iterable[str]) -> Iterator[str]:
    """Of the images that models should have been fitted on, and that failed."""
    configs = store.configs()
    fitted = (configs[name] for name in names if configs[name].has_fitted_arrays)
    seen = (item for config in fitted for item in config.model_images().items())
    if labels := list(dict.fromkeys(label for label, outcome in seen if outcome.failure)):
        yield (
            f"Left out of the model: {some_of(labels)}. If one is restored or replaced, the next "
            "run fits the model again and computes every pair anew."
        )
