"""Pairs done, pairs a second and time left: a bar on a terminal, plain lines elsewhere."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

LINE_SECONDS = 10
RECENT_TILES = 256  # the rate is theirs, so that it follows a cluster that grows or shrinks


@contextmanager
def show_progress(total: int, console: Console) -> Iterator[Callable[[int], None]]:
    """Gives the function to call with each number of newly finished pairs."""
    live = console.is_terminal or console.is_jupyter
    bar = Progress(BarColumn(), TextColumn("{task.description}"), console=console, disable=not live)
    task = bar.add_task("fitting the model and preparing images", total=total or None)
    start = time.monotonic()
    done, printed = 0, -float("inf")
    recent = deque([(start, 0)], maxlen=RECENT_TILES)

    def advance(pairs: int) -> None:
        nonlocal done, printed
        if not pairs:
            return
        done, now = done + pairs, time.monotonic()
        recent.append((now, done))
        since, before = recent[0] if done < total else (start, 0)
        rate = (done - before) / (now - since)
        left = timedelta(seconds=round(max(0, total - done) / rate))
        text = f"{done:,} of {total:,} pairs, {rate:,.0f} pairs/s, {left} left"
        bar.update(task, completed=done, description=text)
        if not live and (now - printed >= LINE_SECONDS or done >= total):
            console.out(text, highlight=False)
            printed = now

    if live:
        with bar:
            yield advance
    else:
        yield advance
