"""Pairs done, pairs a second and time left: a bar on a terminal, plain lines elsewhere."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from dfm.errors import DfmError
from dfm.remote import io_errors
from dfm.store.config import ConfigStore
from dfm.store.schema import Heartbeat
from dfm.sweep.worker_state import TaskResult

LINE_SECONDS = 10
RECENT_TILES = 256  # the rate is theirs, so that it follows a cluster that grows or shrinks


@contextmanager
def show_progress(
    configs: Mapping[str, ConfigStore], pairs_left: Mapping[str, int], console: Console
) -> Iterator[Callable[[str, TaskResult], None]]:
    """Gives the function to call with a config's name and what one of its tasks has done.

    The rate also goes into the store, for `dfm status`.
    """
    live, total, left = (
        console.is_terminal or console.is_jupyter,
        sum(pairs_left.values()),
        dict(pairs_left),
    )
    bar = Progress(BarColumn(), TextColumn("{task.description}"), console=console, disable=not live)
    task = bar.add_task("fitting the model and preparing images", total=total or None)
    start = time.monotonic()
    done, reported = 0, dict.fromkeys(configs, -float("inf"))
    images, last_shown = 0, start
    recent = deque([(start, 0)], maxlen=RECENT_TILES)

    def save_heartbeat(name: str, rate: float) -> None:
        run_id, pairs = str(configs[name].run_id), max(0, left[name])
        heartbeat = Heartbeat(
            run_id=run_id, time=time.time(), pairs_per_second=rate, pairs_left=pairs
        )
        with suppress(*io_errors()):  # the workers report a store that cannot be written
            configs[name].save_heartbeat(heartbeat)

    def show_images(count: int) -> None:
        """A large gallery takes long before any pair is done."""
        nonlocal images, last_shown
        images += count
        if time.monotonic() - last_shown >= LINE_SECONDS:
            last_shown, text = time.monotonic(), f"{images:,} images prepared so far"
            bar.update(task, description=text)
            if not live:
                console.out(text, highlight=False)

    def advance(name: str, result: TaskResult) -> None:
        nonlocal done, last_shown
        if result.images:
            show_images(result.images)
        if not (pairs := result.pairs):
            return
        last_shown = time.monotonic()
        done, now = done + pairs, time.monotonic()
        left[name] -= pairs
        recent.append((now, done))
        since, before = recent[0] if done < total else (start, 0)
        rate = (done - before) / (now - since)
        remaining = timedelta(seconds=round(max(0, total - done) / rate))
        text = f"{done:,} of {total:,} pairs, {rate:,.0f} pairs/s, {remaining} left"
        bar.update(task, completed=done, description=text)
        if now - reported[name] >= LINE_SECONDS or left[name] <= 0:
            reported[name] = now
            save_heartbeat(name, rate)
            if not live:
                console.out(text, highlight=False)

    try:
        with bar if live else nullcontext():
            yield advance
    finally:
        for name in configs:
            if left[name] > 0 and reported[name] > 0:
                with suppress(DfmError):  # taken over
                    save_heartbeat(name, 0)
