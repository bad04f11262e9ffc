"""Feeding jobs to a cluster, a bounded number at a time."""

import uuid
from collections import deque
from collections.abc import Callable, Iterator
from weakref import WeakSet

from distributed import Client, Future, KilledWorker, as_completed

from dfm.sweep.plan import Job

JOBS_PER_THREAD = 4


def drive(client: Client, jobs: Iterator[Job], advance: Callable[[int], None]) -> list[str]:
    """Run the jobs, and those that follow from them. Returns the faults that left work pending."""
    flying: dict[Job, Future] = {}
    owners: dict[str, Job] = {}
    lost: WeakSet[Job] = WeakSet()
    follow_ups: deque[Job] = deque()
    setbacks: list[str] = []
    completed = as_completed(loop=client.loop)

    def top_up() -> None:
        window = JOBS_PER_THREAD * max(2, sum(client.nthreads().values()))
        while len(flying) < window:
            job = follow_ups.popleft() if follow_ups else next(jobs, None)
            if job is None:
                return
            if any(earlier in lost for earlier in job.after):
                lost.add(job)
                continue
            key = f"{job.function.__name__}-{uuid.uuid4().hex}"
            needs = [flying[earlier] for earlier in job.after if earlier in flying]
            flying[job] = client.submit(job.function, *job.arguments, *needs, key=key)
            owners[key] = job
            completed.add(flying[job])

    try:
        top_up()
        for batch in completed.batches():
            for future in batch:
                job = owners.pop(future.key)
                del flying[job]
                try:
                    receipt = future.result()
                except (OSError, KilledWorker) as error:
                    lost.add(job)
                    setbacks.append(str(error))
                    continue
                if receipt.setback:
                    setbacks.append(receipt.setback)
                advance(receipt.pairs)
                follow_ups.extend(job.then())
            top_up()
    finally:
        if flying and client.status == "running":
            client.cancel(list(flying.values()))
    return setbacks
