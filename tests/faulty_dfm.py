"""The dfm command with small tiles, and a fault in its tile tasks: `faulty_dfm.py FAULT ARGS...`

FAULT is `none`, `slow:SECONDS`, `late:SECONDS` (before each write), `poison:N` (the tiles of that
block of probes kill their worker) or `full:N` (each worker's disk is full after N writes).

Or it strikes the driver, at its Nth change to a file: `driver_killed:N` or `driver_disk_full:N`.
`count` prints how many there were.
"""

import atexit
import errno
import os
import signal
import sys
import time

from dfm.cli.main import main
from dfm.sweep import inputs, specs, tasks


def match_tile(worker, tile, *arguments):
    """Defined in the script, so Dask sends workers its code."""
    from dfm.sweep import tasks

    if FAULT == "poison" and tile[0].start == AMOUNT * worker.config.spec.tile_shape[0]:
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(AMOUNT if FAULT == "slow" else 0)
    flush = os.fsync

    def faulty_flush(descriptor):
        os.writes = getattr(os, "writes", 0) + 1
        if FAULT == "full" and os.writes > AMOUNT:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        time.sleep(AMOUNT if FAULT == "late" else 0)
        flush(descriptor)

    os.fsync = faulty_flush
    try:
        return tasks.match_tile(worker, tile, *arguments)
    finally:
        os.fsync = flush


def watch_changes(event, arguments):
    is_write = event == "open" and str(arguments[0]).endswith(".partial") and arguments[1] == "w"
    if is_write or event in ("os.rename", "os.remove"):
        CHANGES.append(event)
        if FAULT == "driver_killed" and len(CHANGES) > AMOUNT:
            os.kill(os.getpid(), signal.SIGKILL)
        if FAULT == "driver_disk_full" and len(CHANGES) > AMOUNT and is_write:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


FAULT, _, AMOUNT = sys.argv.pop(1).partition(":")
AMOUNT = float(AMOUNT or 0)
CHANGES = []
sys.addaudithook(watch_changes)
if FAULT == "count":
    atexit.register(lambda: print(len(CHANGES), file=sys.stderr))
specs.MOST_PROBES, specs.MOST_GALLERY = 4, 4
inputs.IMAGE_BLOCK = 5
tasks.match_tile = match_tile
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
main()
