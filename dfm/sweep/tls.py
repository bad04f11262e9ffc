"""Keeping one broken TLS connection from breaking all the others of its thread.

Python 3.14 can leave a connection's error in OpenSSL's queue for the thread. The next read of any
connection then fails with it (python/cpython#148594). A scheduler has one thread for all workers,
so one worker's death could end a run.
"""

import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Any


@cache
def keep_errors_apart() -> None:
    for name in ("read", "send"):
        setattr(ssl.SSLSocket, name, _clearing(getattr(ssl.SSLSocket, name)))


def dask_setup(_server: Any) -> None:
    """For `dask scheduler --preload dfm.sweep.tls`."""
    keep_errors_apart()


def _clearing(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(*arguments: Any, **options: Any) -> Any:
        try:
            return method(*arguments, **options)
        except OSError as error:
            if not isinstance(error, ssl.SSLError):  # for which Python has emptied the queue
                with suppress(ssl.SSLError):  # this refusal empties it too
                    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("no such cipher")
            raise

    return call
