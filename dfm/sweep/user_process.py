"""The process that runs a user's code for a worker. `isolation` starts it, and talks to it."""

import errno
import math
import signal
import sys
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import cv2

from dfm.errors import AbsentImageError, Fault

# Errors that say nothing about the image in hand.
MACHINE_ERRORS = (errno.EIO, errno.ENOSPC, errno.EDQUOT, errno.ESTALE, errno.ETIMEDOUT)
# Past a call's time limit: by then its worker, had it lived, would have ended it.
ORPHAN_SECONDS = 30


def attempt(who: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """The function's result, a Fault, or an OSError for a fault of the machine."""
    try:
        return function(*arguments)
    except AbsentImageError as error:  # the worker has just read that file
        return OSError(str(error))
    except (Exception, SystemExit) as error:
        if isinstance(error, OSError) and error.errno in MACHINE_ERRORS:
            return OSError(error.errno, error.strerror)
        summary = " ".join(f"raised {type(error).__name__}: {error}".split()).removesuffix(":")
        return Fault(who, summary, traceback.format_exc().strip())


def serve(connection: Connection) -> None:
    """Answer each request's calls in order, in lists, so that quick calls share a message."""
    instance, limit = connection.recv()

    def start() -> None:
        _ = instance.made

    signal.alarm(math.ceil(limit) + ORPHAN_SECONDS)
    connection.send([attempt(instance.who, start)])
    signal.alarm(0)
    while True:
        function, calls, batch_seconds, limit = connection.recv()
        answers, sent = [], time.monotonic()
        signal.alarm(math.ceil(limit) + ORPHAN_SECONDS)
        for n, arguments in enumerate(calls, 1):
            answers.append(attempt(instance.who, instance.call, function, arguments))
            if n == len(calls) or time.monotonic() - sent >= batch_seconds:
                connection.send(answers)
                answers, sent = [], time.monotonic()
                signal.alarm(math.ceil(limit) + ORPHAN_SECONDS)
        signal.alarm(0)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the driver's affair
    cv2.setNumThreads(1)
    try:
        serve(Connection(int(sys.argv[1])))
    except EOFError, ConnectionError:  # the worker has gone
        sys.exit(0)
