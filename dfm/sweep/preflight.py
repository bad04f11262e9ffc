"""Before work starts: room on the disk, and the workers that are there."""

import shutil
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich.filesize import decimal

from dfm.errors import InputError
from dfm.remote import is_remote
from dfm.sweep.cluster import Connection
from dfm.sweep.estimates import Costs, Work
from dfm.sweep.plan import Plan

if TYPE_CHECKING:
    from dfm.cuda.device import Hardware


def check_room(path: Path, plans: Sequence[Plan]) -> None:
    if is_remote(path):
        return
    needed = sum(
        Work(plan, makes_store=False).disk_bytes(Costs.assumed(plan.method, plan.spec))
        for plan in plans
        if plan.pairs_left
    )
    free = shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free
    if needed > free:
        raise InputError(
            f"this run needs about {decimal(needed)} at {path}, and {decimal(free)} are free: "
            "make room, or keep fewer fields"
        )


def wait_for_workers(connection: Connection) -> list[str]:
    while not (threads := connection.watch()):
        time.sleep(0.2)
    return list(threads)


def smallest_gpu(connection: Connection, workers: Sequence[str]) -> "Hardware":
    """Refuses a worker without a GPU, and two with the same."""
    from dfm.cuda.discovery import first_hardware

    found: dict[str, Hardware] = connection.client.run(first_hardware, workers=list(workers))
    ((shared, count),) = Counter(gpu.identity for gpu in found.values()).most_common(1)
    if count > 1:
        names = " and ".join(name for name, gpu in found.items() if gpu.identity == shared)
        raise InputError(f"workers {names} have the same GPU: set CUDA_VISIBLE_DEVICES for each")
    return min(found.values(), key=lambda gpu: gpu.memory)
